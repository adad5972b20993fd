"""Which window is due. Runs and digests share this one rule."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from vsls.text import parse_duration
from vsls.times.schedule import Schedule

# After a long downtime, times beyond this many are reported as one stretch.
MOST_LISTED = 100


class Passed(NamedTuple):
    """Windows that will not fire."""

    start: int
    end: int
    why: str  # "missed", or "skipped" by skip_after


class Turn(NamedTuple):
    fire: int | None  # the end of the window to run now
    passed: list[Passed]


def is_anchored(record: Mapping[str, Any], table: Mapping[str, Any]) -> bool:
    """Whether `record` was made for the schedule in this table of a job file."""
    return bool(record.get("of") == _signature(table))


def anchor(schedule: Schedule | None, table: Mapping[str, Any], now: int) -> dict[str, Any]:
    """The record of a new or changed schedule. All times up to `settled` count as dealt with."""
    settled = 0 if not schedule else schedule.last_by(now) - 1 if table.get("first") == "now" else now
    return {"of": _signature(table), "settled": settled}


def _signature(table: Mapping[str, Any]) -> list[str] | None:
    return [table.get("timezone", ""), *sorted(table["schedule"])] if table.get("schedule") else None


def window_of(schedule: Schedule, end: int) -> tuple[int, int]:
    return schedule.last_by(end - 1), end


def last_chance(schedule: Schedule, time: int, skip_after: str) -> float:
    if not skip_after:
        return float("inf")
    if skip_after.endswith("%"):
        return time + (schedule.next_after(time) - time) * float(skip_after[:-1]) / 100
    return time + parse_duration(skip_after)


def turn(
    schedule: Schedule, settled: int, now: int, skip_after: str = "", catch_up: bool = False, done: Collection[int] = ()
) -> Turn:
    """What to do about the times after `settled`, up to `now`. Those in `done` were run by hand."""
    latest = schedule.last_by(now)
    passed: list[Passed] = []
    time = settled
    if not catch_up:
        time = _recent_times_begin(schedule, settled, latest)
        if time > settled:
            passed.append(Passed(schedule.last_by(settled), time, "missed"))
    while time < latest:
        time = schedule.next_after(time)
        if time in done:
            continue
        if time < latest and not catch_up:
            passed.append(Passed(*window_of(schedule, time), "missed"))
        elif now <= last_chance(schedule, time, skip_after):
            return Turn(time, passed)
        elif catch_up and len(passed) >= MOST_LISTED:
            passed[-1] = passed[-1]._replace(end=time)
        else:
            passed.append(Passed(*window_of(schedule, time), "skipped"))
    return Turn(None, passed)


def _recent_times_begin(schedule: Schedule, settled: int, latest: int) -> int:
    time = latest
    for _ in range(MOST_LISTED):
        if time <= settled:
            break
        time = schedule.last_by(time - 1)
    return max(time, settled)
