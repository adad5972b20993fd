"""`backfill`: one run for each window of a range that has had no good one."""

from __future__ import annotations

import time

from vsls.config.run_window import last_instant_of, parse_time, scheduled_window
from vsls.config.tables import Tables
from vsls.engine import launch
from vsls.engine.listener import Listener
from vsls.engine.master_lock import MasterLock
from vsls.engine.new_run import Options
from vsls.errors import UsageError
from vsls.host.signals import signals
from vsls.state import runs
from vsls.state.chain import Chain
from vsls.state.history import History
from vsls.text import epoch_of
from vsls.times.schedule import instant_of

MOST_BACKFILLED = 100_000


def windows_to_backfill(chain: Chain, tables: Tables, first: str, last: str) -> list[int]:
    tables.faults.raise_any()
    schedule = tables.schedule
    if not schedule:
        raise UsageError("backfill needs a schedule in [master]")
    moment, limit = instant_of(parse_time(first), schedule.zone) - 1, last_instant_of(last, schedule)
    if limit <= moment:
        raise UsageError(f"{last} is before {first}")
    good = _good_ends(chain)
    ends: list[int] = []
    while (moment := schedule.next_after(moment)) <= min(limit, time.time()):
        if len(ends) == MOST_BACKFILLED:
            raise UsageError(f"that is more than {MOST_BACKFILLED:,} runs, the limit")
        if moment not in good:
            ends.append(moment)
    return ends


def backfill(
    chain: Chain, tables: Tables, ends: list[int], parameters: dict[str, str], stop_on_failure: bool, listener: Listener
) -> list[str]:
    """A cancel always stops the later windows."""
    assert tables.schedule
    results: list[str] = []
    good, since = sorted(_good_ends(chain).items(), reverse=True), ""
    with MasterLock(chain, tables.settings.lost_after) as lock:
        for end in ends:
            while good and good[-1][0] < end:
                since = good.pop()[1]
            lock.take()
            window = scheduled_window(tables.schedule, end, since)
            results.append(launch.start_as_master(lock, tables, Options(parameters), listener, window))
            if results[-1] == "cancelled" or signals().stops or (stop_on_failure and results[-1] != "ok"):
                break
            since = window.end if results[-1] == "ok" else since
    return results


def _good_ends(chain: Chain) -> dict[float, str]:
    good = History(chain, runs.current(chain)).good_entries(time.time())
    return {epoch_of(entry.window_end) or 0: entry.window_end for entry in good}
