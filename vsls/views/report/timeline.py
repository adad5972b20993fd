"""When each job ran, and the critical path: the jobs that the last one to end had to wait for."""

from __future__ import annotations

from collections.abc import Mapping
from heapq import heappop, heappush
from html import escape

from vsls.model import Job, JobReport
from vsls.plan.growth import GrowingGraph
from vsls.text import printable, show_duration, some_of

_MOST_NAMED, _FEW, _MOST_BARS = 70, 15, 5000
_SHORTEST_WAIT = 0.3  # seconds; a run takes about as long to begin
_Spans = dict[int, tuple[float, float]]


def draw(graph: GrowingGraph, reports: Mapping[int, JobReport], began: Mapping[int, float], first: float) -> str:
    """`first` is when the run began. For a job that has only waited, `began` has the end of that."""
    spans: _Spans = {at: (start, start + (reports[at].duration or 0)) for at, start in began.items()}
    if not spans:
        return ""
    path, before = _critical_path(graph, spans)
    critical, first = set(path), min(first, *(start for start, _ in spans.values()))
    length = max(max(end for _, end in spans.values()) - first, 0.001)
    ready = {at: first if (parent := before[at]) is None else spans[parent][1] for at in spans}
    # What counts of the other waits is for slots, and shows as the bars before them.
    waits = {at: spans[at][0] - ready[at] for at in spans if at in critical or graph.jobs[at].spec.wait_for}
    waits = {at: seconds for at, seconds in waits.items() if seconds > max(length / 20, _SHORTEST_WAIT)}

    def bar(at: int) -> str:
        (start, end), job = spans[at], reports[at]
        kind, title = f"{job.state}{' critical' * (at in critical)}", f"{job.name}: {show_duration(end - start)}"
        bars = [(kind, start, end, title)] * (job.duration is not None)
        bars += [("wait", ready[at], start, _waited(graph.jobs[at], waits[at]))] if at in waits else []
        return "".join(
            f'<i class="{kind}" style="left:{(start - first) / length:.2%};width:{(end - start) / length:.2%}"'
            f' title="{escape(printable(title))}"></i>'
            for kind, start, end, title in bars
        )

    shown = sorted(spans, key=lambda at: (reports[at].state == "done", at not in critical, spans[at][0] - spans[at][1]))
    named, rest = _rows(reports, {at: spans[at] for at in shown[:_MOST_BARS]})
    lanes = _lanes({at: spans[at] for at in rest})
    rows = [f"<b>{escape(printable(name))}</b><div>{''.join(map(bar, jobs))}</div>" for name, jobs in named.items()]
    if lanes:
        packed = "".join(f"<div>{''.join(map(bar, lane))}</div>" for lane in lanes)
        rows.append(f'<b>{len(rest):,} others</b><div class="packed{" thin" * (len(lanes) > 20)}">{packed}</div>')
    axis = "".join(f"<span>{show_duration(length * half / 2) if half else 0}</span>" for half in range(3))
    working = sum(spans[at][1] - spans[at][0] for at in path)
    told = [
        f"Critical path, in full colour: {some_of([reports[at].name for at in path], 8)}.",
        f"It ran for {show_duration(working)} of {show_duration(length)}.",
        *(f"{_waited(graph.jobs[at], waits[at])} (striped)." for at in sorted(waits, key=lambda at: -waits[at])[:3]),
        f"The longest {_MOST_BARS:,} are drawn." * (len(spans) > _MOST_BARS),
    ]
    return (
        f"<p>{escape(printable(' '.join(told)))}</p>"
        f'<div class="timeline">{"".join(rows)}<b></b><div class="axis">{axis}</div></div>'
    )


def _waited(job: Job, seconds: float) -> str:
    spec, locks = job.spec, [*job.spec.lock, *job.spec.flock]
    if spec.wait_for:
        what = f"for the file {some_of(spec.wait_for)}"
    elif spec.slurm is not None:
        what = "in Slurm's queue"
    else:
        limits = "its lock, " * bool(locks) + "a place under parallel, " * bool(spec.parallel)
        what = f"for {limits}a slot, a hold or a resume"
    return f"{job.name} waited {show_duration(seconds)} {what}"


def _rows(reports: Mapping[int, JobReport], spans: _Spans) -> tuple[dict[str, list[int]], list[int]]:
    """The named rows, and the jobs that are left. Of many, items share a row, and the first in `spans` get one."""
    rows: dict[str, list[int]] = {}
    rest = []
    for at in spans:
        job = reports[at]
        rows.setdefault(job.name if len(spans) <= _MOST_NAMED or job.item is None else f"{job.table}.*", []).append(at)
    for name in list(rows)[_FEW if len(rows) > _MOST_NAMED else len(rows) :]:
        rest += rows.pop(name)
    return dict(sorted(rows.items(), key=lambda row: min(spans[at] for at in row[1]))), rest


def _critical_path(graph: GrowingGraph, spans: _Spans) -> tuple[list[int], dict[int, int | None]]:
    """With it, for each node the job that it had to wait for."""
    # For each node, the job that ran and ended last among itself and what it stands for.
    last: dict[int, int | None] = {}
    before: dict[int, int | None] = {}
    for at in graph.order():
        ran = (found for parent in graph.jobs[at].parents if (found := last[parent]) is not None)
        before[at] = max(ran, key=lambda found: spans[found][1], default=None)
        last[at] = at if at in spans else before[at]
    path = [max(spans, key=lambda at: (spans[at][1], at))]
    while (parent := before[path[-1]]) is not None:
        path.append(parent)
    return path[::-1], before


def _lanes(spans: _Spans) -> list[list[int]]:
    lanes: list[list[int]] = []
    free_at: list[tuple[float, int]] = []
    for at in sorted(spans, key=spans.__getitem__):
        if free_at and free_at[0][0] <= spans[at][0] + 0.002:  # markers round to a millisecond
            lane = heappop(free_at)[1]
        else:
            lane = len(lanes)
            lanes.append([])
        lanes[lane].append(at)
        heappush(free_at, (spans[at][1], lane))
    return lanes
