"""A run at a glance: what is wrong first, and large groups in one line."""

from __future__ import annotations

import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from vsls.model import Entry, JobReport, Unsent, verdict
from vsls.plan.marks import END, HOLD, MASTER, marker_name
from vsls.plan.plan import Plan
from vsls.plan.reasons import public_state
from vsls.plan.rule import State
from vsls.state.report import RunReport
from vsls.text import printable, some_of
from vsls.views.terminal import columns, painted, short_time, size, took

BY_URGENCY = ("failed", "lost", "running", "queued", "held", "waiting", "blocked", "skipped", "done")
_FAN_OUT = 8  # more items than this fold
_MOST_ROWS, _SAMPLE = 25, 5  # for each state
_URGENT = ("failed", "lost", "running")


class Row(NamedTuple):
    """A job, or with a `label` several. `jobs` are those whose reports it takes to show the row."""

    state: str
    jobs: Sequence[int]
    label: str = ""


def state_counts(plan: Plan) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for state, count in Counter(plan.states).items():
        counts[public_state(state)] += count
    return {state: counts[state] for state in BY_URGENCY if counts[state]}


def tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in counts.items())


def headline(report: RunReport, colour: bool) -> list[str]:
    run, elapsed = report.run, took(report.elapsed)
    line = f"run {run.id}: {painted(verdict(report.result, run.whole), colour)}"
    if report.result == "running":
        line += f" for {elapsed}" * bool(elapsed) + f" on {report.host}"
        line += ", cancelling" if report.plan.cancelled else ", held" if report.plan.marks.get(MASTER, 0) & HOLD else ""
    elif elapsed:
        line += f" after {elapsed}"
    lines = [f"{line} ({tally(state_counts(report.plan)) or 'no jobs'})"]
    if not run.whole:
        left_out = some_of([job.name for job in report.plan.jobs if job.table and job.name in report.plan.left_out])
        lines.append(
            "a partial run: it began with --only or --skip" + f", which leaves out {left_out}" * bool(left_out)
        )
    if run.on_schedule:
        lines.append(f"window {short_time(run.window_start)} to {short_time(run.window_end)}")
    return lines


def rows_of(plan: Plan, chosen: Sequence[int] | None) -> list[Row]:
    """Jobs that were chosen by name are never folded."""
    by_state: dict[str, list[int]] = defaultdict(list)
    for at in plan.graph.order() if chosen is None else chosen:
        by_state[plan.states[at]].append(at)
    sizes = Counter(job.table for job in plan.jobs)
    rows: list[Row] = []
    for public in BY_URGENCY:
        # Ready jobs come before those that wait for them.
        states = sorted((state for state in by_state if public_state(state) == public), key=State.WAITING.__eq__)
        jobs = [at for state in states for at in by_state[state]]
        rows += _folded(plan, public, jobs, sizes) if chosen is None else [Row(public, [at]) for at in jobs]
    return rows


def table(rows: Sequence[Row], jobs: Mapping[int, JobReport], colour: bool) -> list[str]:
    def cells(row: Row) -> tuple[str, ...]:
        if not row.label:
            job = jobs[row.jobs[0]]
            cpu = "" if job.cpu is None else f"cpu {took(job.cpu)}"
            return row.state, job.name, took(job.duration), cpu, size(job.memory), job.reason
        reasons = list(dict.fromkeys(jobs[at].reason for at in row.jobs)) or ["`vsls status '*'` lists them"]
        return row.state, row.label, "", "", "", reasons[0] + ", ..." * (len(reasons) > 1)

    return columns(list(map(cells, rows)), colour, state_at=0)


def _folded(plan: Plan, state: str, jobs: Sequence[int], sizes: Mapping[str, int]) -> list[Row]:
    by_table: dict[str, list[int]] = defaultdict(list)
    for at in jobs:
        by_table[plan.jobs[at].table].append(at)
    rows: list[Row] = []
    unlisted = len(jobs)
    most = _MOST_ROWS if state in _URGENT or len(by_table) <= _MOST_ROWS else _SAMPLE
    for name, items in by_table.items():
        if len(rows) >= most and unlisted > 1:
            return [*rows, Row(state, (), f"and {unlisted:,} more")]
        listed = len(items) if sizes[name] <= _FAN_OUT else _SAMPLE if state in _URGENT else 0
        listed += len(items) == listed + 1
        rows += [Row(state, [at]) for at in items[:listed]]
        if rest := items[listed:]:
            rows.append(Row(state, rest[:3], f"{name}.* ({len(rest):,}{' more' * bool(listed)} of {sizes[name]:,})"))
        unlisted -= len(items)
    return rows


def advice(report: RunReport, command: str, status: str) -> list[str]:
    """What to type next. `command` is how this user calls vsls for this chain, and `status` their way there."""
    if not report.is_current:
        return [f"To go on with it: {command} resume --run {report.run.id}"] * (report.result != "ok")
    lines = []
    failed, lost = report.plan.named(State.FAILED), report.plan.named(State.LOST)
    if lost:
        lines.append(f"{some_of(lost)}: the outcome is unknown. To run it again: {command} rerun {lost[0]}")
        end = printable(shlex.quote(f"{status}/{marker_name(lost[0], END)}"))
        lines.append(f"If it did its work: touch {end}; {command} resume")
    if report.result == "running":
        lines += [f"Once it is fixed: {command} rerun {failed[0]}"] if failed else []
    elif failed or (report.result != "ok" and not lost):
        lines.append(f"{'Once it is fixed' if failed else 'To go on'}: {command} resume")
    return lines


def release_advice(holds: Collection[str], command: str) -> list[str]:
    jobs = sorted(set(holds) - {MASTER})
    lines = [f"The whole chain is held. To go on: {command} release"] * (MASTER in holds)
    return lines + [f"Held: {some_of(jobs, 10)}. To go on: {command} release {shlex.quote(job)}" for job in jobs[:1]]


def last_night(entry: Entry | None, command: str, colour: bool) -> list[str]:
    """A whole run that went wrong stays in sight behind a partial one, or one for an earlier window."""
    if not entry or entry.result == "ok":
        return []
    failed = f" ({printable(some_of(entry.failed))})" if entry.failed else ""
    return [
        f"the last whole run, {entry.run} for {entry.date}: {painted(entry.result, colour)}{failed}",
        f"To see it: {command} status --run {entry.run}",
    ]


def held_names(holds: Collection[str]) -> str:
    return printable(some_of(["the whole chain" if name == MASTER else name for name in sorted(holds)], 10))


def outlook(next_time: str, holds: Collection[str], unsent: Sequence[Unsent]) -> list[str]:
    lines = [f"next run: {next_time}"] if next_time else []
    if holds:
        lines.append(f"held until `vsls release`: {held_names(holds)}")
    lines += [f"{one.state}, for notify.{one.notifier}: {one.subject} ({one.reason})" for one in unsent]
    return list(map(printable, lines))


def as_json(report: RunReport, jobs: Iterable[JobReport]) -> dict[str, Any]:
    run = report.run
    return {
        "run": run.id,
        "state": report.result,
        "whole": run.whole,
        "host": report.host,
        "began": run.time,
        "duration": report.elapsed,
        "date": run.date,
        "window_start": run.window_start,
        "window_end": run.window_end,
        "jobs": {
            job.name: {
                "state": job.state,
                "reason": job.reason,
                "item": job.item,
                "host": job.host or None,
                "duration": job.duration,
                "cpu": job.cpu,
                "memory": job.memory,
                "exit": job.exit,
                "slurm": job.slurm or None,
            }
            for job in jobs
        },
    }
