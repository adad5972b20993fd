"""When each job ran, and the critical path: the jobs that the last one to end had to wait for."""

from __future__ import annotations

from collections.abc import Mapping
from heapq import heappop, heappush
from html import escape

from vsls.model import JobReport
from vsls.plan.growth import GrowingGraph
from vsls.text import printable, show_duration, some_of

_MOST_NAMED, _MOST_BARS = 60, 5000
_Spans = dict[int, tuple[float, float]]


def draw(graph: GrowingGraph, reports: Mapping[int, JobReport], began: Mapping[int, float]) -> str:
    spans: _Spans = {at: (start, start + (reports[at].duration or 0)) for at, start in began.items()}
    if not spans:
        return ""
    path = _critical_path(graph, spans)
    critical = set(path)
    first = min(start for start, _ in spans.values())
    length = max(max(end for _, end in spans.values()) - first, 0.001)

    def bar(at: int) -> str:
        (start, end), job = spans[at], reports[at]
        place = f"left:{(start - first) / length:.2%};width:{(end - start) / length:.2%}"
        title = f"{escape(printable(job.name))}: {show_duration(end - start)}"
        return f'<i class="{job.state}{" critical" * (at in critical)}" style="{place}" title="{title}"></i>'

    note = ""
    if len(spans) <= _MOST_NAMED:
        rows = [(escape(printable(reports[at].name)), bar(at)) for at in sorted(spans, key=spans.__getitem__)]
    else:
        shown = sorted(
            spans, key=lambda at: (reports[at].state == "done", at not in critical, spans[at][0] - spans[at][1])
        )
        lanes = _lanes({at: spans[at] for at in shown[:_MOST_BARS]})
        rows = [("", "".join(map(bar, lane))) for lane in lanes]
        note = " Jobs that did not overlap share a row." + f" The longest {_MOST_BARS:,} are drawn." * (
            len(spans) > _MOST_BARS
        )
    axis = "".join(f"<span>{show_duration(length * quarter / 4) if quarter else 0}</span>" for quarter in range(5))
    body = "".join(f"<b>{name}</b><div>{bars}</div>" for name, bars in rows)
    working = sum(spans[at][1] - spans[at][0] for at in path)
    waiting = f", and waited {show_duration(length - working)} in between" * (working < length * 0.95)
    names = escape(printable(some_of([reports[at].name for at in path], 8)))
    kind = "timeline" if len(spans) <= _MOST_NAMED else "timeline packed" + " thin" * (len(rows) > 40)
    return (
        f"<p>Critical path, in full colour: {names}. It ran for {show_duration(working)}{waiting}.{note}</p>"
        f'<div class="{kind}">{body}<b></b><div class="axis">{axis}</div></div>'
    )


def _critical_path(graph: GrowingGraph, spans: _Spans) -> list[int]:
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
    return path[::-1]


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
