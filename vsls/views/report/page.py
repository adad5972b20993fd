"""The page: summary, failures, graph, timeline and durations."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from html import escape

from vsls import __version__
from vsls.model import Entry, JobReport, verdict
from vsls.observe.past_jobs import past_outcome
from vsls.observe.reader import Observation
from vsls.state.logs import last_lines
from vsls.state.markers import now_text
from vsls.text import printable, shorten
from vsls.views.report import diagram, timeline
from vsls.views.report.style import STYLE
from vsls.views.status import BY_URGENCY, state_counts
from vsls.views.terminal import short_time, took

_MOST_LOGS, _LOG_LINES = 20, 40
_OPEN_ROWS, _MOST_ROWS = 30, 2000


def render(seen: Observation, earlier: Sequence[Entry]) -> str:
    """`earlier` are the runs to compare durations with, oldest first."""
    reports = {at: seen.report(at) for at, job in enumerate(seen.plan.jobs) if job.table}
    name, run = _text(os.path.basename(seen.chain.root)), seen.run
    result = verdict(seen.result, run.whole)
    facts = {
        "Run": run.id,
        "Began": f"{short_time(run.time)} {run.time[23:]}",
        "Took": took(seen.elapsed()),
        "Host": run.host,
        "Window": f"{short_time(run.window_start)} to {short_time(run.window_end)}" if run.on_schedule else "",
    }
    listed = "".join(
        f"<div><dt>{key}</dt><dd>{_text(value)}</dd></div>" for key, value in facts.items() if value.strip()
    )
    counts = state_counts(seen.plan)
    meter = "".join(f'<i class="{state}" style="flex:{count}"></i>' for state, count in counts.items())
    legend = " ".join(_badge(state, f"{count:,} {state}") for state, count in counts.items())
    sections = {
        "What failed": _failures(seen, [job for job in reports.values() if job.state in ("failed", "lost")]),
        "Graph": diagram.draw(seen.plan.jobs, reports),
        "Timeline": timeline.draw(seen, reports),
        "Jobs": _jobs(seen, reports, earlier),
    }
    body = "\n".join(f"<section><h2>{title}</h2>{html}</section>" for title, html in sections.items() if html)
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width,initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{name}: {result}</title><style>{STYLE}</style></head><body>
<header><h1>{name} {_badge(result)}</h1><dl>{listed}</dl><div class="meter">{meter}</div><p>{legend}</p></header>
{body}
<footer>Written by vsls {__version__} at {short_time(now_text())}</footer></body></html>
"""


def _text(text: str) -> str:
    return escape(printable(text))


def _badge(state: str, text: str = "") -> str:
    return f'<span class="badge {state}">{text or state}</span>'


def _failures(seen: Observation, failed: Sequence[JobReport]) -> str:
    parts = []
    for at, job in enumerate(failed[:_MOST_LOGS]):
        log = "\n".join(map(escape, last_lines(seen.folder.log(job.name), _LOG_LINES))) or "(no output)"
        where = f" on {job.host}" * bool(job.host) + f" after {took(job.duration)}" * (job.duration is not None)
        head = f"<b>{_text(job.name)}</b> {_badge(job.state)} {_text(job.reason)}<small>{_text(where)}</small>"
        parts.append(f"<details{' open' * (at < 3)}><summary>{head}</summary><pre>{log}</pre></details>")
    if len(failed) > _MOST_LOGS:
        parts.append(f"<p>{len(failed) - _MOST_LOGS:,} more are listed under Jobs.</p>")
    return "".join(parts)


def _jobs(seen: Observation, reports: Mapping[int, JobReport], earlier: Sequence[Entry]) -> str:
    jobs, note = list(reports.values()), ""
    if len(jobs) > _OPEN_ROWS:
        jobs.sort(key=lambda job: (BY_URGENCY.index(job.state) > 2, -(job.duration or 0)))
        note = "<p>Failed and running jobs come first, then the slowest.</p>"
    rows = [_job_row(seen, job, earlier) for job in jobs[:_MOST_ROWS]]
    head = '<tr><th>Job<th class="narrow">State<th class="narrow number">Took<th class="trend">Recent runs<th>Note'
    html = f"{note}<table>{head}{''.join(rows[:_OPEN_ROWS])}</table>"
    if rest := rows[_OPEN_ROWS:]:
        left_out = f", without the {len(jobs) - len(rows):,} fastest" * (len(jobs) > len(rows))
        html += (
            f"<details><summary>{len(rest):,} more{left_out}</summary><table>{head}{''.join(rest)}</table></details>"
        )
    return html


def _job_row(seen: Observation, job: JobReport, earlier: Sequence[Entry]) -> str:
    past = [(entry, past_outcome(seen.chain, entry.run, job.name)) for entry in earlier]
    bars = [(entry.time, then) for entry, then in past if then and then.duration is not None]
    bars += [(seen.run.time, job)] if job.duration is not None else []
    longest = max((then.duration or 0 for _, then in bars), default=0) or 1
    trend = "".join(
        f'<i class="{then.state}" style="height:{max((then.duration or 0) / longest * 100, 8):.0f}%"'
        f' title="{_text(short_time(time))}: {took(then.duration)}"></i>'
        for time, then in bars
    )
    spelled = job.item is not None and job.name != f"{job.table}.{job.item}"
    item = f"<small> {_text(shorten(job.item or '', 200))}</small>" if spelled else ""
    return (
        f'<tr><td>{_text(job.name)}{item}<td>{_badge(job.state)}<td class="number">{took(job.duration)}'
        f'<td><span class="bars">{trend}</span><td>{_text(job.reason)}'
    )
