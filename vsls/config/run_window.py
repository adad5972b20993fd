"""The window that a new run is told."""

from __future__ import annotations

import time
from datetime import datetime, timedelta
from typing import NamedTuple

from vsls.config.tables import Tables
from vsls.errors import UsageError
from vsls.host.zones import load_zone
from vsls.state.history import History
from vsls.text import quoted
from vsls.times.schedule import Schedule, instant_of, iso_time
from vsls.times.windows import window_of


class Window(NamedTuple):
    start: str
    end: str
    since: str


def parse_time(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text.strip().upper().replace("Z", "+00:00"))
    except ValueError:
        raise UsageError(f"expected a date such as 2030-01-31, or 2030-01-31T06:00, not {quoted(text)}") from None
    if not 1971 < moment.year < 9000:
        raise UsageError(f"{quoted(text)} is not between the years 1972 and 8999")
    return moment


def last_instant_of(text: str, schedule: Schedule) -> int:
    """Of a time, itself; of a date, its last second."""
    if ":" in text:
        return instant_of(parse_time(text), schedule.zone)
    return instant_of(parse_time(text) + timedelta(days=1), schedule.zone) - 1


def scheduled_window(schedule: Schedule, end: int, since: str) -> Window:
    start_text, end_text = (iso_time(instant, schedule.zone) for instant in window_of(schedule, end))
    return Window(start_text, end_text, since)


def window_for(tables: Tables, history: History, date: str) -> Window:
    """The latest window that has closed, by now or by the end of `date`."""
    now, schedule = int(time.time()), tables.schedule
    if not schedule:
        zone = load_zone(tables.master.get("timezone", ""))
        end = instant_of(parse_time(date), zone) if date else now
        since = history.since(end, now, inclusive=not date)
        return Window(since, iso_time(end, zone), since)
    end = schedule.last_by(last_instant_of(date, schedule) if date else now)
    if (
        end > now
        and ":" not in date
        and iso_time(schedule.last_by(now), schedule.zone)[:10] == iso_time(end, schedule.zone)[:10]
    ):
        end = schedule.last_by(now)  # today, of which some windows have closed
    return scheduled_window(schedule, end, history.since(end, now))
