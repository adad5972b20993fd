"""The page: summary, failures, graph, timeline and durations."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from html import escape
from statistics import median
from typing import NamedTuple

from vsls import __version__
from vsls.model import Job, JobReport, Run, verdict
from vsls.plan.places import Wanted
from vsls.plan.reasons import Reasons
from vsls.plan.rule import FAILURES, State
from vsls.state.report import RunReport
from vsls.text import LONGEST_LINE, epoch_of, printable, shorten, some_of
from vsls.views.report import diagram, slots, timeline
from vsls.views.report.style import STYLE
from vsls.views.status import BY_URGENCY, state_counts
from vsls.views.terminal import short_time, size, took

_MOST_LOGS, LOG_LINES = 20, 40
_OPEN_ROWS, _MOST_ROWS = 30, 2000


class Contents(NamedTuple):
    name: str  # of the chain
    report: RunReport
    jobs: Mapping[int, JobReport]
    began: Mapping[int, float]  # of those that have a duration, or have waited for a file until then
    logs: Mapping[str, Sequence[str] | None]  # of those that `with_logs` names: a line more than is shown
    past: Mapping[str, Sequence[tuple[str, JobReport | None]]]  # of those that `with_rows` names, oldest first
    advice: Sequence[str]
    now: str
    needs_of: Callable[[Job], Sequence[Wanted]]


def with_logs(jobs: Iterable[JobReport]) -> list[JobReport]:
    return [job for job in jobs if job.state in FAILURES][:_MOST_LOGS]


def with_rows(jobs: Collection[JobReport]) -> list[JobReport]:
    if len(jobs) <= _OPEN_ROWS:
        return list(jobs)
    return sorted(jobs, key=lambda job: (BY_URGENCY.index(job.state), -(job.duration or 0)))[:_MOST_ROWS]


def render(contents: Contents) -> str:
    name, report, run = _text(contents.name), contents.report, contents.report.run
    result = verdict(report.result, run.whole)
    facts = {
        "Run": run.id,
        "Began": f"{short_time(run.time)} {run.time[23:]}",
        "Took": took(report.elapsed),
        "Host": run.host,
        "Window": f"{short_time(run.window_start)} to {short_time(run.window_end)}" if run.on_schedule else "",
    }
    listed = "".join(
        f"<div><dt>{key}</dt><dd>{_text(value)}</dd></div>" for key, value in facts.items() if value.strip()
    )
    counts = state_counts(report.plan)
    meter = "".join(f'<i class="{state}" style="flex:{count}"></i>' for state, count in counts.items())
    legend = " ".join(_badge(state, f"{count:,} {state}") for state, count in counts.items())
    sections = {
        "What to do": "".join(f"<pre class=advice>{_text(line)}</pre>" for line in contents.advice),
        "What failed": _failures(contents),
        "Graph": diagram.draw(report.plan.graph, contents.jobs),
        "Timeline": timeline.draw(report.plan.graph, contents.jobs, contents.began, epoch_of(run.time) or math.inf),
        "Slots": slots.gains(report, contents.jobs, contents.began, contents.needs_of),
        "Jobs": _jobs(contents),
    }
    body = "\n".join(f"<section><h2>{title}</h2>{html}</section>" for title, html in sections.items() if html)
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width,initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{name}: {result}</title><style>{STYLE}</style></head><body>
<header><h1>{name} {_badge(result)}</h1><dl>{listed}</dl><div class="meter">{meter}</div><p>{legend}</p></header>
{body}
<footer>Written by vsls {__version__} at {short_time(contents.now)}</footer></body></html>
"""


def _text(text: str) -> str:
    return escape(printable(text))


def _badge(state: str, text: str = "") -> str:
    return f'<span class="badge {state}">{text or state}</span>'


def _failures(contents: Contents) -> str:
    parts, failed = [], [job for job in contents.jobs.values() if job.state in FAILURES]
    plan, reasons, blocked = contents.report.plan, Reasons(contents.report.plan), defaultdict(list)
    for at, job in contents.jobs.items():
        if plan.states[at] == State.BLOCKED:
            blocked[plan.jobs[reasons.blocker_of(at)].name].append(job.name)
    for at, job in enumerate(with_logs(failed)):
        where = f" on {job.host}" * bool(job.host) + f" after {took(job.duration)}" * (job.duration is not None)
        head = f"<b>{_text(job.name)}</b> {_badge(job.state)} {_text(job.reason)}<small>{_text(where)}</small>"
        blocks = f"<p>It blocks {_text(some_of(blocked[job.name], 10))}.</p>" * bool(blocked[job.name])
        log = _log(contents.logs[job.name], f"runs/{contents.report.run.id}/{job.name}.log")
        parts.append(f"<details{' open' * (at < 3)}><summary>{head}</summary>{blocks}{log}</details>")
    if len(failed) > _MOST_LOGS:
        parts.append(f"<p>{len(failed) - _MOST_LOGS:,} more are listed under Jobs.</p>")
    return "".join(parts)


def _log(lines: Sequence[str] | None, path: str) -> str:
    if not lines:
        return f"<p>{_text(path)} {'is missing or can not be read' if lines is None else 'is empty'}.</p>"
    is_cut = len(lines) > LOG_LINES or any(len(line) >= LONGEST_LINE for line in lines)
    text = "\n".join(map(escape, lines[-LOG_LINES:]))
    part = (
        f"Only its last {min(len(lines), LOG_LINES)} lines, with long ones cut. The whole log is" if is_cut else "From"
    )
    return f"<pre>{text}</pre><p>{part} {_text(path)}</p>"


def _jobs(contents: Contents) -> str:
    jobs = contents.jobs.values()
    note = "<p>Those that are not done come first, then the slowest.</p>" * (len(jobs) > _OPEN_ROWS)
    rows = [_job_row(job, contents.past[job.name], contents.report.run) for job in with_rows(jobs)]
    head = "<tr><th>Job<th class=narrow>State<th class='narrow number'>Took<th class='narrow number'>Usually"
    head += "<th class=trend>Recent runs<th class='narrow number'>CPU<th class='narrow number'>Memory<th>Note"
    html = f"{note}<table>{head}{''.join(rows[:_OPEN_ROWS])}</table>"
    if rest := rows[_OPEN_ROWS:]:
        left_out = f"; `vsls status --json` has the last {len(jobs) - len(rows):,}" * (len(jobs) > len(rows))
        html += (
            f"<details><summary>{len(rest):,} more{left_out}</summary><table>{head}{''.join(rest)}</table></details>"
        )
    return html


def _job_row(job: JobReport, past: Sequence[tuple[str, JobReport | None]], run: Run) -> str:
    runs = [*past, (run.time, job)]
    longest = max((then.duration or 0 for _, then in runs if then), default=0) or 1
    trend = "".join(
        f'<i class="{then.state}" style="height:{max(then.duration / longest * 100, 8):.0f}%"'
        f' title="{_text(short_time(when))}: {took(then.duration)}"></i>'
        if then and then.duration is not None
        else "<u></u>"
        for when, then in runs
    )
    good = [then.duration for _, then in past if then and then.state == State.DONE and then.duration is not None]
    is_renamed = job.item is not None and job.name != f"{job.table}.{job.item}"
    item = f"<small> {_text(shorten(job.item or '', 200))}</small>" if is_renamed else ""
    places = [f"on {job.host}" * (job.host not in ("", run.host)), f"Slurm job {job.slurm}" * bool(job.slurm)]
    note = ", ".join(filter(None, [job.reason, *(place for place in places if place not in job.reason)]))
    return (
        f"<tr><td class=name>{_text(job.name)}{item}<td>{_badge(job.state)}<td class=number>{took(job.duration)}"
        f"<td class='number usual'>{took(median(good) if good else None)}"
        f"<td><span class=bars>{trend}</span><td class='number cpu'>{took(job.cpu)}"
        f"<td class=number>{size(job.memory)}<td class=note>{_text(note)}</tr>"
    )
