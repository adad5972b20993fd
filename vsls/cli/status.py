"""`status`."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any

import click

from vsls.cli import options
from vsls.cli.printing import is_terminal, redraw, say, wants_colour, way_to
from vsls.config.sources import read_sources
from vsls.config.tables import schedule_in
from vsls.errors import OK, UsageError, VslsError
from vsls.notify.outbox import unsent
from vsls.observe.following import rounds
from vsls.observe.reader import RunReader
from vsls.plan.graph import select
from vsls.state import runs
from vsls.state.chain import Chain
from vsls.text import epoch_of
from vsls.times.schedule import iso_time
from vsls.views import status


@options.command("status", "vsls status 'load.*' --watch")
@options.jobs()
@options.run_id
@click.option("--watch", is_flag=True, help="Keep it up to date until the run ends.")
@options.as_json
@click.option("--check", is_flag=True, help="For a monitor: one line, and exit 0, 1 (warning), 2 (critical) or 3.")
@click.option("--prometheus", is_flag=True, help="Print metrics.")
def status_command(
    jobs: Sequence[str], run_id: str | None, watch: bool, as_json: bool, check: bool, prometheus: bool
) -> int:
    """Each job's state, and why it isn't running; with a JOB, only those. In a folder of chains, a line for each."""
    if (check or prometheus) and (jobs or run_id or watch or as_json or check == prometheus):
        raise UsageError(f"--{'check' if check else 'prometheus'} is for the whole chain, and takes no other option")
    if check or prometheus:
        return int(_monitoring().check() if check else _monitoring().prometheus() or OK)
    place = options.find_chain() if jobs or run_id else options.find_chain_or_folder()
    if isinstance(place, Chain):
        _show(place, jobs, run_id, watch, as_json)
    else:
        _monitoring().folder_status(place, watch, as_json)
    return OK


def _show(chain: Chain, jobs: Sequence[str], run_id: str | None, watch: bool, as_json: bool) -> None:
    shown, on_screen = None, is_terminal() and watch and not as_json
    with chain.liveness(acts=False) as liveness:
        for _ in rounds(chain):
            state = runs.find(chain, run_id)
            reader = state and RunReader(chain, state, liveness)
            chosen = select(reader.plan.jobs, jobs) if reader and jobs else None
            lines = [_monitoring().chain_json(chain, reader, chosen)] if as_json else _text(chain, reader, chosen)
            goes_on = watch and reader and reader.result == "running"
            states = reader and (reader.result, reader.plan.states)
            if on_screen and goes_on:
                redraw(lines)
            elif on_screen or not shown or states != shown:
                goes_on = say(["\x1b[H\x1b[J" * bool(on_screen and shown) + lines[0], *lines[1:]]) and goes_on
            shown = states
            if not goes_on:
                return
            time.sleep(0.25)


def _monitoring() -> Any:
    return import_module("vsls.cli.monitoring")


def _text(chain: Chain, reader: RunReader | None, chosen: Sequence[int] | None) -> list[str]:
    holds, command, colour = runs.holds(chain, reader.state if reader else None), options.own_command(), wants_colour()
    next_time, has_passed = _schedule_news(chain, reader)
    outlook = status.outlook(next_time, holds, unsent(chain))
    if has_passed or os.path.exists(chain.broken):
        outlook += _monitoring().troubles(chain, reader)
    if not reader:
        return [f"no run yet; `{command} start` begins one", *outlook]
    report, rows = reader.report(), status.rows_of(reader.plan, chosen)
    return [
        *status.headline(report, colour),
        *status.table(rows, reader.jobs(at for row in rows for at in row.jobs), colour),
        *status.advice(report, command, way_to(chain.status)),
        *status.last_night(reader.last_night(), command, colour),
        *outlook,
    ]


def _schedule_news(chain: Chain, reader: RunReader | None) -> tuple[str, bool]:
    """The next time, and whether one has passed since this run's."""
    with suppress(VslsError, ValueError):
        if schedule := schedule_in(read_sources(chain)):
            now, end = int(time.time()), epoch_of(reader.run.window_end if reader else "") or 0
            return iso_time(schedule.next_after(now), schedule.zone), schedule.last_by(now) > end
    return "", False
