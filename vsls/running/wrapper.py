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

from vsls.disk import markers
from vsls.disk.chain import Chain
from vsls.disk.drafts import Drafts
from vsls.disk.environment import Environment
from vsls.disk.files import NO_SPACE, close_quietly, sync_open_folder
from vsls.disk.liveness import Watch
from vsls.disk.needs import Need
from vsls.disk.processes import set_tag
from vsls.disk.requests import Bell, Requests
from vsls.errors import Fenced, VslsError
from vsls.model import Job, Run
from vsls.pure.again import CANCELS
from vsls.running.step import TERMINATED, Outcome, Step

WITHDRAWN, RETURNED, LOCKED, TROUBLE, REFUSED, DIED = "withdrawn", "returned", "locked", "trouble", "refused", "died"
_TERM = (int(signal.SIGTERM),)
_APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND


class Order(NamedTuple):
    """The terms on which a wrapper is given jobs."""

    needs: Sequence[tuple[Need, int]]  # each with the place that is likely free
    bell: Bell  # as it was before the markers that made the job ready
    after_kill: bool  # `master_kill` came before this job, and so is not meant for it
    grace: float


class Reply(NamedTuple):
    job: str
    kind: str  # the outcome's marker, or why there is none
    reason: str = ""
    duration: float = 0


class Wrapper:
    def __init__(self, chain: Chain, run: Run, environment: Environment, lost_after: float, slurm_job: str) -> None:
        self.chain = chain
        self.folder = chain.run(run.id)
        self.environment = environment
        self._slurm_line = markers.lines(slurm=slurm_job or None)
        self.drafts = Drafts(chain.files, self.folder.drafts, lost_after)
        self.requests = Requests(chain, run.id)
        self.dispatcher = os.getppid()
        self._status = os.open(chain.status, os.O_RDONLY | os.O_DIRECTORY)
        self._beating = [self.drafts]
        self._log: int | None = None
        self._next_flush = time.monotonic() + 0.7
        self._serial = int.from_bytes(os.urandom(7), "big") << 6 | 1 << 62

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
        name, watch = self._job.name, Watch()
        for need, likely in self._order.needs:
            try:
                drafts = self._drafts_beside(need, held) if need.outside else self.drafts
                for place in range(likely, likely + need.places):
                    lock = need.lock(self.chain, self.folder, place % need.places)
                    held.callback(self._insist, lock.release)
                    if lock.acquire(drafts, watch, self._tag, job=name, chain=self.chain.root):
                        break
                else:
                    return Reply(name, LOCKED, need.folder)
            except (OSError, VslsError) as error:
                if not need.outside or getattr(error, "errno", 0) in NO_SPACE or isinstance(error, Fenced):
                    raise
                return Reply(name, REFUSED, f"{need.label}: {getattr(error, 'strerror', error)}")
        return None

    def _drafts_beside(self, need: Need, held: ExitStack) -> Drafts:
        lock = need.lock(self.chain, self.folder)
        os.makedirs(os.path.dirname(need.folder), exist_ok=True)
        lock.files.make_folder(need.folder)
        if os.path.islink(need.folder):
            raise VslsError("its folder is a symbolic link")
        lock.files.make_folder(lock.drafts_folder)
        drafts = held.enter_context(Drafts(lock.files, lock.drafts_folder, self.drafts.owner.lost_after))
        self._beating.append(drafts)
        held.callback(self._beating.remove, drafts)
        return drafts

    def _claim_and_run(self) -> Reply:
        name, drafts = self._job.name, self.drafts
        markers_of_job = f"{self.chain.status}/{name}_"
        claim = markers.content(drafts, f"owner: {drafts.name},{self._tag}\n{self._slurm_line}")
        if not drafts.publish(markers_of_job + "start", claim):
            return Reply(name, WITHDRAWN)
        log = None
        try:
            if self._may_start():
                sync_open_folder(self._status)
                log = os.open(self.folder.log(name), _APPEND, 0o666)
        finally:
            if log is None:
                self._insist(drafts.remove, markers_of_job + "start")
        if log is None:
            return Reply(name, WITHDRAWN)
        began = time.monotonic()
        try:
            kind, code, reason, attempts = self._run(log)
        finally:
            close_quietly(log)
        duration = time.monotonic() - began
        details = (
            "exit: 0\n" if code == 0 and not attempts else markers.lines(exit=code, reason=reason, attempts=attempts)
        )
        self._insist(
            drafts.publish, markers_of_job + kind, markers.content(drafts, f"duration: {duration:.3f}s\n{details}")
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
        return self.requests.bell() == self._order.bell and not self._finds(obstacles)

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

    def _run(self, log: int) -> Outcome:
        self._log, step = log, Step(self._job, self.environment, log, self)
        if os.lseek(log, 0, os.SEEK_END) and not self._slurm_line:
            step.write(f"run again at {markers.now_text()}")
        try:
            outcome = step.run()
        finally:
            self._log = None
        if self._slurm_line and outcome.kind == "fail" and self._slurm_is_stopping_us(outcome):
            raise Fenced  # the master asks Slurm why, and publishes that
        return outcome

    def _slurm_is_stopping_us(self, outcome: Outcome) -> bool:
        # Slurm's TERM may reach the step a moment before it reaches us.
        by_term = outcome.exit == 128 + signal.SIGTERM
        return outcome.reason == TERMINATED or bool(signal.sigtimedwait(_TERM, 1 if by_term else 0))

    def _insist(self, action: Callable[..., object], *arguments: object) -> None:
        """An outcome is worth waiting for: for ever on a full disk, else as long as other hosts wait for us."""
        deadline = 0.0
        while True:
            try:
                action(*arguments)
                return
            except OSError as error:
                deadline = deadline or time.monotonic() + self.drafts.owner.lost_after
                if error.errno not in NO_SPACE and time.monotonic() > deadline:
                    raise Fenced from error
            time.sleep(min(self.beat(), 0.3))

    # What a running step asks of us.

    def beat(self) -> float:
        now, wait = time.monotonic(), min(self._while_waiting(), 0.8)
        for drafts in self._beating:
            if now >= drafts.next_beat:
                drafts.beat()
            wait = min(wait, drafts.next_beat - now)
        if self.chain.files.shared and self._log is not None and now > self._next_flush:
            self._next_flush = now + 0.7
            close_quietly(os.dup(self._log))  # makes this client write back, for `log -f` on another host
        return max(wait, 0)

    def is_killed(self, poked: bool) -> bool:
        kills = [f"{self._job.name}_kill", *([] if self._order.after_kill else ["master_kill"])]
        with suppress(OSError):
            return self._finds(kills, surely=poked or os.getppid() != self.dispatcher)
        return False

    def is_cancelled(self) -> bool:
        with suppress(OSError):
            return self._finds(CANCELS, surely=True)
        return False

    def kill_step(self, meanwhile: Callable[[], object]) -> None:
        self.drafts.owner._replace(tag=self._tag).kill_step(self._order.grace, meanwhile)
