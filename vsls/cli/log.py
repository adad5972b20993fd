"""`log`."""

from __future__ import annotations

import os
from collections.abc import Sequence

import click

from vsls.cli import options
from vsls.cli.printing import say
from vsls.errors import Busy, UsageError
from vsls.observe.following import await_list, follow_log
from vsls.observe.reader import read_run
from vsls.plan.graph import select
from vsls.state.chain import Chain, RunFolder
from vsls.state.logs import LogReader
from vsls.text import some_of


@options.command("log", "vsls log load -f")
@options.job()
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the job has ended.")
@options.run_id
def log_command(job: str, follow: bool, run_id: str | None) -> None:
    """A job's output. JOB is a name or a glob."""
    chain = options.find_chain()
    with chain.liveness(acts=False) as liveness:
        reader = read_run(chain, run_id, liveness)
        if follow:
            reader = await_list(chain, reader, job, liveness)
        chosen = select(reader.plan.jobs, [job])
        names = [reader.plan.jobs[at].name for at in chosen]
        if follow and len(names) > 1:
            raise UsageError(f"-f follows one job; name one of {some_of(names)}")
        if follow:
            follow_log(chain, reader.run.id, names[0], liveness)
        elif not _print_logs(chain, reader.folder, names):
            first = reader.job(chosen[0])
            raise Busy(f"{first.name} has no log: {first.state}" + f" ({first.reason})" * bool(first.reason))


def _print_logs(chain: Chain, folder: RunFolder, names: Sequence[str]) -> bool:
    """False if there are none."""
    listed = set(chain.files.listing(folder.path)) if len(names) > 1 or chain.files.shared else None
    found = False
    for name in names:
        if listed is None or os.path.basename(folder.log(name)) in listed:
            say([f"==> {name} <=="] * (len(names) > 1))
            found |= LogReader(folder.log(name)).copy_to(1)
    return found
