"""The page: summary, failures, graph, timeline and durations."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from html import escape
from typing import NamedTuple

from vsls import __version__
from vsls.model import JobReport, verdict
from vsls.plan.rule import FAILURES
from vsls.state.report import RunReport
from vsls.text import printable, shorten
from vsls.views.report import diagram, timeline
from vsls.views.report.style import STYLE
from vsls.views.status import BY_URGENCY, state_counts
from vsls.views.terminal import short_time, took

_MOST_LOGS, LOG_LINES = 20, 40
_OPEN_ROWS, _MOST_ROWS = 30, 2000


class Contents(NamedTuple):
    name: str  # of the chain
    report: RunReport
    jobs: Mapping[int, JobReport]
    began: Mapping[int, float]  # of those that have a duration
    logs: Mapping[str, Sequence[str]]  # the last lines of those that `with_logs` names
    past: Mapping[str, Sequence[tuple[str, JobReport]]]  # of those that `with_rows` names: by time, oldest first
    now: str


def with_logs(jobs: Iterable[JobReport]) -> list[JobReport]:
    return [job for job in jobs if job.state in FAILURES][:_MOST_LOGS]


def with_rows(jobs: Collection[JobReport]) -> list[JobReport]:
    if len(jobs) <= _OPEN_ROWS:
        return list(jobs)
    return sorted(jobs, key=lambda job: (BY_URGENCY.index(job.state) > 2, -(job.duration or 0)))[:_MOST_ROWS]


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
        "What failed": _failures(contents),
        "Graph": diagram.draw(report.plan.graph, contents.jobs),
        "Timeline": timeline.draw(report.plan.graph, contents.jobs, contents.began),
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
    for at, job in enumerate(with_logs(failed)):
        log = "\n".join(map(escape, contents.logs[job.name])) or "(no output)"
        where = f" on {job.host}" * bool(job.host) + f" after {took(job.duration)}" * (job.duration is not None)
        head = f"<b>{_text(job.name)}</b> {_badge(job.state)} {_text(job.reason)}<small>{_text(where)}</small>"
        parts.append(f"<details{' open' * (at < 3)}><summary>{head}</summary><pre>{log}</pre></details>")
    if len(failed) > _MOST_LOGS:
        parts.append(f"<p>{len(failed) - _MOST_LOGS:,} more are listed under Jobs.</p>")
    return "".join(parts)


def _jobs(contents: Contents) -> str:
    jobs = contents.jobs.values()
    note = "<p>Failed and running jobs come first, then the slowest.</p>" * (len(jobs) > _OPEN_ROWS)
    rows = [_job_row(job, [*contents.past[job.name], (contents.report.run.time, job)]) for job in with_rows(jobs)]
    head = '<tr><th>Job<th class="narrow">State<th class="narrow number">Took<th class="trend">Recent runs<th>Note'
    html = f"{note}<table>{head}{''.join(rows[:_OPEN_ROWS])}</table>"
    if rest := rows[_OPEN_ROWS:]:
        left_out = f", without the {len(jobs) - len(rows):,} fastest" * (len(jobs) > len(rows))
        html += (
            f"<details><summary>{len(rest):,} more{left_out}</summary><table>{head}{''.join(rest)}</table></details>"
        )
    return html


def _job_row(job: JobReport, runs: Sequence[tuple[str, JobReport]]) -> str:
    bars = [(time, then) for time, then in runs if then.duration is not None]
    longest = max((then.duration or 0 for _, then in bars), default=0) or 1
    trend = "".join(
        f'<i class="{then.state}" style="height:{max((then.duration or 0) / longest * 100, 8):.0f}%"'
        f' title="{_text(short_time(time))}: {took(then.duration)}"></i>'
        for time, then in bars
    )
    is_renamed = job.item is not None and job.name != f"{job.table}.{job.item}"
    item = f"<small> {_text(shorten(job.item or '', 200))}</small>" if is_renamed else ""
    return (
        f'<tr><td>{_text(job.name)}{item}<td>{_badge(job.state)}<td class="number">{took(job.duration)}'
        f'<td><span class="bars">{trend}</span><td>{_text(job.reason)}'
    )
