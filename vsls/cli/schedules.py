"""`serve`, `backfill`, `next`, and a `tick` that has work."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from contextlib import closing
from functools import partial

import click

from vsls.cli import options
from vsls.cli.leading import in_background, mind_container
from vsls.cli.printing import say
from vsls.cli.progress import Journal, Progress
from vsls.config.run_window import parse_time
from vsls.config.sources import Sources, read_sources
from vsls.config.tables import Tables
from vsls.errors import OK, UsageError, exit_code_of
from vsls.host.zones import load_zone
from vsls.scheduler import serve_lock
from vsls.scheduler.backfill import backfill, windows_to_backfill
from vsls.scheduler.serve import serve
from vsls.scheduler.tick import tick
from vsls.state.chain import Chain
from vsls.text import counted, show_duration
from vsls.times.schedule import Schedule, instant_of, iso_time


def tick_in_full(chain: Chain, sources: Sources) -> int:
    mind_container()
    with closing(Progress(chain, options.own_command())) as progress:
        progress.summary_fd = 2  # so that `tick >/dev/null` makes cron mail only what went wrong
        return _worst(tick(chain, sources, progress))


@options.command("serve", "vsls serve -d")
@click.option("-d", "--detach", is_flag=True, help="Go on in the background; the log is .vsls/serve.log.")
@click.option("--stop", is_flag=True, help="Stop this host's serve; a run that it started goes on.")
def serve_command(detach: bool, stop: bool) -> int:
    """Tick in a loop, where there is no cron."""
    chain = options.find_chain()
    if stop:
        pid = serve_lock.stop(chain)
        say([f"stopped vsls serve (pid {pid})" if pid else "no vsls serve runs on this host"])
        return OK
    mind_container()
    # The log is read from anywhere.
    directory = os.path.join(os.getcwd(), options.directory()) if options.directory() else chain.root
    work = partial(serve, directory, lambda served: Journal(served, options.own_command(directory)))
    return in_background(work) if detach else work(None)


@options.command("backfill", "vsls backfill 2030-01-01 2030-01-31 -n")
@click.argument("first", metavar="FROM")
@click.argument("last", metavar="TO")
@options.parameters
@options.dry_run
@click.option("--stop-on-failure", is_flag=True, help="Run no later window once one has failed.")
def backfill_command(first: str, last: str, parameters: dict[str, str], dry_run: bool, stop_on_failure: bool) -> int:
    """Run each window in a range that has no successful run. FROM and TO are dates or times, and both count."""
    chain = options.find_chain()
    tables = Tables(read_sources(chain))
    ends = windows_to_backfill(chain, tables, first, last)
    if not ends:
        say(["nothing to do: no window in that range has closed without a successful run"])
        return OK
    if dry_run:
        assert tables.schedule
        say(iso_time(end, tables.schedule.zone) for end in ends)
        return OK
    mind_container()
    with closing(Progress(chain, options.own_command())) as progress:
        results = backfill(chain, tables, ends, parameters, stop_on_failure, progress)
        progress.notice(
            f"backfill: {results.count('ok'):,} of {counted(len(ends), 'run')} ok"
            + f", {len(ends) - len(results):,} not begun" * (len(results) < len(ends))
        )
    return _worst(results)


@options.command("next", "vsls next 'weekly mon,thu 06:00' --count 3")
@click.argument("text", metavar="[SCHEDULE]", required=False)
@click.option("--count", metavar="N", callback=options.count_up_to(1_000_000), default="5", help="How many (5).")
@click.option("--after", metavar="TIME", help="An ISO 8601 time; by default now.")
@click.option("--timezone", metavar="ZONE", default="", help="Such as Europe/Berlin.")
def next_command(text: str | None, count: int, after: str | None, timezone: str) -> None:
    """Coming times of a schedule; by default of the chain's."""
    lines, now, for_people = [], int(time.time()), os.isatty(1)
    try:
        schedule = _chain_schedule(timezone) if text is None else Schedule([text], load_zone(timezone))
        moment = instant_of(parse_time(after), schedule.zone) if after else now
        for _ in range(count):
            moment = schedule.next_after(moment)
            lines.append(iso_time(moment, schedule.zone))
            if for_people:
                weekday = time.strftime("%a", time.gmtime(moment + schedule.zone(moment)))
                lines[-1] += f"  {weekday}" + f"  in {show_duration(moment - now)}" * (moment > now)
    except (ValueError, OverflowError) as error:
        raise UsageError(str(error)) from None
    say(lines)


def _chain_schedule(timezone: str) -> Schedule:
    tables = Tables(read_sources(options.find_chain()))
    tables.faults.raise_any()
    if not tables.schedule:
        raise UsageError('this chain has no schedule; give one, as in: vsls next "daily 06:00"')
    zone = load_zone(timezone) if timezone else tables.schedule.zone
    return Schedule(tables.master["schedule"], zone, tables.master.get("except", ()))


def _worst(results: Sequence[str]) -> int:
    return max(map(exit_code_of, results), default=OK)
