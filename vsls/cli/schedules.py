"""The commands of schedules. An idle `tick` imports nothing more than is at the top."""

from __future__ import annotations

import os
import time
from argparse import Namespace
from collections.abc import Sequence
from contextlib import closing
from functools import partial

from vsls.cli.context import own_command, parameters_in, say
from vsls.config.sources import read_sources
from vsls.errors import OK, UsageError, exit_code_of
from vsls.scheduler import idle
from vsls.state.chain import Chain
from vsls.text import counted, show_duration


def do_tick(arguments: Namespace) -> int:
    chain = Chain.find(arguments.C)
    sources, given = read_sources(chain), idle.circumstances(chain)
    if given and idle.recall(chain, sources, given):
        return OK
    from vsls.cli.progress import Progress
    from vsls.scheduler.tick import tick

    with closing(Progress(chain, own_command(arguments))) as progress:
        progress.summary_fd = 2  # so that `tick >/dev/null` makes cron mail only what went wrong
        return _worst(tick(chain, sources, progress))


def do_serve(arguments: Namespace) -> int:
    from vsls.cli.progress import Journal
    from vsls.cli.runs import in_background
    from vsls.scheduler import serve

    chain = Chain.find(arguments.C)
    if arguments.stop:
        pid = serve.stop(chain)
        say([f"stopped vsls serve (pid {pid})" if pid else "no vsls serve runs on this host"])
        return OK
    arguments.C = os.path.join(os.getcwd(), arguments.C) if arguments.C else chain.root  # the log is read from anywhere
    work = partial(serve.serve, arguments.C, lambda served: Journal(served, own_command(arguments)))
    return in_background(work) if arguments.detach else work(None)


def do_backfill(arguments: Namespace) -> int:
    from vsls.cli.progress import Progress
    from vsls.config.tables import Tables
    from vsls.scheduler import tick
    from vsls.times.schedule import iso_time

    chain, parameters = Chain.find(arguments.C), parameters_in(arguments.parameters)
    tables = Tables(read_sources(chain))
    ends = tick.windows_to_backfill(chain, tables, arguments.first, arguments.last)
    if not ends:
        say(["nothing to do: no window in that range has closed without a successful run"])
        return OK
    if arguments.dry_run:
        assert tables.schedule
        say(iso_time(end, tables.schedule.zone) for end in ends)
        return OK
    with closing(Progress(chain, own_command(arguments))) as progress:
        results = tick.backfill(chain, tables, ends, parameters, progress)
        progress.notice(f"backfill: {results.count('ok'):,} of {counted(len(ends), 'run')} ok")
    return _worst(results)


def do_next(arguments: Namespace) -> int:
    from vsls.config.run_window import parse_time
    from vsls.config.tables import Tables
    from vsls.host.zones import load_zone
    from vsls.times.schedule import Schedule, instant_of, iso_time

    try:
        if arguments.schedule is not None:
            schedule = Schedule([arguments.schedule], load_zone(arguments.timezone or ""))
        else:
            tables = Tables(read_sources(Chain.find(arguments.C)))
            tables.faults.raise_any()
            if not tables.schedule:
                raise UsageError('this chain has no schedule; give one, as in: vsls next "daily 06:00"')
            zone = load_zone(arguments.timezone) if arguments.timezone else tables.schedule.zone
            schedule = Schedule(tables.master["schedule"], zone, tables.master.get("except", ()))
        now = int(time.time())
        moment = instant_of(parse_time(arguments.after), schedule.zone) if arguments.after else now
        lines, for_people = [], os.isatty(1)
        for _ in range(arguments.count or 5):
            moment = schedule.next_after(moment)
            lines.append(iso_time(moment, schedule.zone))
            if for_people:
                weekday = time.strftime("%a", time.gmtime(moment + schedule.zone(moment)))
                lines[-1] += f"  {weekday}" + f"  in {show_duration(moment - now)}" * (moment > now)
    except (ValueError, OverflowError) as error:
        raise UsageError(str(error)) from None
    say(lines)
    return OK


def _worst(results: Sequence[str]) -> int:
    return max(map(exit_code_of, results), default=OK)
