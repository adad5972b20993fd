"""The runs that a date means."""

from __future__ import annotations

import time
from collections.abc import Callable

from vsls.config.run_window import parse_time, window_for
from vsls.config.sources import read_sources
from vsls.config.tables import Tables
from vsls.errors import UsageError
from vsls.model import Entry
from vsls.state import runs
from vsls.state.chain import Chain
from vsls.state.history import History, began_in_time
from vsls.text import epoch_of, printable
from vsls.times.schedule import iso_time


def run_id_for(chain: Chain, date: str) -> str:
    """The newest whole run for that date, or else the newest partial one."""
    entries = [
        entry for entry in filter(has_date(chain, date), History(chain, runs.current(chain)).entries()) if entry.run
    ]
    if not entries:
        raise UsageError(f"there was no run for {printable(date)}; `vsls start --date {printable(date)}` begins one")
    return max(entries, key=lambda entry: (entry.whole, entry.run)).run


def has_date(chain: Chain, date: str) -> Callable[[Entry], bool]:
    """Which runs `--date` means: those that `start --date` would make."""
    day, exact = parse_time(date).date().isoformat(), None
    try:
        tables = Tables(read_sources(chain))
    except UsageError:
        return lambda entry: entry.date == day
    if tables.schedule or ":" in date:
        end = window_for(tables, History(chain, None), date).end
        day, instant, schedule = end[:10], int(epoch_of(end) or 0), tables.schedule
        neighbours = (schedule.last_by(instant - 1), schedule.next_after(instant)) if schedule else ()
        if not schedule or any(iso_time(other, schedule.zone)[:10] == day for other in neighbours):
            exact = instant
        # A long downtime is one entry for many windows.
        return lambda entry: (
            (entry.date == day if exact is None else epoch_of(entry.window_end) == exact)
            # The schedule runs a window again that was run ahead of its time.
            and (not schedule or time.time() < instant or began_in_time(entry.time, entry.window_end))
            if entry.run
            else (epoch_of(entry.window_start) or 0) < instant <= min(epoch_of(entry.window_end) or 0, time.time())
        )
    return lambda entry: entry.date == day
