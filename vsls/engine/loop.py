"""The loop that hands ready jobs to wrappers. The master and a joined host both run it.

Its own wrappers report through a pipe, so a child starts at once. It polls only for what others do.
"""

from __future__ import annotations

import gc
import time
from collections import deque
from contextlib import suppress

from vsls.config.environment import Environment
from vsls.engine.admission import FileWaits, LockWaits, Places
from vsls.engine.claims import Claims
from vsls.engine.executors.local import LARGEST_BATCH, QUICK, Pool
from vsls.engine.listener import Listener
from vsls.engine.live_run import View
from vsls.engine.setbacks import Setbacks
from vsls.engine.step import NO_PROCESS, POKE
from vsls.engine.wrapper import CROWDED, DIED, FULL, LOCKED, RETURNED, TROUBLE, Order, Reply, Workplace
from vsls.errors import explain
from vsls.host.processes import is_this_host
from vsls.host.signals import signals
from vsls.model import Job
from vsls.plan.again import Request, outdated
from vsls.plan.plan import KILL, OUTCOME, OUTCOME_MARKERS, PENDING, SETTLED, START, Plan, State
from vsls.sharedfs.files import NO_SPACE
from vsls.sharedfs.liveness import Liveness
from vsls.sharedfs.publisher import Publisher
from vsls.state import markers, reserve
from vsls.state.chain import Chain
from vsls.state.snapshots import Snapshot

_KEPT_BACK = (State.BLOCKED, State.STOPPED)
_OUTCOME_KINDS = frozenset(OUTCOME_MARKERS.values())


class Dispatcher:
    def __init__(
        self,
        chain: Chain,
        snapshot: Snapshot,
        environment: Environment,
        publisher: Publisher,
        listener: Listener,
        slots: int = 0,
    ) -> None:
        self.chain, self.environment, self.publisher, self.listener = chain, environment, publisher, listener
        self.run = snapshot.run
        self.folder = chain.run(snapshot.run.id)
        self.view = View(chain, snapshot)
        self.plan = self.view.plan
        self.settings = snapshot.definitions.settings
        self.liveness = Liveness(chain)
        self.signals = signals()
        self.pool = Pool(Workplace(chain, self.run, environment, self.settings.lost_after))
        self.running: dict[str, Job] = {}  # on any host
        self.claims = Claims(chain, self.folder, self.liveness)
        self.file_waits = FileWaits(environment)
        self.lock_waits = LockWaits(chain, self.folder, environment, self.liveness)
        self.outdated = Request(())  # nothing starts until the master has asked for these again
        self._setbacks = Setbacks(chain, self.settings.lost_after)
        self._slots = slots
        self._adopted: set[str] | None = None  # jobs that take a slot here, though in none of our wrappers
        self._scarce = 0, 0.0  # where processes ran out: how many jobs fit, and until when to believe that
        self._requests_seen: object = None
        self._batch_size = 1
        self._ready: deque[Job] = deque()
        self._followed: Plan | None = None
        self._unheard: deque[Reply] = deque()
        self._told: dict[str, Reply] = {}
        self._bells: dict[str, object] = {}  # what each order in flight was based on
        self._stops_handled = 0
        self._stop_confirmed = False
        self._paused_until = self._troubled_since = 0.0
        self._last_trouble = ""

    def loop(self) -> None:
        gc.freeze()
        gc.enable()
        try:
            while True:
                try:
                    self._step()
                    if self.is_finished():
                        return
                    self._troubled_since, timeout = 0, self.view.next_look - time.monotonic()
                    self._unheard += self.pool.wait(timeout)
                    while self._unheard:
                        self._hear(self._unheard.popleft())
                except OSError as error:
                    self._endure(error)
        finally:
            self.pool.close()
            gc.unfreeze()

    # What the two users of this loop differ in.

    def is_finished(self) -> bool:
        raise NotImplementedError

    def interrupt(self, number: int, again: bool) -> None:
        raise NotImplementedError

    def tend(self) -> None:
        """After each look at the disk."""

    def wants(self, job: Job) -> bool:
        return job.spec.slurm is None and (not job.spec.host or is_this_host(job.spec.host))

    def is_ready(self, job: Job) -> bool:
        return self.plan.states[self.plan.position[job.name]] == State.READY

    def changed(self, job: Job, state: str) -> None:
        """A job has come into a state."""
        if state == State.READY and self.wants(job) and self._has_files(job):
            self.enqueue(job)

    def hands_over(self, job: Job) -> bool:
        """True if the job goes to Slurm rather than to a wrapper."""
        return False

    def ask_again(self, request: Request) -> None:
        """Only the master does, or a job could be asked for twice."""

    def watch_the_clock(self) -> None:
        """Before anything that needs space on the disk."""

    def enqueue(self, job: Job) -> None:
        if job.spec.slurm is None or not self.hands_over(job):
            self._ready.append(job)

    def follow_anew(self) -> None:
        self._followed = None
        self.view.outdate()

    # The loop's parts.

    def look(self) -> None:
        """A fresh view, now."""
        self.view.outdate()
        self._look()

    def publish(self, name: str, kind: str, reason: str) -> None:
        """Settle a job that no wrapper will."""
        markers.publish(self.publisher, self.chain.status, f"{name}_{kind}", reason=reason)
        self.publisher.beat()
        self._told[name] = Reply(name, kind, reason)
        self.view.note(f"{name}_{kind}")

    def admit(self, job: Job) -> Places | None:
        """The job's locks if it can go now. Else it waits for what it lacks, or has failed."""
        spec = job.spec
        if not self.is_ready(job) or (spec.wait_for and not self._has_files(job)):
            return None
        if not spec.lock and not spec.parallel:
            return []
        try:
            places = self.lock_waits.places_for(job)
        except ValueError as error:
            self.publish(job.name, "fail", str(error))
            return None
        if places:
            self.lock_waits.hold(job, places)
        return places

    def _step(self) -> None:
        while self._stops_handled < len(self.signals.stops):
            self.interrupt(self.signals.stops[self._stops_handled], again=self._stops_handled > 0)
            self._stops_handled += 1
        if time.monotonic() >= self.view.next_look:
            self._look()
            self.watch_the_clock()
            self._tend()
        elif self.signals.folder_changed:
            self._poll_locks()
        self._follow()
        self._dispatch()
        while self.plan.changes:
            self._follow()
            self._dispatch()

    def _look(self) -> None:
        self.publisher.beat()
        self.view.look([f"{name}_start" for name in self.pool.busy])
        self.plan, self.settings = self.view.plan, self.view.plan.definitions.settings

    def _tend(self) -> None:
        killing_all = self.plan.marks.get("master", 0)
        for name in self.pool.busy:
            if (self.plan.marks[name] | killing_all) & KILL:
                self.pool.signal(name, POKE)
        suspected = self.outdated
        self._follow()
        if suspected.jobs:
            # One listing may show a job's markers and miss its parent's, which came first. The next can't.
            self.find_outdated()
            if self.outdated == suspected:
                self.ask_again(suspected)
                self._follow()
        if self.file_waits.waiting:
            for job in self.file_waits.due():
                if self._has_files(job):
                    self.enqueue(job)
        self._poll_locks()
        self.tend()
        self.listener.progress(self.plan, self.running)

    def _poll_locks(self) -> None:
        self.signals.folder_changed = False
        self.lock_waits.poll()

    def _follow(self) -> None:
        """Act on what has changed in the plan."""
        while self.plan.changes or self.plan is not self._followed or self.plan.requested is not self._requests_seen:
            if self.plan.stopping != self._stop_confirmed:
                if self.plan.stopping:
                    # Before any `always` job goes: a job claimed elsewhere must either show or withdraw.
                    self.view.requests.announce()
                    self.look()
                self._stop_confirmed = self.plan.stopping
            plan, anew = self.plan, self.plan is not self._followed
            changes, plan.changes = plan.changes, {}
            if anew:
                self._followed, self._ready, self.running = plan, deque(), {}
                self.file_waits.waiting.clear()
                self.lock_waits.close()
                self.lock_waits = LockWaits(self.chain, self.folder, self.environment, self.liveness)
                changes = dict(enumerate(plan.states))
            is_out_of_turn = anew or plan.requested is not self._requests_seen
            self._requests_seen = plan.requested
            for at, former in changes.items():
                if anew or plan.states[at] != former:
                    is_out_of_turn = is_out_of_turn or self._is_out_of_turn(at, former)
                    self._record(plan.jobs[at], plan.states[at], former)
            if self._adopted is None:
                self._adopted = set(filter(self.claims.is_here, self.running))
            elif self._adopted:
                self._adopted &= self.running.keys()
            if is_out_of_turn:
                self.find_outdated()

    def _is_out_of_turn(self, at: int, former: str) -> bool:
        """Whether a job that was kept back is free now, or one that cleans up has gone before those above it."""
        plan = self.plan
        if former in _KEPT_BACK:
            return plan.states[at] not in SETTLED or bool(plan.marks.get(plan.jobs[at].name, 0) & START)
        if plan.jobs[at].spec.when == "success" or plan.jobs[at].name in plan.left_out:
            return False
        return bool(plan.marks.get(plan.jobs[at].name, 0) & (START | OUTCOME) and plan.upstream(at) & PENDING)

    def find_outdated(self) -> bool:
        before, self.outdated = self.outdated, outdated(self.plan, self.view.is_by_hand)
        if self.outdated.jobs and self.outdated != before:
            self.view.outdate()
        return bool(self.outdated.jobs)

    def _record(self, job: Job, state: str, former: str) -> None:
        name, spec = job.name, job.spec
        if state == State.RUNNING:
            self.running[name] = job
        elif self.running.pop(name, None):
            self.claims.forget(name)
        if spec.lock or spec.parallel:
            if state in (State.RUNNING, State.QUEUED):
                self.lock_waits.hold(job)
            else:
                self.lock_waits.release(name)
        if spec.wait_for and state != State.READY:
            self.file_waits.forget(name)
        if state != former and state in OUTCOME_MARKERS and name not in self.pool.busy:
            told = self._told.pop(name, None)
            self.listener.job_ended(name, state, (told and told.duration) or None, told.reason if told else "")
        self.changed(job, state)

    def _has_files(self, job: Job) -> bool:
        try:
            return not job.spec.wait_for or self.file_waits.has_files(job)
        except ValueError as error:
            self.file_waits.forget(job.name)
            self.publish(job.name, "fail", str(error))
            return False

    def _dispatch(self) -> None:
        slots = min((self._slots or self.settings.slots) - len(self._adopted or ()), self.pool.most)
        if self.outdated.jobs or (self._paused_until and time.monotonic() < self._paused_until):
            return
        if self._scarce[0] and time.monotonic() < self._scarce[1]:
            slots = min(slots, self._scarce[0])
        while len(self.pool.batches) < slots:
            job = self.lock_waits.next_freed(self.is_ready) or (self._ready.popleft() if self._ready else None)
            if not job:
                return
            if job.spec.slurm is not None and self.hands_over(job):
                continue
            if (places := self.admit(job)) is not None:
                batch = self._batch_from(job, slots) if not places and self._is_plain(job) else [job]
                order = Order.for_job(job, self.view, places)
                self.pool.give(batch, order)
                for job in batch:
                    self._bells[job.name] = order.bell
                self.view.note(*[f"{job.name}_start" for job in batch])

    def _batch_from(self, job: Job, slots: int) -> list[Job]:
        """While jobs are quick: this one and others that could not start any sooner in another slot."""
        batch, plan, ready = {job.name: job}, self.plan, self._ready
        while len(batch) < self._batch_size and not plan.stopping and not plan.definitions.end_after:
            if len(ready) >= slots * len(batch) and self._is_plain(ready[0]):
                if not self.is_ready(ready[0]):
                    break
                job = ready.popleft()
            else:
                at = plan.freed_by(plan.position[job.name])
                if at is None or not (self._is_plain(job := plan.jobs[at]) and self.wants(job)):
                    break
            batch[job.name] = job
        return list(batch.values())

    def _is_plain(self, job: Job) -> bool:
        """Whether it can go on the same terms as any other."""
        spec = job.spec
        if spec.lock or spec.parallel or spec.wait_for or spec.slurm is not None:
            return False
        return job.undoes is None and job.name not in self.plan.definitions.attempts

    def _hear(self, reply: Reply) -> None:
        name, kind = reply.job, reply.kind
        still_valid = self._bells.pop(name) == self.view.bell
        self.lock_waits.release(name, reply.reason if kind == LOCKED else "")
        if kind == DIED and self._adopted is not None and name in self.running:
            self._adopted.add(name)  # its step may still run
        if kind in _OUTCOME_KINDS:
            self._told[name] = reply
            is_quick = reply.duration < QUICK and not self.chain.files.shared
            self._batch_size = min(self._batch_size + 1, LARGEST_BATCH) if is_quick else self._batch_size // 2
            if name in self.plan.position and f"{name}_{kind}" in self.view.markers:
                self.plan.changes[self.plan.position[name]] = State.RUNNING  # seen before it was heard of
            # After the bell, a rerun may already have taken that marker away again.
            if still_valid:
                self.view.note(f"{name}_{kind}")
                return
        elif kind == RETURNED and still_valid:
            self.view.retract(f"{name}_start")
            self._ready.appendleft(self.plan.jobs[self.plan.position[name]])
            return
        elif reason := self._setbacks.final_reason(reply):
            self.publish(name, "fail", reason)
        elif kind in (TROUBLE, FULL, CROWDED, DIED):
            self._paused_until = time.monotonic() + (1 if kind in (TROUBLE, FULL) else 0.1)
            self._make_room(kind == FULL, kind == CROWDED)
            self.warn(reply.reason if kind != DIED else "")
        self.view.outdate()

    def _make_room(self, on_disk: bool, for_processes: bool) -> None:
        if on_disk and self.plan.cancelled:
            reserve.draw_on(self.folder)
        if for_processes:
            self.pool.retire_idle()
            self._scarce = max(len(self.pool.batches) - 1, 1), time.monotonic() + 5

    def _endure(self, error: OSError) -> None:
        """Wait for space or a process for ever, and for a server as long as other hosts would wait for us."""
        self._troubled_since = self._troubled_since or time.monotonic()
        patience = self.settings.lost_after if self.chain.files.shared or self.pool.busy else 0
        if error.errno not in (*NO_SPACE, *NO_PROCESS) and time.monotonic() - self._troubled_since >= patience:
            raise error
        self._make_room(error.errno in NO_SPACE, error.errno in NO_PROCESS)
        self.warn("cannot start a process: " * (error.errno in NO_PROCESS) + explain(error))
        self.follow_anew()
        self.signals.wait(0.5)
        self._unheard += self.pool.wait(0)
        while self._unheard:
            with suppress(OSError):
                self._hear(self._unheard.popleft())

    def warn(self, trouble: str) -> None:
        if trouble and trouble.rpartition(": ")[2] != self._last_trouble:
            self._last_trouble = trouble.rpartition(": ")[2]
            self.listener.notice(f"{trouble}; trying again until it works")
