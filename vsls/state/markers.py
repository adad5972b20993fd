"""Reading what markers say. Only their names decide a job's state; plan/marks.py has those."""

from __future__ import annotations

from collections.abc import Callable

from vsls.model import JobReport
from vsls.plan.marks import START, marker_name
from vsls.sharedfs import notes
from vsls.sharedfs.notes import Note
from vsls.state.chain import Chain


def claim_of(chain: Chain, job: str) -> Note:
    """What `JOB_start` in status/ says: among other things, which wrapper has the job."""
    return notes.read(chain.files, chain.status, marker_name(job, START))


def by_hand_test(chain: Chain, folder: str = "") -> Callable[[str], bool]:
    """Tells whether a marker, by default in status/, was touched by a user."""
    return lambda marker: "token" not in notes.read(chain.files, folder or chain.status, marker)


def report_of(job: JobReport, outcome: Note) -> JobReport:
    """Add what an outcome's marker says."""
    duration = notes.duration_in(outcome)
    reason = outcome.get("reason", "") if "token" in outcome else "marked by hand"
    host = outcome.get("host", "") if duration is not None else ""  # else the master wrote it
    return JobReport(job.name, job.state, reason, job.table, job.item, host, duration, notes.count_in(outcome, "exit"))
