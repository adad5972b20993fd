"""What more slots would have gained: the run played again with more of them, and each job as long as it was."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate

from vsls.model import Job, JobReport
from vsls.plan.expected import Expected
from vsls.plan.forecast import Forecast
from vsls.plan.places import Wanted
from vsls.plan.plan import Plan
from vsls.state.report import RunReport
from vsls.text import counted, show_duration

_NOTABLE = 0.02  # of the run's length


def gains(
    report: RunReport,
    reports: Mapping[int, JobReport],
    began: Mapping[int, float],
    needs_of: Callable[[Job], Sequence[Wanted]],
) -> str:
    plan = report.plan
    spans = {at: (start, start + took) for at, start in began.items() if (took := reports[at].duration)}
    here = {at: span for at, span in spans.items() if not reports[at].slurm}
    if report.result == "running" or len(here) < 2:
        return ""
    slots = report.run.slots or plan.definitions.settings.slots
    if not slots or len({reports[at].host for at in here}) > 1:  # hosts have their own numbers
        slots = _most_at_once(plan, here)
    first, expected = min(began.values()), Expected(_durations(plan, reports, spans))
    files_came = {plan.jobs[at].name: start - first for at, start in began.items() if plan.jobs[at].spec.wait_for}
    definitions = plan.definitions._replace(only_asked=False, end_after=())

    def length_with(count: int) -> float:
        return Forecast(definitions, expected, needs_of, count, files_came).length

    as_it_was, shortest = length_with(slots), length_with(1 << 40)
    if as_it_was - shortest <= _NOTABLE * as_it_was:
        return "<p>More slots would have gained nothing.</p>"
    doubled = max(as_it_was - length_with(2 * slots), 0)
    cores = sum(reports[at].cpu or 0 for at in here) / as_it_was
    return (
        f"<p>With {2 * slots:,} instead of {counted(slots, 'slot')} it would have ended about {show_duration(doubled)}"
        f" sooner, and with any number at most {show_duration(as_it_was - shortest)} sooner. That holds if no job"
        f" slows another down: as it was, they kept {cores:.1f} cores busy.</p>"
    )


def _durations(
    plan: Plan, reports: Mapping[int, JobReport], spans: Mapping[int, tuple[float, float]]
) -> dict[str, float]:
    """No slot shortens the wait in Slurm's queue, so that counts as part of the job."""
    seconds, first = {}, min(spans.values())[0]
    over_at: dict[int, float] = {}
    for at in plan.graph.order():
        ready = max([over_at[parent] for parent in plan.jobs[at].parents], default=first)
        start, over_at[at] = spans.get(at, (ready, ready))
        if at in reports:
            is_queued = reports[at].slurm and not plan.jobs[at].spec.wait_for
            seconds[reports[at].name] = over_at[at] - (min(ready, start) if is_queued else start)
    return seconds


def _most_at_once(plan: Plan, spans: Mapping[int, tuple[float, float]]) -> int:
    # Markers round to a millisecond, which could make a job overlap the next in its slot.
    changes = [(start, plan.jobs[at].spec.weight) for at, (start, _) in spans.items()]
    changes += [(end - 0.002, -plan.jobs[at].spec.weight) for at, (_, end) in spans.items()]
    return max(1, *accumulate(change for _, change in sorted(changes)))
