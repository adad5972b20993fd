"""How jobs ended in archived runs."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase

from vsls.model import JobReport
from vsls.plan.plan import OUTCOME_MARKERS, marks_of
from vsls.sharedfs.files import read_bytes
from vsls.state import markers
from vsls.state.chain import Chain
from vsls.text import safe_name


def past_outcome(chain: Chain, run_id: str, job: str) -> JobReport | None:
    """Without a look at that run's other jobs."""
    for state, kind in OUTCOME_MARKERS.items():
        try:
            return markers.report_of(
                JobReport(job, state, "", "", None), markers.parse(read_bytes(f"{chain.run(run_id).path}/{job}_{kind}"))
            )
        except OSError:
            continue
    return None


def past_outcomes(chain: Chain, run_id: str, pattern: str, names: Sequence[str]) -> list[JobReport]:
    """Of the jobs that a name or glob meant in that run, whose items may have been others than today's `names`."""
    if "/" not in pattern and (exact := past_outcome(chain, run_id, pattern)):
        return [exact]
    table, dot, item = pattern.partition(".")

    def is_meant(job: str) -> bool:
        its_table, _, its_item = job.partition(".")
        if its_table.lower() == table.lower() and (not dot or its_item in (item, safe_name(item))):
            return True
        return fnmatchcase(job, pattern) or fnmatchcase(its_table, pattern)

    had = set(filter(is_meant, marks_of(chain.files.listing(chain.run(run_id).path)))) - {"master"}
    ordered = [*(name for name in names if name in had), *sorted(had.difference(names))]
    return [report for job in ordered if (report := past_outcome(chain, run_id, job))]
