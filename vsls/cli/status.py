"""`status`."""

from __future__ import annotations

import json
import os
import sys
import time
from argparse import Namespace
from contextlib import suppress
from typing import Any

from vsls.cli.context import own_command, say
from vsls.config.sources import read_sources
from vsls.errors import OK, VslsError
from vsls.model import Entry
from vsls.notify.outbox import unsent
from vsls.observe.reader import Observation
from vsls.scheduler import idle
from vsls.sharedfs.liveness import Liveness
from vsls.state import runs
from vsls.state.chain import Chain
from vsls.views import status
from vsls.views.terminal import is_terminal, wants_colour


def do_status(arguments: Namespace) -> int:
    chain, shown = Chain.find(arguments.C), None
    with Liveness(chain, acts=False) as liveness:
        if not arguments.watch:
            say(_look(chain, arguments, liveness, wants_colour())[0])
            return OK
        from vsls.observe.following import rounds

        on_screen = is_terminal() and not arguments.json
        for _ in rounds(chain):
            lines, states, running = _look(chain, arguments, liveness, wants_colour())
            if on_screen and running:
                _redraw(lines)
            elif on_screen or states != shown:
                running &= say(["\x1b[H\x1b[J" * (on_screen and shown is not None) + lines[0], *lines[1:]])
            shown = states
            if not running:
                break
            time.sleep(0.25)
    return OK


def _look(chain: Chain, arguments: Namespace, liveness: Liveness, colour: bool) -> tuple[list[str], object, bool]:
    """The lines, what has to change before they are worth printing again, and whether the run is going."""
    state = runs.find(chain, arguments.run)
    seen = state and Observation(chain, state, liveness)
    chosen = None
    if seen and arguments.jobs:
        from vsls.plan.graph import select

        chosen = select(seen.plan.jobs, arguments.jobs)
    next_time, messages = _next_time(chain), unsent(chain)
    outlook = status.outlook(next_time, runs.holds(chain, state), os.path.exists(chain.broken), messages)
    hidden = _last_night(seen) if seen else None
    if arguments.json:
        from vsls.views.history import runs_json

        value: dict[str, Any] = status.as_json(seen, chosen) if seen else {"run": None, "state": "none", "jobs": {}}
        lines = [
            json.dumps(
                {
                    **value,
                    "last_whole": hidden and runs_json([hidden])[0],
                    "next": next_time or None,
                    "unsent": messages,
                }
            )
        ]
    elif seen:
        command = own_command(arguments)
        ending = status.advice(seen, command) + status.last_night(hidden, command, colour) + outlook
        lines = [*status.headline(seen, colour), *status.table(seen, chosen, colour), *ending]
    else:
        lines = [f"no run yet; `{own_command(arguments)} start` begins one", *outlook]
    return lines, seen and (seen.result, seen.plan.states), bool(seen and seen.result == "running")


def _last_night(seen: Observation) -> Entry | None:
    run = seen.run
    is_for_now = run.cause == "schedule" or (not run.on_schedule and run.window_end[:16] == run.time[:16])
    if seen.state.folder != seen.chain.status or (run.whole and is_for_now):
        return None
    from vsls.state.history import History

    with suppress(OSError):
        return History(seen.chain, seen.state, seen.result).last_night()
    return None


def _next_time(chain: Chain) -> str:
    sources = read_sources(chain)
    if not any(b"schedule" in data.lower() for data in sources.files.values()):
        return ""
    if known := idle.recall(chain, sources):
        return known.next_time
    from vsls.config.tables import schedule_in
    from vsls.times.schedule import iso_time

    with suppress(VslsError, ValueError):
        if schedule := schedule_in(sources):
            return iso_time(schedule.next_after(int(time.time())), schedule.zone)
    return ""


def _redraw(lines: list[str]) -> None:
    height = os.get_terminal_size(1).lines or 24
    if len(lines) >= height:
        lines = [*lines[: height - 2], f"and {len(lines) - height + 2} more lines"]
    # Wrapping is off meanwhile, so that a long line can't scroll the screen.
    sys.stdout.write("\x1b[H\x1b[?7l" + "".join(f"{line}\x1b[K\n" for line in lines) + "\x1b[J\x1b[?7h")
    sys.stdout.flush()
