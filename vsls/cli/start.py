"""`start`."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any

import click

from vsls.cli import options
from vsls.cli.leading import lead
from vsls.cli.printing import say
from vsls.config.needs import Needs
from vsls.config.sources import read_sources
from vsls.config.tables import Tables
from vsls.engine import launch
from vsls.engine.listener import Listener
from vsls.engine.master_lock import MasterLock
from vsls.engine.new_run import Options, prepare
from vsls.engine.owed_undos import undos_owed
from vsls.errors import OK, DefinitionError, VslsError
from vsls.host.allocation import default_slots
from vsls.model import Settings
from vsls.plan.forecast import Forecast
from vsls.state import durations, runs
from vsls.state.chain import Chain
from vsls.text import some_of
from vsls.views import dry_run


@options.command("start", "vsls start REGION=eu --skip backup")
@options.parameters
@options.detach
@options.dry_run
@click.option(
    "--only",
    metavar="JOB",
    multiple=True,
    shell_complete=options.job_names,
    help="Run only this job; may be a glob, and may be repeated.",
)
@click.option(
    "--skip", metavar="JOB", multiple=True, shell_complete=options.job_names, help="Leave it out; its children go on."
)
@options.slots
@click.option("--date", metavar="D", default="", help="Run for this date's window, as in 2030-01-31.")
@click.option("--local", is_flag=True, help="Run the Slurm jobs on this host instead.")
def start_command(detach: bool, dry_run: bool, **given: Any) -> int:
    """Run the chain. Each KEY=VALUE is a variable for every job."""
    chain, wishes = options.find_chain(), Options(**given)
    if dry_run:
        _show_plan(chain, wishes)
        return OK

    def start(listener: Listener) -> str:
        try:
            return launch.start(chain, Tables(read_sources(chain)), wishes, listener)
        except DefinitionError as error:
            if not os.isatty(2) and chain.files.exists(chain.outbox):  # under cron, where nobody reads the error
                with suppress(OSError, VslsError), MasterLock(chain, Settings().lost_after) as lock:
                    lock.alerts.tell_broken(error)
            raise

    return lead(chain, start, detach)


def _show_plan(chain: Chain, wishes: Options) -> None:
    run, built, environment = prepare(chain, Tables(read_sources(chain)), wishes)
    last = runs.current(chain)
    state = last if last and not last.result else None
    is_interrupted = state and runs.live_state(chain, state, chain.liveness(acts=False))[1] == "interrupted"
    if state and is_interrupted and (undos := undos_owed(chain, state, built)[0]):
        say([f"first, for the interrupted run {state.run.id}: {some_of(undos, 10)}"])
    needs = Needs(environment, built.settings.capacity, chain.run(run.id))
    slots = run.slots or built.settings.slots or default_slots()
    forecast = Forecast(built, durations.expected(chain, last), needs.if_known, slots)
    say(dry_run.lines(run, forecast, runs.holds(chain)))
