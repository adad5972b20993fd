"""`status`."""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import click

from vsls.cli import options
from vsls.cli.printing import is_terminal, say, wants_colour, way_to
from vsls.config.sources import read_sources
from vsls.config.tables import schedule_in
from vsls.errors import VslsError
from vsls.notify.outbox import unsent
from vsls.observe.following import rounds
from vsls.observe.reader import RunReader
from vsls.plan.graph import select
from vsls.state import runs
from vsls.state.chain import Chain
from vsls.times.schedule import iso_time
from vsls.views import status
from vsls.views.history import runs_json


@options.command("status", "vsls status 'load.*' --watch")
@options.jobs()
@options.run_id
@click.option("--watch", is_flag=True, help="Keep it up to date until the run ends.")
@options.as_json
def status_command(jobs: Sequence[str], run_id: str | None, watch: bool, as_json: bool) -> None:
    """Each job's state, and why it isn't running. With a JOB, only those, and none folded."""
    chain, shown, on_screen = options.find_chain(), None, is_terminal() and watch and not as_json
    with chain.liveness(acts=False) as liveness:
        for _ in rounds(chain):
            state = runs.find(chain, run_id)
            reader = state and RunReader(chain, state, liveness)
            chosen = select(reader.plan.jobs, jobs) if reader and jobs else None
            lines = (_json if as_json else _text)(chain, reader, chosen)
            goes_on = watch and reader and reader.result == "running"
            states = reader and (reader.result, reader.plan.states)
            if on_screen and goes_on:
                _redraw(lines)
            elif on_screen or not shown or states != shown:
                goes_on = say(["\x1b[H\x1b[J" * bool(on_screen and shown) + lines[0], *lines[1:]]) and goes_on
            shown = states
            if not goes_on:
                return
            time.sleep(0.25)


def _json(chain: Chain, reader: RunReader | None, chosen: Sequence[int] | None) -> list[str]:
    value: dict[str, Any] = {"run": None, "state": "none", "jobs": {}}
    if reader:
        value = status.as_json(reader.report(), reader.jobs(chosen).values())
    hidden = reader and reader.last_night()
    more = {"last_whole": hidden and runs_json([hidden])[0], "next": _next_time(chain) or None, "unsent": unsent(chain)}
    return [json.dumps({**value, **more})]


def _text(chain: Chain, reader: RunReader | None, chosen: Sequence[int] | None) -> list[str]:
    holds, command, colour = runs.holds(chain, reader.state if reader else None), options.own_command(), wants_colour()
    outlook = status.outlook(_next_time(chain), holds, os.path.exists(chain.broken), unsent(chain))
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


def _next_time(chain: Chain) -> str:
    with suppress(VslsError, ValueError):
        if schedule := schedule_in(read_sources(chain)):
            return iso_time(schedule.next_after(int(time.time())), schedule.zone)
    return ""


def _redraw(lines: list[str]) -> None:
    height = os.get_terminal_size(1).lines or 24
    if len(lines) >= height:
        lines = [*lines[: height - 2], f"and {len(lines) - height + 2} more lines"]
    # Wrapping is off meanwhile, so that a long line can't scroll the screen.
    sys.stdout.write("\x1b[H\x1b[?7l" + "".join(f"{line}\x1b[K\n" for line in lines) + "\x1b[J\x1b[?7h")
    sys.stdout.flush()
