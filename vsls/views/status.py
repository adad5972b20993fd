"""A run at a glance: what is wrong first, and large groups in one line."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from vsls.model import Entry, verdict
from vsls.observe.reader import Observation
from vsls.plan.plan import Plan, State
from vsls.plan.reasons import public_state
from vsls.text import printable, some_of
from vsls.views.terminal import columns, painted, short_time, took

BY_URGENCY = ("failed", "lost", "running", "queued", "held", "waiting", "blocked", "skipped", "done")
_FAN_OUT = 8  # more items than this fold
_MOST_ROWS, _SAMPLE = 25, 5  # for each state
_URGENT = ("failed", "lost", "running")
_Row = tuple[str, str, str, str]


def state_counts(plan: Plan) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for state, count in Counter(plan.states).items():
        counts[public_state(state)] += count
    return {state: counts[state] for state in BY_URGENCY if counts[state]}


def tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in counts.items())


def headline(seen: Observation, colour: bool) -> list[str]:
    run, elapsed = seen.run, took(seen.elapsed())
    line = f"run {run.id}: {painted(verdict(seen.result, run.whole), colour)}"
    if seen.result == "running":
        line += f" for {elapsed}" * bool(elapsed) + f" on {seen.master.get('host', run.host)}"
        line += ", cancelling" if seen.plan.cancelled else ", held" if "master_hold" in seen.state.markers else ""
    elif elapsed:
        line += f" after {elapsed}"
    lines = [f"{line} ({tally(state_counts(seen.plan)) or 'no jobs'})"]
    if not run.whole:
        left_out = some_of(seen.plan.definitions.left_out)
        lines.append(
            "a partial run: it began with --only or --skip" + f", which leaves out {left_out}" * bool(left_out)
        )
    if run.on_schedule:
        lines.append(f"window {short_time(run.window_start)} to {short_time(run.window_end)}")
    return lines


def table(seen: Observation, chosen: Sequence[int] | None, colour: bool) -> list[str]:
    """Jobs that were chosen by name are never folded."""
    plan = seen.plan
    by_state: dict[str, list[int]] = defaultdict(list)
    for at in range(len(plan.jobs)) if chosen is None else chosen:
        by_state[plan.states[at]].append(at)
    sizes = Counter(job.table for job in plan.jobs)
    rows: list[_Row] = []
    for public in BY_URGENCY:
        # Ready jobs come before those that wait for them.
        states = sorted((state for state in by_state if public_state(state) == public), key=State.WAITING.__eq__)
        jobs = [at for state in states for at in by_state[state]]
        rows += _folded(seen, public, jobs, sizes) if chosen is None else [_row(seen, at) for at in jobs]
    return columns(rows, colour, state_at=0)


def _row(seen: Observation, at: int) -> _Row:
    report = seen.report(at)
    return report.state, report.name, took(report.duration), report.reason


def _folded(seen: Observation, state: str, jobs: Sequence[int], sizes: Mapping[str, int]) -> list[_Row]:
    by_table: dict[str, list[int]] = defaultdict(list)
    for at in jobs:
        by_table[seen.plan.jobs[at].table].append(at)
    rows: list[_Row] = []
    unlisted = len(jobs)
    most = _MOST_ROWS if state in _URGENT or len(by_table) <= _MOST_ROWS else _SAMPLE
    for name, items in by_table.items():
        if len(rows) >= most and unlisted > 1:
            return [*rows, (state, f"and {unlisted:,} more", "", "`vsls status '*'` lists them")]
        listed = len(items) if sizes[name] <= _FAN_OUT else _SAMPLE if state in _URGENT else 0
        listed += len(items) == listed + 1
        rows += [_row(seen, at) for at in items[:listed]]
        if rest := items[listed:]:
            reasons = list(dict.fromkeys(seen.report(at).reason for at in rest[:3]))
            reason = reasons[0] + (", ..." if len(reasons) > 1 else "")
            rows.append((state, f"{name}.* ({len(rest):,}{' more' * bool(listed)} of {sizes[name]:,})", "", reason))
        unlisted -= len(items)
    return rows


def advice(seen: Observation, command: str) -> list[str]:
    """What to type next. `command` is how this user calls vsls for this chain."""
    if seen.state.folder != seen.chain.status:
        return []
    lines = []
    failed, lost = seen.plan.named(State.FAILED), seen.plan.named(State.LOST)
    if lost:
        lines.append(f"{some_of(lost)}: the outcome is unknown. To run it again: {command} rerun {lost[0]}")
        lines.append(f"If it did its work: touch {_path(seen, f'{lost[0]}_end')}; {command} resume")
    if seen.result == "running":
        lines += [f"Once it is fixed: {command} rerun {failed[0]}"] if failed else []
    elif failed or (seen.result != "ok" and not lost):
        lines.append(f"{'Once it is fixed' if failed else 'To go on'}: {command} resume")
    return lines


def _path(seen: Observation, marker: str) -> str:
    from shlex import quote

    return printable(quote(os.path.relpath(f"{seen.chain.status}/{marker}")))


def last_night(entry: Entry | None, command: str, colour: bool) -> list[str]:
    """A whole run that went wrong stays in sight behind a partial one, or one for an earlier window."""
    if not entry or entry.result == "ok":
        return []
    failed = f" ({printable(some_of(entry.failed))})" if entry.failed else ""
    return [
        f"the last whole run, {entry.run} for {entry.date}: {painted(entry.result, colour)}{failed}",
        f"To see it: {command} status --run {entry.run}",
    ]


def outlook(next_time: str, holds: Collection[str], broken: bool, unsent: Sequence[Mapping[str, str]]) -> list[str]:
    lines = [f"next run: {next_time}"] if next_time else []
    if holds:
        names = sorted("the whole chain" if name == "master" else name for name in holds)
        lines.append(f"held until `vsls release`: {some_of(names, 10)}")
    if broken:
        lines.append("the last tick could start no run; `vsls check` says why")
    lines += ["{state}, for notify.{notifier}: {subject} ({reason})".format(**message) for message in unsent]
    return list(map(printable, lines))


def as_json(seen: Observation, chosen: Sequence[int] | None) -> dict[str, Any]:
    run, jobs = seen.run, seen.plan.jobs
    reports = map(seen.report, (at for at, job in enumerate(jobs) if job.table) if chosen is None else chosen)
    return {
        "run": run.id,
        "state": seen.result,
        "whole": run.whole,
        "host": seen.master.get("host", run.host),
        "began": run.time,
        "duration": seen.elapsed(),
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
                "exit": job.exit,
            }
            for job in reports
        },
    }
