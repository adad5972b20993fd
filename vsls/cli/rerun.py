"""`resume` and `rerun`."""

from __future__ import annotations

from functools import partial
from typing import Any

import click

from vsls.cli import options
from vsls.cli.leading import lead
from vsls.engine.choice import Wish
from vsls.engine.rerun import run_again
from vsls.errors import UsageError

_date = click.option("--date", metavar="D", default="", help="The earlier run for this date, as in 2030-01-31.")


@options.command("resume", "vsls resume --date 2030-01-31")
@options.detach
@_date
@options.run_id
@options.slots
def resume_command(detach: bool, **given: Any) -> int:
    """Go on with the last run, or an earlier one; failed jobs run again."""
    return _lead(Wish(**given), detach)


@options.command("rerun", "vsls rerun load.eu")
@options.jobs(required=True)
@click.option("--alone", is_flag=True, help="Without their descendants.")
@options.detach
@_date
@options.run_id
@options.slots
def rerun_command(detach: bool, **given: Any) -> int:
    """Run jobs and their descendants again. A JOB is a name or a glob."""
    return _lead(Wish(**given), detach)


def _lead(wish: Wish, detach: bool) -> int:
    if wish.date and wish.run_id:
        raise UsageError("choose one of --date and --run")
    chain = options.find_chain()
    return lead(chain, partial(run_again, chain, wish), detach)
