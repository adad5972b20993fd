"""The loop that hands ready jobs to wrappers. The master, a joined host and `vsls job` all run it.

Its own wrappers report through a pipe, so a child starts at once. It polls only for what others do.
"""

from __future__ import annotations

import errno
import gc
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from vsls.disk import markers
from vsls.disk.chain import Chain
from vsls.disk.drafts import Drafts
from vsls.disk.environment import Environment
from vsls.disk.files import NO_SPACE
from vsls.disk.liveness import Watch
from vsls.disk.processes import is_this_host
from vsls.disk.snapshot import Snapshot
from vsls.disk.view import View
from vsls.errors import explain
from vsls.model import Job
from vsls.pure.again import cleanups_after, unstarted, with_undone
from vsls.pure.plan import KILL, OUTCOME_MARKERS, SETTLED, SKIP, Plan, State
from vsls.running.claims import Claims
from vsls.running.listener import Listener
from vsls.running.pool import LARGEST_BATCH, QUICK, Pool
from vsls.running.signals import signals
from vsls.running.step import POKE
from vsls.running.waiting import FileWaits, LockWaits, Places
from vsls.running.wrapper import DIED, LOCKED, REFUSED, RETURNED, TROUBLE, Order, Reply, Wrapper

_KEPT_BACK = (State.BLOCKED, State.STOPPED)
_OUTCOME_KINDS = frozenset(OUTCOME_MARKERS.values())


class Dispatcher:
    slurm_job = ""

    def __init__(
        self, chain: Chain, kept: Snapshot, environment: Environment, drafts: Drafts, listener: Listener, slots: int = 0
    ) -> None:
        self.chain, self.environment, self.drafts, self.listener = chain, environment, drafts, listener
        self.run = kept.run
        self.folder = chain.run(kept.run.id)
        self.view = View(chain, kept)
        self.plan = self.view.plan
        self.settings = kept.definitions.settings
        self.watch = Watch(chain)
        self.signals = signals()
        self.pool = Pool(lambda: Wrapper(chain, self.run, environment, self.settings.lost_after, self.slurm_job))
        self.running: dict[str, Job] = {}  # on any host
        self.claims = Claims(chain, self.folder, self.watch)
        self.file_waits = FileWaits(environment)
        self.lock_waits = LockWaits(chain, self.folder, environment, self.watch)
        self._slots = slots
        self._batch_size = 1
        self._ready: deque[Job] = deque()
        self._followed: Plan | None = None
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
                    for reply in self.pool.wait(timeout):
                        self._hear(reply)
                except OSError as error:
                    self._endure(error)
        finally:
            self.pool.close()
            gc.unfreeze()

    # What the three users of this loop differ in.

    def is_finished(self) -> bool:
        raise NotImplementedError

    def interrupt(self, again: bool) -> None:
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

    def ended(self, reply: Reply) -> None:
        """One of our own wrappers has published an outcome."""

    def repeat_cleanups(self, jobs: Sequence[str]) -> None:
        """These must be asked for again before any job goes. That is for the master to do."""
        self._paused_until = time.monotonic() + 5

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
        markers.publish(self.drafts, self.chain.status, f"{name}_{kind}", reason=reason)
        self.drafts.beat()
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
            self.interrupt(again=self._stops_handled > 0)
            self._stops_handled += 1
        if time.monotonic() >= self.view.next_look:
            self._look()
            self._tend()
        elif self.signals.folder_changed:
            self._poll_locks()
        self._follow()
        self._dispatch()
        while self.plan.changes:
            self._follow()
            self._dispatch()

    def _look(self) -> None:
        self.drafts.beat()
        self.view.look([f"{name}_start" for name in self.pool.busy])
        self.plan, self.settings = self.view.plan, self.view.plan.definitions.settings

    def _tend(self) -> None:
        self._follow()
        killing_all = self.plan.marks.get("master", 0)
        for name in self.pool.busy:
            if (self.plan.marks[name] | killing_all) & KILL:
                self.pool.signal(name, POKE)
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
        while self.plan.changes or self.plan is not self._followed:
            if self.plan.stopping != self._stop_confirmed:
                if self.plan.stopping:
                    # Before any `always` job goes: a job claimed elsewhere must either show or withdraw.
                    self.view.requests.ring(self.drafts)
                    self.look()
                self._stop_confirmed = self.plan.stopping
            plan, anew = self.plan, self.plan is not self._followed
            changes, plan.changes = plan.changes, {}
            if anew:
                self._followed, self._ready, self.running = plan, deque(), {}
                self.file_waits.waiting.clear()
                self.lock_waits.close()
                self.lock_waits = LockWaits(self.chain, self.folder, self.environment, self.watch)
                changes = dict(enumerate(plan.states))
            freed = set()
            for at, former in changes.items():
                if anew or plan.states[at] != former:
                    if former in _KEPT_BACK and plan.states[at] not in SETTLED:
                        freed.add(at)
                    self._record(plan.jobs[at], plan.states[at], former)
            if freed or anew:
                self._mind_cleanups(freed)

    def _mind_cleanups(self, freed: set[int]) -> None:
        """A job that was blocked may be freed after the jobs that clean up behind it have run."""
        plan = self.plan
        if freed:
            due = cleanups_after(plan, freed) - freed
        elif any(job.undoes is not None for job in plan.jobs):  # a plan that is new to us: any job may have been freed
            waiting = unstarted(plan)
            due = with_undone(plan, waiting) - waiting
        else:
            return
        names = (plan.jobs[at].name for at in due)
        if again := [name for name in names if name not in plan.requested and not self._is_skipped_by_hand(name)]:
            self.repeat_cleanups(again)

    def _is_skipped_by_hand(self, name: str) -> bool:
        is_skipped = bool(self.plan.marks.get(name, 0) & SKIP)
        return is_skipped and markers.is_by_hand(self.chain.files, self.chain.status, f"{name}_skip")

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
        slots = min(self._slots or self.settings.slots, self.pool.most)
        if self._paused_until and time.monotonic() < self._paused_until:
            return
        while len(self.pool.batches) < slots:
            job = self.lock_waits.next_freed(self.is_ready) or (self._ready.popleft() if self._ready else None)
            if not job:
                return
            if job.spec.slurm is not None and self.hands_over(job):
                continue
            if (places := self.admit(job)) is not None:
                batch, bell = [job] if places else self._batch_from(job, slots), self.view.bell or ()
                after_kill = bool(self.plan.marks.get("master", 0) & KILL)
                self.pool.give(batch, Order(places, bell, after_kill, self.settings.grace))
                for job in batch:
                    self._bells[job.name] = bell
                self.view.note(*[f"{job.name}_start" for job in batch])

    def _batch_from(self, job: Job, slots: int) -> list[Job]:
        """While jobs are quick: this one and others that could not start any sooner in another slot."""
        batch, plan, ready = {job.name: job}, self.plan, self._ready
        while len(batch) < self._batch_size and not plan.stopping and not plan.definitions.end_after:
            if len(ready) >= slots * len(batch) and _needs_nothing(ready[0]):
                if not self.is_ready(ready[0]):
                    break
                job = ready.popleft()
            else:
                at = plan.freed_by(plan.position[job.name])
                if at is None or not (_needs_nothing(job := plan.jobs[at]) and self.wants(job)):
                    break
            batch[job.name] = job
        return list(batch.values())

    def _hear(self, reply: Reply) -> None:
        name, kind = reply.job, reply.kind
        still_valid = self._bells.pop(name) == self.view.bell
        self.lock_waits.release(name, reply.reason if kind == LOCKED else "")
        if kind in _OUTCOME_KINDS:
            self._told[name] = reply
            self.ended(reply)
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
        elif kind == REFUSED:
            self.publish(name, "fail", reply.reason)
        elif kind in (TROUBLE, DIED):
            self._paused_until = time.monotonic() + (1 if kind == TROUBLE else 0.1)
            self.warn(reply.reason)
        self.view.outdate()

    def _endure(self, error: OSError) -> None:
        """Wait for space or a process for ever, and for a server as long as other hosts would wait for us."""
        self._troubled_since = self._troubled_since or time.monotonic()
        patience = self.settings.lost_after if self.chain.files.shared or self.pool.busy else 0
        will_pass = error.errno in NO_SPACE or (error.errno in (errno.EAGAIN, errno.ENOMEM) and self.pool.busy)
        if not will_pass and time.monotonic() - self._troubled_since >= patience:
            raise error
        self.warn(explain(error))
        self.follow_anew()
        self.signals.wait(0.5)
        for reply in self.pool.wait(0):
            with suppress(OSError):
                self._hear(reply)

    def warn(self, trouble: str) -> None:
        if trouble and trouble.rpartition(": ")[2] != self._last_trouble:
            self._last_trouble = trouble.rpartition(": ")[2]
            self.listener.notice(f"{trouble}; trying again until it works")


def _needs_nothing(job: Job) -> bool:
    spec = job.spec
    return not (spec.lock or spec.parallel or spec.wait_for) and spec.slurm is None
