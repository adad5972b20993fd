"""What it means that Slurm has ended a job that has no outcome: it has failed, is lost, or gets another attempt."""

from __future__ import annotations

import re
import time
from collections import Counter

from vsls.engine.claims import Death
from vsls.engine.executors.slurm.backlog import Ticket
from vsls.engine.executors.slurm.commands import Row
from vsls.engine.live_run import LiveRun
from vsls.engine.spawner import KILLED
from vsls.engine.step import delay_after
from vsls.model import Job, Usage
from vsls.plan.kills import is_surely_killed
from vsls.plan.rule import State
from vsls.sharedfs import notes
from vsls.sharedfs.fencing import fence_owner
from vsls.state.logs import last_lines
from vsls.state.slurm_queue import attempt_of

# Slurm writes these to the log. It forgets a job after minutes, and gives some memory kills no state of their own.
_IN_THE_LOG = {
    "OUT_OF_MEMORY": r"(?i)error: .*(exceeded (job |virtual )?memory limit|oom.kill event)",
    "TIMEOUT": r"\*\*\* JOB .* DUE TO TIME LIMIT",
    "PREEMPTED": r"\*\*\* JOB .* DUE TO PREEMPTION",
}
_BAD_NODE, _BAD_PROLOG = ("FAILED", "NODE_FAIL", "BOOT_FAIL"), r"(?i)error.*prolog"
_MOST_FALSE_STARTS = 3
_LAG = 120  # seconds for which a site's squeue may answer from a cache


class Endings:
    def __init__(self, live: LiveRun) -> None:
        self._live = live
        self._deaths: dict[str, tuple[float, Job, Death]] = {}  # each with the end of its retry delay
        self._unlisted: dict[str, tuple[Job, notes.Note]] = {}
        self._false_starts: Counter[str] = Counter()

    def add(self, job: Job, claim: notes.Note, row: Row | None) -> None:
        """Without a `row` that says it is over, its wrapper has to be dead as well: squeue may just not show it."""
        if row:
            self._note_death(job, claim, row)
        else:
            self._unlisted[job.name] = job, claim

    def due(self) -> list[Death]:
        live, deaths = self._live, []
        for name, (job, claim) in list(self._unlisted.items()):
            if name not in live.plan.running:
                del self._unlisted[name]
            elif live.liveness.is_dead(notes.owner_in(claim), live.chain.files, live.folder.drafts):
                self._note_death(job, claim, None)
        for end, job, death in self._deaths.values():
            if death.spent and is_surely_killed(job, live.tracker.markers):
                deaths.append(death._replace(spent=0, reason=KILLED))
            elif live.plan.cancelled and job.spec.when != "always":
                deaths.append(death._replace(spent=0))
            elif not death.spent or time.monotonic() >= end or job.name not in live.plan.running:
                deaths.append(death)
        for death in deaths:
            del self._deaths[death.job]
        return deaths

    def why_unstarted(self, ticket: Ticket, row: Row | None) -> str | None:
        """Empty if the job is to be submitted again, which costs it no attempt. None if it is too soon to say."""
        if row and row.is_unstarted:
            return None
        if not ticket.was_seen:  # or an earlier master has died before sbatch
            return None if ticket.accepted_at and time.monotonic() < ticket.accepted_at + _LAG else ""
        if not row:
            return f"Slurm job {ticket.id} was cancelled or dropped before it started"
        said = "\n".join(last_lines(self._live.folder.log(ticket.job), 4))
        state = self._state_in_log(ticket.job, 0, row) if row.state == "FAILED" else row.state
        is_bad_node = state in _BAD_NODE or bool(re.search(_BAD_PROLOG, said))
        self._false_starts[ticket.job] += is_bad_node
        if state == "PREEMPTED" or (is_bad_node and self._false_starts[ticket.job] <= _MOST_FALSE_STARTS):
            return ""
        return f"{row._replace(state=state).explain()} before it started"

    def _note_death(self, job: Job, claim: notes.Note, row: Row | None) -> None:
        live = self._live
        self._unlisted.pop(job.name, None)
        if job.name not in self._deaths:
            fence_owner(notes.owner_in(claim), live.chain.files, live.folder.drafts)
            death = self._death_of(job, claim, row)
            self._deaths[job.name] = time.monotonic() + delay_after(job.spec, death.spent), job, death

    def _death_of(self, job: Job, claim: notes.Note, row: Row | None) -> Death:
        attempt = attempt_of(self._live.chain, self._live.run.id, claim)
        number, offset = notes.count_in(attempt, "attempts") or 0, claim.get("log_at", "")
        state = self._state_in_log(job.name, int(offset) if offset.isdecimal() else 0, row)
        shown = row if row and row.state == state else Row(claim["slurm"], "", 0, state, "")
        reason = shown.explain() if state else f"Slurm no longer knows job {claim['slurm']}"
        details = {"exit": notes.count_in(attempt, "exit"), "attempts": number if number > 1 else None}
        usage = {key: attempt.get(key) for key in Usage._fields}
        death = Death(job.name, claim, State.FAILED, reason, details={**usage, **details})
        if state not in ("OUT_OF_MEMORY", "TIMEOUT", "PREEMPTED"):
            if "reason" not in attempt:
                return death if state in ("CANCELLED", "DEADLINE") else death._replace(state=State.LOST)
            death = death._replace(reason=attempt["reason"])
        if 0 < number <= job.spec.retries:
            return death._replace(spent=number)
        return death._replace(state=State.LOST) if state == "PREEMPTED" and job.spec.rerun_lost else death

    def _state_in_log(self, job: str, offset: int, row: Row | None) -> str:
        if row and row.state not in ("FAILED", "CANCELLED", "COMPLETED"):
            return row.state
        tail = "\n".join(last_lines(self._live.folder.log(job), 20, offset))
        return next((state for state, words in _IN_THE_LOG.items() if re.search(words, tail)), row.state if row else "")
