"""`serve`, `backfill`, and a `tick` that has work."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Sequence
from contextlib import closing
from functools import partial

import click

from vsls.cli import options
from vsls.cli.leading import in_background, mind_container
from vsls.cli.printing import complain, say
from vsls.cli.progress import Journal, Progress
from vsls.config.sources import Sources, read_sources
from vsls.config.tables import Tables
from vsls.errors import FAILED, OK, VslsError, exit_code_of
from vsls.host.signals import signals
from vsls.scheduler import serve_lock
from vsls.scheduler.backfill import backfill, windows_to_backfill
from vsls.scheduler.crowd import Crowd
from vsls.scheduler.serve import serve
from vsls.scheduler.tick import tick
from vsls.state.chain import Chain
from vsls.state.folder import PATIENCE, Survey
from vsls.text import counted
from vsls.times.schedule import iso_time


def tick_in_full(chain: Chain, sources: Sources) -> int:
    mind_container()
    return _tick(chain, sources, Progress(chain, options.own_command()))


def tick_folder(survey: Survey[Chain | None], busy: Sequence[tuple[str, Chain | Exception | None]]) -> int:
    """Each chain in a process of its own. It ends when all have, with the worst exit code."""

    def tick_one(name: str, chain: Chain) -> int:
        signals()
        try:
            return _tick(chain, read_sources(chain), Progress(chain, options.own_command(chain.root), label=name))
        except (VslsError, OSError) as error:
            return complain(error, name)

    crowd, wake = Crowd(), signals()
    codes, passed_on = [OK], 0
    deadline = time.monotonic() + PATIENCE
    while True:
        for name, answer in busy:
            if isinstance(answer, Chain):
                crowd.add(name, partial(tick_one, name, answer))
            elif answer:
                codes.append(complain(answer, name))
        for number in wake.stops[passed_on:]:
            crowd.stop(number)
            passed_on += 1
        codes += [code if code >= 0 else FAILED for _, code in crowd.reap()]
        pause = crowd.begin_some()
        is_asking = bool(survey.silent()) and time.monotonic() < deadline and not passed_on
        if not (crowd.children or is_asking or pause < math.inf):
            return max([*codes, *(complain(error, name) for name, error in survey.silent())])
        wake.wait(min(pause, 0.05 if is_asking else 60))
        busy = survey.ask(()) if is_asking else []


def _tick(chain: Chain, sources: Sources, progress: Progress) -> int:
    with closing(progress):
        progress.summary_fd = 2  # so that `tick >/dev/null` makes cron mail only what went wrong
        return _worst(tick(chain, sources, progress))


@options.command("serve", "vsls serve -d")
@click.option("-d", "--detach", is_flag=True, help="Go on in the background; the log is .vsls/serve.log.")
@click.option("--stop", is_flag=True, help="Stop this host's serve; a run that it started goes on.")
def serve_command(detach: bool, stop: bool) -> int:
    """Tick a chain or a folder of them in a loop, where there is no cron."""
    place = options.find_chain_or_folder()
    if stop:
        pid = serve_lock.stop(place)
        say([f"stopped vsls serve (pid {pid})" if pid else "no vsls serve runs on this host for this directory"])
        return OK
    mind_container()
    # The log is read from anywhere.
    directory = os.path.join(os.getcwd(), options.directory()) if options.directory() else place.root
    work = partial(
        serve,
        directory,
        lambda name, chain: Journal(chain, options.own_command(chain.root if name else directory), label=name),
    )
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


def _worst(results: Sequence[str]) -> int:
    return max(map(exit_code_of, results), default=OK)
