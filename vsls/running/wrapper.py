"""The wrapper: a process that runs one job at a time, whatever becomes of the master.

For each job it takes the locks, claims `JOB_start`, looks again, syncs the claim, runs the step and
publishes the outcome. The claim admits one wrapper. The second look comes after the claim because
`cancel` looks for claims after its marker: one of the two always sees the other.
"""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple

from vsls.disk import markers
from vsls.disk.chain import Chain
from vsls.disk.drafts import Drafts
from vsls.disk.environment import Environment
from vsls.disk.files import NO_SPACE, sync_folder
from vsls.disk.liveness import Watch
from vsls.disk.needs import Need
from vsls.disk.processes import set_tag
from vsls.disk.requests import Bell, Requests
from vsls.errors import Fenced, VslsError, explain
from vsls.model import Job, Run
from vsls.running.step import TERMINATED, Outcome, Step, Supervisor

WITHDRAWN, LOCKED, TROUBLE, REFUSED, DIED = "withdrawn", "locked", "trouble", "refused", "died"
_CANCELS = ("master_cancel", "master_kill", "master_end")
_OWN_OBSTACLES = ("_hold", "_kill", "_end", "_skip", "_fail", "_lost")


class Order(NamedTuple):
    job: Job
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
        self.slurm_job = slurm_job or None
        self.drafts = Drafts(chain.files, self.folder.drafts, lost_after)
        self.requests = Requests(chain, run.id)
        self.dispatcher = os.getppid()
        self._status = os.open(chain.status, os.O_RDONLY | os.O_DIRECTORY)
        self._beating = [self.drafts]
        self._tag = int.from_bytes(os.urandom(7), "big") << 6 | 1 << 62

    def take(self, order: Order) -> Reply:
        if signal.sigtimedwait((signal.SIGTERM,), 0):
            raise Fenced
        self._tag += 1
        tag = set_tag(self._tag)
        try:
            if not order.needs:
                return self._claim_and_run(order, tag)
            with ExitStack() as held:
                return self._take_locks(order, tag, held) or self._claim_and_run(order, tag)
        except OSError as error:
            return Reply(order.job.name, TROUBLE, explain(error))
        finally:
            set_tag(0)

    def _take_locks(self, order: Order, tag: int, held: ExitStack) -> Reply | None:
        name, watch = order.job.name, Watch()
        for need, likely in order.needs:
            try:
                drafts = self._drafts_beside(need, held) if need.outside else self.drafts
                for place in range(likely, likely + need.places):
                    lock = need.lock(self.chain, self.folder, place % need.places)
                    held.callback(self._insist, lock.release)
                    if lock.acquire(drafts, watch, tag, job=name, chain=self.chain.root):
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

    def _claim_and_run(self, order: Order, tag: int) -> Reply:
        job, drafts, status = order.job, self.drafts, self.chain.status
        claim = f"{status}/{job.name}_start"
        if not drafts.publish(claim, markers.content(drafts, owner=f"{drafts.name},{tag}", slurm=self.slurm_job)):
            return Reply(job.name, WITHDRAWN)
        log = None
        try:
            if self._may_start(order):
                sync_folder(status)
                log = os.open(self.folder.log(job.name), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        finally:
            if log is None:
                self._insist(lambda: drafts.remove(claim))
        if log is None:
            return Reply(job.name, WITHDRAWN)
        began = time.monotonic()
        try:
            outcome = self._run(order, tag, log)
        finally:
            with suppress(OSError):
                os.close(log)
        duration = time.monotonic() - began
        fields = {"exit": outcome.exit, "reason": outcome.reason, "attempts": outcome.attempts}
        content = markers.content(drafts, duration=f"{duration:.3f}s", **fields)
        self._insist(lambda: drafts.publish(f"{status}/{job.name}_{outcome.kind}", content))
        return Reply(job.name, outcome.kind, outcome.reason or "", duration)

    def _may_start(self, order: Order) -> bool:
        """The bell vouches for the dispatcher's view of the parents. The rest may have been touched by hand."""
        name = order.job.name
        obstacles = ["master_hold", *[name + kind for kind in _OWN_OBSTACLES]]
        if order.job.item is not None:
            obstacles.append(f"{order.job.table}_hold")
        if order.job.spec.when != "always":
            obstacles += _CANCELS
        return self.requests.bell() == order.bell and not self._finds(obstacles)

    def _finds(self, names: Sequence[str], surely: bool = False) -> bool:
        """On a shared filesystem a plain look may lag either way, so a hit is confirmed by a listing."""
        shared = self.chain.files.shared
        if not (surely and shared):
            for name in names:
                if os.access(name, os.F_OK, dir_fd=self._status):
                    break
            else:
                return False
        return not shared or not set(names).isdisjoint(self.chain.files.listing(self.chain.status))

    def _run(self, order: Order, tag: int, log: int) -> Outcome:
        kills = [f"{order.job.name}_kill", *([] if order.after_kill else ["master_kill"])]

        def finds(names: Sequence[str], surely: bool) -> bool:
            with suppress(OSError):
                return self._finds(names, surely)
            return False

        def beat() -> float:
            # Else `log -f` on another host would wait for this client to write back.
            if self.chain.files.shared and time.monotonic() > flushed[0] + 0.7:
                flushed[0] = time.monotonic()
                with suppress(OSError):
                    os.close(os.dup(log))
            return self._beat()

        flushed = [time.monotonic()]
        supervisor = Supervisor(
            self.drafts.owner._replace(tag=tag),
            order.grace,
            beat,
            lambda poked: finds(kills, poked or os.getppid() != self.dispatcher),
            lambda: finds(_CANCELS, True),
        )
        step = Step(order.job, self.environment, log, supervisor)
        if os.lseek(log, 0, os.SEEK_END) and not self.slurm_job:
            step.write(f"run again at {markers.now_text()}")
        outcome = step.run()
        if self.slurm_job and outcome.kind == "fail" and self._slurm_is_stopping_us(outcome):
            raise Fenced  # the master asks Slurm why, and publishes that
        return outcome

    def _slurm_is_stopping_us(self, outcome: Outcome) -> bool:
        # Slurm's TERM may reach the step a moment before it reaches us.
        by_term = outcome.exit == 128 + signal.SIGTERM
        return outcome.reason == TERMINATED or bool(signal.sigtimedwait((signal.SIGTERM,), 1 if by_term else 0))

    def _beat(self) -> float:
        wait = 0.8
        for drafts in self._beating:
            drafts.beat()
            wait = min(wait, drafts.next_beat - time.monotonic())
        return max(wait, 0)

    def _insist(self, action: Callable[[], object]) -> None:
        """An outcome is worth waiting for: for ever on a full disk, else as long as other hosts wait for us."""
        deadline = time.monotonic() + self.drafts.owner.lost_after
        while True:
            try:
                action()
                return
            except OSError as error:
                if error.errno not in NO_SPACE and time.monotonic() > deadline:
                    raise Fenced from error
            time.sleep(min(self._beat(), 0.3))
