"""`join` and `job`."""

from __future__ import annotations

from contextlib import closing

import click

from vsls.cli import options
from vsls.cli.leading import lead, mind_container
from vsls.cli.progress import Progress
from vsls.engine.join import join
from vsls.engine.single import run_job
from vsls.errors import FAILED, OK
from vsls.plan.rule import State


@options.command("join", "ssh node2 vsls -C /shared/nightly join")
@options.slots
def join_command(slots: int) -> int:
    """Let this host take jobs of the live run."""
    chain = options.find_chain()
    return lead(chain, lambda listener: join(chain, listener, slots))


@options.command("job", "vsls job load")
@options.job()
@click.option("--token", default="", hidden=True)  # how a Slurm job shows that it is the one that was queued
def job_command(job: str, token: str) -> int:
    """Run one job by itself, if its parents have ended."""
    chain = options.find_chain()
    mind_container()
    reply = run_job(chain, job, token)
    if not token:  # on Slurm our output is the job's log
        with closing(Progress(chain, "")) as progress:
            progress.job_ended(reply.job, reply.kind, reply.duration, reply.reason)
    return FAILED if reply.kind == State.FAILED else OK
