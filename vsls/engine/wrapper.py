"""The wrapper: a process that runs one job at a time, whatever becomes of the master.

For each job it takes the locks, claims `JOB_start`, looks again, syncs the claim, runs the step and
publishes the outcome. The claim admits one wrapper. The second look comes after the claim because
`cancel` looks for claims after its marker: one of the two always sees the other.
"""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple

from vsls.config.environment import Environment
from vsls.config.needs import Need
from vsls.engine.live_run import View
from vsls.engine.output import Output
from vsls.engine.step import NO_PROCESS, TERMINATED, Crowded, Outcome, Step
from vsls.errors import Fenced, VslsError, explain
from vsls.host.processes import set_tag
from vsls.model import Job, Run
from vsls.plan.again import CANCELS
from vsls.plan.plan import KILL
from vsls.sharedfs.files import NO_SPACE, sync_open_folder
from vsls.sharedfs.liveness import Liveness
from vsls.sharedfs.publisher import Publisher
from vsls.state import markers, reserve
from vsls.state.chain import Chain
from vsls.state.requests import Bell, Requests

# Why a job has no outcome. These pass by themselves,
WITHDRAWN, RETURNED, LOCKED, FULL, CROWDED = "withdrawn", "returned", "locked", "full", "crowded"
# these may, and this one does not.
TROUBLE, DIED, REFUSED = "trouble", "died", "refused"
_TERM = (int(signal.SIGTERM),)


class Order(NamedTuple):
    """The terms on which a wrapper is given jobs."""

    needs: Sequence[tuple[Need, int]]  # each with the place that is likely free
    bell: Bell  # as it was before the markers that made the job ready
    spared: bool  # `master_kill` is not meant for it: that came first, or the job undoes another
    grace: float
    attempts: int  # made before a shutdown

    @classmethod
    def for_job(cls, job: Job, view: View, needs: Sequence[tuple[Need, int]]) -> Order:
        definitions = view.plan.definitions
        spared = job.undoes is not None or bool(view.plan.marks.get("master", 0) & KILL)
        return cls(needs, view.bell or (), spared, definitions.settings.grace, definitions.attempts.get(job.name, 0))


class Reply(NamedTuple):
    job: str
    kind: str  # the outcome's marker, or why there is none
    reason: str = ""
    duration: float = 0

    @classmethod
    def of_error(cls, job: str, error: Exception) -> Reply:
        if isinstance(error, Crowded) or getattr(error, "errno", 0) in NO_PROCESS:
            return cls(job, CROWDED, explain(error))
        if isinstance(error, OSError):
            return cls(job, FULL if error.errno in NO_SPACE else TROUBLE, explain(error))
        return cls(job, REFUSED, explain(error))


class Workplace(NamedTuple):
    """What all the wrappers of a pool share."""

    chain: Chain
    run: Run
    environment: Environment
    lost_after: float
    slurm_job: str = ""


class Wrapper:
    def __init__(self, workplace: Workplace) -> None:
        chain, run, environment, lost_after, slurm_job = workplace
        self.chain = chain
        self.folder = chain.run(run.id)
        self.environment = environment
        self._slurm_line = markers.lines(slurm=slurm_job or None)
        self.publisher = Publisher(chain.files, self.folder.drafts, lost_after)
        self.requests = Requests(chain, run.id)
        self._dispatcher = os.getppid()
        self._status = os.open(chain.status, os.O_RDONLY | os.O_DIRECTORY)
        self._beating = [self.publisher]
        self._output = Output(chain.files, self.folder)
        self._next_flush = time.monotonic() + 0.7
        self._serial = int.from_bytes(os.urandom(7), "big") << 6 | 1 << 62

    def close(self) -> None:
        self._output.close()
        self.publisher.close()

    def is_orphaned(self) -> bool:
        return os.getppid() != self._dispatcher

    def take(self, job: Job, order: Order, while_waiting: Callable[[], float]) -> Reply:
        if signal.sigtimedwait(_TERM, 0):
            raise Fenced
        self._job, self._order, self._while_waiting = job, order, while_waiting
        self._serial += 1
        self._tag = set_tag(self._serial)
        try:
            if not order.needs:
                return self._claim_and_run()
            with ExitStack() as held:
                return self._take_locks(held) or self._claim_and_run()
        finally:
            set_tag(0)

    def _take_locks(self, held: ExitStack) -> Reply | None:
        name, liveness = self._job.name, Liveness()
        for need, likely in self._order.needs:
            try:
                publisher = self._drafts_beside(need, held) if need.outside else self.publisher
                for place in range(likely, likely + need.places):
                    lock = need.lock(self.chain, self.folder, place % need.places)
                    held.callback(self._insist, lock.release)
                    if lock.acquire(publisher, liveness, self._tag, job=name, chain=self.chain.root):
                        break
                else:
                    return Reply(name, LOCKED, need.folder)
            except (OSError, VslsError) as error:
                if not need.outside or getattr(error, "errno", 0) in NO_SPACE or isinstance(error, Fenced):
                    raise
                return Reply(name, REFUSED, f"{need.label}: {getattr(error, 'strerror', error)}")
        return None

    def _drafts_beside(self, need: Need, held: ExitStack) -> Publisher:
        lock = need.lock(self.chain, self.folder)
        missing = [need.folder]
        while not os.path.isdir(parent := os.path.dirname(missing[-1])):
            missing.append(parent)
        for folder in reversed(missing):
            lock.files.make_folder(folder)
        if os.path.islink(need.folder):
            raise VslsError("its folder is a symbolic link")
        lock.files.make_folder(lock.drafts_folder)
        publisher = held.enter_context(Publisher(lock.files, lock.drafts_folder, self.publisher.owner.lost_after))
        self._beating.append(publisher)
        held.callback(self._beating.remove, publisher)
        return publisher

    def _claim_and_run(self) -> Reply:
        name, publisher = self._job.name, self.publisher
        markers_of_job = f"{self.chain.status}/{name}_"
        claim = markers.content(publisher, f"owner: {publisher.name},{self._tag}\n{self._slurm_line}")
        if not publisher.publish(markers_of_job + "start", claim):
            return Reply(name, WITHDRAWN)
        has_begun = False
        try:
            if not self._may_start():
                return Reply(name, WITHDRAWN)
            sync_open_folder(self._status)
            has_run_before = self._output.begin(name)
            has_begun, began = True, time.monotonic()
            step = Step(self._job, self.environment, self._output, self, self._order.attempts)
            kind, code, reason, attempts = self._run(step, has_run_before)
        except Crowded:
            has_begun = False
            raise
        finally:
            self._output.end()
            if not has_begun:
                self._insist(publisher.remove, markers_of_job + "start")
        if reason == TERMINATED:
            self._leave_to_master(step.attempts_made, claim)
        if self._output.loss:
            reason = "; ".join(filter(None, (reason, f"its log is incomplete: {self._output.loss}")))
        duration = time.monotonic() - began
        is_plain = code == 0 and not attempts and not reason
        details = "exit: 0\n" if is_plain else markers.lines(exit=code, reason=reason, attempts=attempts)
        self._insist(
            publisher.publish,
            markers_of_job + kind,
            markers.content(publisher, f"duration: {duration:.3f}s\n{details}"),
        )
        return Reply(name, kind, reason or "", duration)

    def _may_start(self) -> bool:
        """The bell vouches for the dispatcher's view of the parents. The rest may have been touched by hand."""
        job = self._job
        name = job.name
        obstacles = ["master_hold", name + "_hold", name + "_kill", name + "_end", name + "_skip", name + "_fail"]
        if job.item is not None:
            obstacles.append(job.table + "_hold")
        if job.spec.when != "always":
            obstacles += CANCELS
        return self.requests.listing() == self._order.bell and not self._finds(obstacles)

    def _finds(self, names: Collection[str], surely: bool = False) -> bool:
        """On a shared filesystem a plain look may lag either way, so a hit is confirmed by a listing."""
        shared = self.chain.files.shared
        if not (surely and shared):
            for name in names:
                if os.access(name, os.F_OK, dir_fd=self._status):
                    break
            else:
                return False
        return not shared or not set(names).isdisjoint(self.chain.files.listing(self.chain.status))

    def _run(self, step: Step, has_run_before: bool) -> Outcome:
        output = self._output
        if has_run_before and not self._slurm_line:
            output.note(f"run again at {markers.now_text()}")
        outcome = step.run()
        output.end_step()
        # On a full disk the log waits for space, unless the job is to stop.
        while not output.catch_up() and outcome.reason != TERMINATED and not self._is_stop_asked():
            if signal.sigtimedwait(_TERM, min(self.beat(), 0.3)):
                break
        return outcome

    def _leave_to_master(self, attempts: int, claim: bytes) -> None:
        """After TERM: end without an outcome if the job may yet run again, or if Slurm knows better why."""
        spec = self._job.spec
        if self._slurm_line:
            raise Fenced
        if attempts <= spec.retries or spec.rerun_lost:
            note = f"{self.folder.stopped}.{markers.parse(claim)['token']}"
            with suppress(OSError):  # then it counts as lost
                self.publisher.publish(note, markers.lines(attempts=attempts).encode(), durable=True)
            raise Fenced

    def _is_stop_asked(self) -> bool:
        return self.is_cancelled() or self.is_killed(True)

    def _insist(self, action: Callable[..., object], *arguments: object) -> None:
        """An outcome is worth waiting for: for ever on a full disk, else as long as other hosts wait for us."""
        deadline = 0.0
        while True:
            try:
                action(*arguments)
                return
            except OSError as error:
                deadline = deadline or time.monotonic() + self.publisher.owner.lost_after
                if error.errno not in NO_SPACE and time.monotonic() > deadline:
                    raise Fenced from error
                if error.errno in NO_SPACE and self._is_stop_asked() and reserve.draw_on(self.folder):
                    continue
            time.sleep(min(self.beat(), 0.3))

    # What a running step asks of us.

    def beat(self) -> float:
        now, wait = time.monotonic(), min(self._while_waiting(), 0.8)
        for publisher in self._beating:
            if now >= publisher.next_beat:
                publisher.beat()
            wait = min(wait, publisher.next_beat - now)
        if self.chain.files.shared and now > self._next_flush:
            self._next_flush = now + 0.7
            self._output.flush()
        return max(wait, 0)

    def is_killed(self, poked: bool) -> bool:
        kills = [f"{self._job.name}_kill", *([] if self._order.spared else ["master_kill"])]
        with suppress(OSError):
            return self._finds(kills, surely=poked or self.is_orphaned())
        return False

    def is_cancelled(self) -> bool:
        with suppress(OSError):
            return self._finds(CANCELS, surely=True)
        return False

    def kill_step(self, meanwhile: Callable[[], object]) -> None:
        self.publisher.owner._replace(tag=self._tag).kill_step(self._order.grace, meanwhile)
