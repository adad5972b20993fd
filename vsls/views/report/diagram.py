"""The graph by state: boxes and arrows while they can be read, else a square for each. Items fold into their job."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from html import escape
from itertools import groupby

from vsls.model import JobReport
from vsls.plan.growth import GrowingGraph
from vsls.plan.outline import Node, nodes_of
from vsls.plan.reasons import NOT_YET_KNOWN
from vsls.text import printable, shorten
from vsls.views.status import BY_URGENCY, tally
from vsls.views.terminal import took

_MOST_BOXES, _MOST_ARROWS, _MOST_SQUARES, _MOST_NAMED = 300, 3000, 5000, 100
_GAP_X = 44
_ROOMY, _TIGHT = (46, 16), (24, 5)  # a box's height, and the gap below it
_CHARACTER = 7.6  # pixels, on average


def draw(graph: GrowingGraph, reports: Mapping[int, JobReport]) -> str:
    nodes = nodes_of(graph.jobs, graph.order())
    stages = [list(stage) for _, stage in groupby(nodes, lambda node: node.stage)]
    if len(nodes) > _MOST_BOXES or sum(len(node.parents) for node in nodes) > _MOST_ARROWS:
        return _squares(stages, reports)
    return _boxes(stages, reports) if nodes else ""


def _counts(node: Node, reports: Mapping[int, JobReport]) -> dict[str, int]:
    counts = Counter(reports[at].state for at in node.jobs)
    return {state: counts[state] for state in BY_URGENCY if counts[state]}


def _caption(node: Node, reports: Mapping[int, JobReport]) -> str:
    if node.spec.unlisted and reports[node.jobs[0]].reason.startswith(NOT_YET_KNOWN):
        return NOT_YET_KNOWN
    if len(node.jobs) == 1:
        return f"{reports[node.jobs[0]].state} {took(reports[node.jobs[0]].duration)}".strip()
    return tally(_counts(node, reports))


def _boxes(stages: Sequence[list[Node]], reports: Mapping[int, JobReport]) -> str:
    tallest = max(map(len, stages))
    high, gap = _ROOMY if tallest <= 10 else _TIGHT
    places: dict[str, tuple[float, float, float]] = {}  # left, right, middle height
    boxes, arrows, left, top = [], [], 2.0, 0.0
    for stage in stages:
        # Next to their parents, so that few arrows cross.
        stage.sort(
            key=lambda node: sum(places[name][2] for name in node.parents if name in places) / (len(node.parents) or 1)
        )
        sizes = [(min(len(node.name), 28), min(len(_caption(node, reports)), 33) * 0.85) for node in stage]
        width = max(8, *(max(size) if (high, gap) == _ROOMY else sum(size) + 1 for size in sizes)) * _CHARACTER + 22
        for row, node in enumerate(stage):
            y = (row + min(tallest - len(stage), 10) / 2) * (high + gap) + 2
            places[node.name] = left, left + width, y + high / 2
            boxes.append(_box(node, reports, left, y, width, high))
        left += width + _GAP_X
    for node in (node for stage in stages for node in stage):
        end, _, end_y = places[node.name]
        for _, start, start_y in map(places.__getitem__, node.parents):
            # An arrow that passes a stage arches over it.
            lift = high if end - start > _GAP_X + 1 and abs(start_y - end_y) < high else 0
            top = min(top, min(start_y, end_y) - lift * 0.8)
            bend = _GAP_X * 0.6
            points = start, start_y, start + bend, start_y - lift, end - bend, end_y - lift, end - 2, end_y
            path = "M{:.0f} {:.0f}C{:.0f} {:.0f} {:.0f} {:.0f} {:.0f} {:.0f}".format(*points)
            arrows.append(f'<path class="arrow{" dashed" * (node.spec.when != "success")}" d="{path}"/>')
    width, height = left - _GAP_X + 2, tallest * (high + gap) - gap + 4 - top
    head = '<marker id="head" viewBox="0 0 6 6" refX="5" refY="3" markerWidth="5" markerHeight="5" orient="auto">'
    return (
        f'<div class="wide"><svg role="img" aria-label="The jobs and their order"'
        f' viewBox="0 {top:.0f} {width:.0f} {height:.0f}"'
        f' style="width:100%;max-width:{width:.0f}px;min-width:{width * 0.85:.0f}px">'
        f'{head}<path d="M0 0L6 3L0 6z"/></marker>{"".join(arrows)}{"".join(boxes)}</svg></div>'
    )


def _box(node: Node, reports: Mapping[int, JobReport], x: float, y: float, width: float, high: int) -> str:
    state = next(iter(_counts(node, reports)), "waiting")
    name, caption = printable(node.name), _caption(node, reports)
    first, second = (19, 'x="11" y="36"') if high == _ROOMY[0] else (17, 'dx="7"')
    return (
        f'<g class="{state}" transform="translate({x:.0f} {y:.0f})"><title>{escape(name)}: {caption}</title>'
        f'<rect class="ground" width="{width:.0f}" height="{high}" rx="7"/>'  # or arrows would run through the name
        f'<rect width="{width:.0f}" height="{high}" rx="7"/><text x="11" y="{first}">{escape(shorten(name, 28))}'
        f'<tspan class="caption" {second}>{shorten(caption, 33)}</tspan></text></g>'
    )


def _squares(stages: Sequence[list[Node]], reports: Mapping[int, JobReport]) -> str:
    states = {node.name: next(iter(_counts(node, reports))) for stage in stages for node in stage if node.jobs}
    urgent = sorted((name for name in states if states[name] != "done"), key=lambda one: BY_URGENCY.index(states[one]))
    named, squares = set(urgent[:_MOST_NAMED]), []
    for stage in stages:
        for name, text in ((node.name, escape(printable(node.name))) for node in stage if node.jobs):
            if name in named:
                squares.append(f'<span class="badge {states[name]}">{text}</span>')
            elif len(squares) < _MOST_SQUARES:
                squares.append(f'<i class="{states[name]}" title="{text}: {states[name]}"></i>')
        squares += ["<hr>"] * (len(stages) <= 30)
    order = "a block for each stage" if len(stages) <= 30 else "parents first"
    more = f", as far as the first {_MOST_SQUARES:,}" * (len(states) > _MOST_SQUARES)
    names = f" {'The most urgent' if len(urgent) > _MOST_NAMED else 'Those'} that are not done are named." * bool(
        urgent
    )
    note = f"Too many for arrows: a square for each job, {order}{more}.{names}"
    return f'<p>{note}</p><div class="squares{" small" * (len(states) > 1000)}">{"".join(squares)}</div>'
