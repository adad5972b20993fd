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
from vsls.state.report import Health, RunReport
from vsls.text import epoch_of
from vsls.times import windows
from vsls.times.schedule import Schedule, iso_time

_GRACE = 300  # seconds for a tick to come


def health_of(chain: Chain, reader: RunReader | None) -> Health:
    now, sources = time.time(), read_sources(chain)
    state, report = (reader.state, reader.report()) if reader else (None, None)
    tables, faults = _tables_and_faults(chain, sources)
    history = History(chain, state, report.result if report else "")
    is_running = report is not None and report.result == "running"
    ended = History(chain, None) if is_running else history  # a run that is resumed keeps its result meanwhile
    last_ok = ended.newest(lambda entry: entry.is_good)
    health = Health(
        report,
        last_whole=ended.newest(lambda entry: entry.whole),
        last_ok=last_ok and (epoch_of(last_ok.time) or 0) + (last_ok.duration or 0),
        passed=history.last_passed(),
        held=sorted(runs.holds(chain, state)),
        faults=faults,
        unsent=unsent(chain),
        is_forbidden=_is_forbidden(sources),
        is_late=bool(report and is_running and 0 < report.plan.definitions.settings.late < (report.elapsed or 0)),
    )
    if tables and (schedule := tables.schedule):
        with suppress(ValueError):  # it has no further time
            health = health._replace(next=iso_time(schedule.next_after(int(now)), schedule.zone))
            if (waiting := _waiting_time(chain, tables, schedule, history, now)) and is_running:
                health = health._replace(is_late=True)
            elif waiting and MASTER not in health.held and not _was_in_the_way(report, waiting, now):
                health = health._replace(overdue=iso_time(waiting, schedule.zone))
    return health


def _was_in_the_way(report: RunReport | None, waiting: int, now: float) -> bool:
    """Whether the last run kept that time waiting, and has only just ended."""
    began = epoch_of(report.run.time) if report else None
    return bool(report and began and began < waiting + _GRACE and now < began + (report.elapsed or 0) + _GRACE)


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


def _waiting_time(chain: Chain, tables: Tables, schedule: Schedule, history: History, now: float) -> int:
    """The latest scheduled time that a tick should have dealt with by now, if none has; else 0."""
    latest, (fired, by_hand) = schedule.last_by(int(now - _GRACE)), history.fired(now)
    if latest <= max([fired, *(end for end in by_hand if end <= now)]):
        return 0
    record = Record(chain.files, chain.schedule).read()[1]
    if windows.is_anchored(record, tables.master):
        known_since = record["settled"] if record["settled"] <= now else record.get("meanwhile", now)
    else:  # no tick has seen this schedule
        files = (file for file, data in tables.sources.files.items() if b"schedule" in data.lower())
        known_since = max((os.stat(f"{chain.root}/{file}").st_mtime for file in files), default=now)
    return latest if latest > known_since else 0
