"""`resume` and `rerun`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import click

from vsls.cli import options
from vsls.cli.leading import lead
from vsls.engine.rerun import run_again


@options.command("resume", "vsls resume -d")
@options.detach
def resume_command(detach: bool) -> int:
    """Go on with the last run; failed jobs run again."""
    chain = options.find_chain()
    return lead(chain, partial(run_again, chain, (), False), detach)


@options.command("rerun", "vsls rerun load.eu")
@options.jobs(required=True)
@click.option("--alone", is_flag=True, help="Without their descendants.")
@options.detach
def rerun_command(jobs: Sequence[str], alone: bool, detach: bool) -> int:
    """Run jobs and their descendants again. A JOB is a name or a glob."""
    chain = options.find_chain()
    return lead(chain, partial(run_again, chain, jobs, alone), detach)
