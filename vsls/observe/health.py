"""How a chain is doing, as a monitor asks it: beyond the run in status/, and whether or not anything ticks."""

from __future__ import annotations

import errno
import os
import time
from contextlib import suppress

from vsls.config import definitions
from vsls.config.sources import Sources, read_sources
from vsls.config.tables import Tables
from vsls.errors import DefinitionError
from vsls.notify.outbox import unsent
from vsls.observe.reader import RunReader
from vsls.plan.marks import MASTER
from vsls.sharedfs.records import Record
from vsls.state import runs
from vsls.state.chain import Chain
from vsls.state.history import History
from vsls.state.report import Health
from vsls.text import epoch_of
from vsls.times import windows
from vsls.times.schedule import Schedule, iso_time

_GRACE = 300  # seconds for a tick to come


def health_of(chain: Chain, reader: RunReader | None) -> Health:
    now, sources, report = time.time(), read_sources(chain), reader.report() if reader else None
    tables, faults = _tables_and_faults(chain, sources)
    history = History(chain, reader.state if reader else None, reader.result if reader else "")
    holds = sorted(runs.holds(chain, reader.state if reader else None))
    last_whole = history.newest(lambda entry: entry.whole and entry.result != "running")
    last_ok = history.newest(lambda entry: entry.is_good)
    ok_at = last_ok and (epoch_of(last_ok.time) or 0) + (last_ok.duration or 0)
    health = Health(report, last_whole, ok_at, holds, faults, unsent(chain), is_forbidden=_is_forbidden(sources))
    is_running = report and report.result == "running"
    if report and is_running and 0 < report.plan.definitions.settings.late < (report.elapsed or 0):
        health = health._replace(is_late=True)
    if tables and (schedule := tables.schedule):
        with suppress(ValueError):  # it has no further time
            health = health._replace(next=iso_time(schedule.next_after(int(now)), schedule.zone))
            has_just_ended = report and 0 <= now - (epoch_of(report.run.time) or 0) - (report.elapsed or 0) < _GRACE
            if (waiting := _waiting_time(chain, tables, schedule, history, now)) and is_running:
                health = health._replace(is_late=True)
            elif waiting and MASTER not in holds and not has_just_ended:
                health = health._replace(overdue=waiting)
    return health


def _tables_and_faults(chain: Chain, sources: Sources) -> tuple[Tables | None, list[str]]:
    tables = None
    try:
        definitions.outline(tables := Tables(sources), chain.root)
    except DefinitionError as error:
        return tables, str(error).split("\n")
    # Some faults show only when a run is prepared, with the variables of whoever ticks.
    return tables, ["the last tick could start no run; `vsls check` says why"] * os.path.exists(chain.broken)


def _is_forbidden(sources: Sources) -> bool:
    return any(problem.endswith(os.strerror(errno.EACCES)) for problem in sources.unreadable)


def _waiting_time(chain: Chain, tables: Tables, schedule: Schedule, history: History, now: float) -> str:
    """The latest scheduled time that a tick should have dealt with by now, if none has."""
    latest, (fired, by_hand) = schedule.last_by(int(now - _GRACE)), history.fired(now)
    if latest <= max([fired, *(end for end in by_hand if end <= now)]):
        return ""
    record = Record(chain.files, chain.schedule).read()[1]
    if windows.is_anchored(record, tables.master):
        known_since = record["settled"] if record["settled"] <= now else record.get("meanwhile", now)
    else:  # no tick has seen this schedule
        files = (file for file, data in tables.sources.files.items() if b"schedule" in data.lower())
        known_since = max((os.stat(f"{chain.root}/{file}").st_mtime for file in files), default=now)
    return iso_time(latest, schedule.zone) if latest > known_since else ""
