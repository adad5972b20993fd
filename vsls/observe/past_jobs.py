"""How jobs ended in archived runs."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from vsls.errors import UsageError
from vsls.model import Entry, JobReport
from vsls.observe.reader import RunReader
from vsls.plan.graph import is_meant, select
from vsls.plan.marks import MASTER, marker_name, marks_of
from vsls.plan.rule import OUTCOME_MARKERS
from vsls.sharedfs import notes
from vsls.sharedfs.files import read_bytes
from vsls.state import markers, runs
from vsls.state.chain import Chain


def past_outcome(chain: Chain, run_id: str, job: str) -> JobReport | None:
    """Without a look at that run's other jobs."""
    for state, kind in OUTCOME_MARKERS.items():
        with suppress(OSError):
            note = notes.parse(read_bytes(f"{chain.run(run_id).path}/{marker_name(job, kind)}"))
            return markers.report_of(JobReport(job, state, "", "", None), note)
    return None


def _past_outcomes(chain: Chain, run_id: str, pattern: str, names: Sequence[str]) -> list[JobReport]:
    """Of the jobs that a name or glob meant in that run, whose items may have been others than today's `names`."""
    if "/" not in pattern and (exact := past_outcome(chain, run_id, pattern)):
        return [exact]
    had = {job for job in marks_of(chain.files.listing(chain.run(run_id).path)) if is_meant(job, pattern)} - {MASTER}
    ordered = [*(name for name in names if name in had), *sorted(had.difference(names))]
    return [report for job in ordered if (report := past_outcome(chain, run_id, job))]


def past_of(
    chain: Chain, reader: RunReader | None, entries: Sequence[Entry], pattern: str
) -> list[tuple[Entry, JobReport]]:
    """The jobs that a name or glob means, in each of these runs that is still stored. `reader` has the current one."""
    unknown, now = None, []
    try:
        now = [reader.job(at) for at in select(reader.plan.jobs, [pattern])] if reader else []
    except UsageError as error:
        unknown = error  # unless earlier runs had it
    names, stored = [job.name for job in now], set(runs.stored_ids(chain))
    past: list[tuple[Entry, JobReport]] = []
    for entry in entries:
        if reader and entry.run == reader.run.id:
            past += [(entry, job) for job in now]
        elif entry.run in stored:
            past += [(entry, job) for job in _past_outcomes(chain, entry.run, pattern, names)]
    if unknown and not past:
        raise unknown
    return past
