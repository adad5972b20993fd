"""Reading what markers say. Only their names decide a job's state; plan/marks.py has those."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from vsls.host.usage import usage_in
from vsls.model import JobReport, Usage
from vsls.plan.marks import START, marker_name
from vsls.sharedfs import notes
from vsls.sharedfs.heartbeat import last_word
from vsls.sharedfs.notes import Note
from vsls.state.chain import Chain, RunFolder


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
    code, cpu, memory = (
        notes.count_in(outcome, "exit"),
        notes.duration_in(outcome, "cpu"),
        notes.count_in(outcome, "memory", most_digits=18),
    )
    return JobReport(job.name, job.state, reason, job.table, job.item, host, duration, code, "", cpu, memory)


def usage_fields(usage: Usage | None) -> dict[str, object]:
    return {"cpu": f"{usage.cpu:.3f}s", "memory": usage.memory} if usage else {}


def usage_word(tag: int, usage: Usage) -> str:
    """For a wrapper's heartbeat, which outlasts the job with this tag."""
    return f"{tag}_{usage.cpu * 1000:.0f}_{usage.memory}"


def usage_so_far(chain: Chain, run: RunFolder, claim: Note) -> Usage | None:
    """Of a running job: what its heartbeat last said, and on its own host what a look shows."""
    if not (owner := notes.owner_in(claim)):
        return None
    usage = None
    with suppress(OSError, ValueError):
        tag, milliseconds, memory = map(int, last_word(chain.files, f"{run.drafts}/{owner.name}").split("_"))
        usage = Usage(milliseconds / 1000, memory) if tag == owner.tag else None
    return usage_in(owner, usage) if owner.is_here else usage
