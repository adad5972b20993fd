"""Jobs on Slurm.

The master publishes `JOB_queued` and submits `vsls job`, named by that marker's token. It claims on the
compute node like any wrapper, and only while the token stands, so submitting twice is harmless. One
`squeue` for all jobs finds those that Slurm killed or dropped. A `squeue` that fails says nothing.
"""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence

from vsls.engine.admission.queue import Admission
from vsls.engine.claims import Death
from vsls.engine.executors import slurm_commands
from vsls.engine.executors.slurm_commands import Row
from vsls.engine.live_run import LiveRun
from vsls.errors import VslsError
from vsls.model import Job
from vsls.plan.marks import QUEUED, START, marker_name
from vsls.plan.rule import State
from vsls.sharedfs import notes
from vsls.sharedfs.fencing import fence_owner
from vsls.state import markers

_SLOWEST_POLL = 10


class SlurmExecutor:
    descriptors: Sequence[int] = ()

    def __init__(self, live: LiveRun) -> None:
        self._live = live
        self.admission = Admission(live, lambda job: job.spec.slurm is not None)
        self._tokens: dict[str, str] = {}  # of the jobs that are queued or running
        self._pause, self._next_poll = 1.0, 0.0

    def submit(self) -> None:
        while admitted := self.admission.next():
            self._submit(admitted[0])
            if self._live.is_look_due():  # so that a cancel is seen in the midst of thousands
                return

    def poll(self) -> Sequence[Death]:
        if time.monotonic() < self._next_poll:
            return ()
        plan = self._live.plan
        # An edit may have taken `slurm` from a job that runs there.
        running = (
            name for name, job in plan.running.items() if job.spec.slurm is not None or plan.marks[name] & QUEUED
        )
        names = [*plan.queued, *running]
        deaths = self._ask_about(names) if names else ()
        self._pause = min(self._pause * 1.3, _SLOWEST_POLL)
        self._next_poll = time.monotonic() + self._pause
        return deaths

    def cancel(self) -> None:
        """Jobs that may not start now leave the queue, and are submitted anew when they may."""
        live = self._live
        if recalled := list(live.plan.to_recall):
            tokens = [slurm_commands.token_of(live.chain, name) for name in recalled]
            self._withdraw(recalled)
            slurm_commands.cancel(tokens, live.publisher.beat)
            live.look_now()
        self._cancel_settled()

    def make_room(self, number: int | None) -> None:
        pass

    def close(self) -> None:
        self._cancel_settled()

    def _submit(self, job: Job) -> None:
        live, chain = self._live, self._live.chain
        notes.publish(live.publisher, chain.status, queued := marker_name(job.name, QUEUED))
        live.tracker.add(queued)
        token = self._tokens[job.name] = slurm_commands.token_of(chain, job.name)
        try:
            log, variables = live.folder.log(job.name), live.environment.of(job)
            slurm_id = slurm_commands.submit(job, token, chain.root, log, variables, live.publisher.beat)
        except (VslsError, ValueError) as error:
            live.settle(job.name, State.FAILED, str(error))
            live.tracker.requests.announce()  # in case it was accepted after all
            live.tracker.look_soon()
            return
        notes.publish(live.publisher, live.folder.submitted, token, slurm=slurm_id)
        self._pause, self._next_poll = 1, min(self._next_poll, time.monotonic() + 1)

    def _withdraw(self, names: Sequence[str]) -> None:
        live = self._live
        for name in names:
            live.publisher.remove(f"{live.chain.status}/{marker_name(name, QUEUED)}")
            self._tokens.pop(name, None)
        live.tracker.requests.announce()
        live.tracker.look_soon()

    def _cancel_settled(self) -> None:
        """Those that were given an outcome, perhaps by hand, while they were in the queue."""
        plan = self._live.plan
        names = set(self._tokens).difference(plan.queued, plan.running, plan.to_recall)
        over = {name: self._tokens.pop(name) for name in names}
        unstarted = [token for name, token in over.items() if not plan.marks.get(name, 0) & START]
        slurm_commands.cancel(unstarted, self._live.publisher.beat)

    def _ask_about(self, names: Sequence[str]) -> list[Death]:
        live = self._live
        try:
            rows = slurm_commands.queue(live.publisher.beat)
        except VslsError as error:
            live.listener.trouble(str(error))
            return []
        by_token = {row.token: row for row in sorted(rows, key=lambda row: not row.is_over)}
        gone: dict[str, Row | None] = {}
        for name in names:
            self._tokens[name] = self._tokens.get(name) or slurm_commands.token_of(live.chain, name)
            if not (row := by_token.get(self._tokens[name])) or row.is_over:
                gone[name] = row
        if not gone:
            return []
        live.look_now()  # what Slurm has finished has published all it ever will
        for name, row in gone.items():
            if name in live.plan.queued:
                self._settle_unstarted(name, row)
        by_id = {row.id: row for row in rows}
        return [death for name in gone if name in live.plan.running and (death := self._death_of(name, by_id))]

    def _death_of(self, name: str, by_id: Mapping[str, Row]) -> Death | None:
        live, claim = self._live, markers.claim_of(self._live.chain, name)
        row = by_id.get(claim.get("slurm", ""))
        if "slurm" not in claim or (row and not row.is_over):
            return None
        fence_owner(notes.owner_in(claim), live.chain.files, live.folder.drafts)
        state = State.FAILED if row and row.state in slurm_commands.STOPPED else State.LOST
        return Death(name, claim, state, row.explain() if row else f"Slurm no longer knows job {claim['slurm']}")

    def _settle_unstarted(self, name: str, row: Row | None) -> None:
        live, token = self._live, self._tokens[name]
        if row or (token and live.chain.files.exists(f"{live.folder.submitted}/{token}")):
            live.settle(name, State.FAILED, (row.explain() if row else "Slurm dropped it") + " before it started")
        else:  # a master died between the marker and sbatch
            self._withdraw([name])
