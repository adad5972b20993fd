"""`join` and `job`."""

from __future__ import annotations

from contextlib import closing

import click

from vsls.cli import options
from vsls.cli.leading import lead, mind_container
from vsls.cli.progress import Progress
from vsls.engine.executors.slurm.node import Submission
from vsls.engine.join import join
from vsls.engine.single import run_job
from vsls.errors import FAILED, OK, Busy, Cancelled
from vsls.plan.rule import State


@options.command("join", "ssh node2 vsls -C /shared/nightly join")
@options.slots
def join_command(slots: int) -> int:
    """Let this host take jobs of the live run."""
    chain = options.find_chain()
    return lead(chain, lambda listener: join(chain, listener, slots))


@options.command("job", "vsls job load")
@options.job()
@click.option("--token", default="", hidden=True)  # these three are for the batch script of a Slurm job
@click.option("--chdir", default="", hidden=True)
@click.option("--signal", default="", hidden=True)
def job_command(job: str, token: str, chdir: str, signal: str) -> int:
    """Run one job by itself, if its parents have ended."""
    chain = options.find_chain()
    mind_container()
    if token:
        try:
            reply = run_job(chain, job, Submission(token, chdir, signal))
        except (Busy, Cancelled) as error:  # our output is the log of a job that another task may be running
            return error.exit_code
    else:
        reply = run_job(chain, job)
        with closing(Progress(chain, "")) as progress:
            progress.job_ended(reply.job, reply.kind, reply.duration, reply.reason)
    return FAILED if reply.kind == State.FAILED else OK
