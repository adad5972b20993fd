"""`report`."""

from __future__ import annotations

import os
import shlex
import sys
from itertools import islice

import click

from vsls.cli import options
from vsls.cli.printing import say
from vsls.errors import UsageError
from vsls.observe.past_jobs import past_outcome
from vsls.observe.reader import RunReader, read_run
from vsls.sharedfs import notes
from vsls.state import runs
from vsls.state.chain import Chain
from vsls.state.history import History
from vsls.state.logs import last_lines
from vsls.text import printable, quoted
from vsls.views import status
from vsls.views.report import page

_RECENT_RUNS = 9


@options.command("report", "vsls report -o report.html")
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    type=click.Path(readable=False),
    help="By default standard output if that is piped, else runs/ID/report.html.",
)
@options.run_id
def report_command(output: str | None, run_id: str | None) -> None:
    """A run as one HTML page."""
    if output and output.startswith("-") and output != "-":  # click takes the next word, whatever it is
        raise UsageError(f"-o needs a file's name, not {quoted(output)}")
    chain = options.find_chain()
    with chain.liveness(acts=False) as liveness:
        reader = read_run(chain, run_id, liveness)
        html = page.render(_contents(chain, reader)).encode(errors="replace")
    path = output or (reader.folder.report if os.isatty(1) else "-")
    if path == "-":
        sys.stdout.buffer.write(html)
        return
    if path == reader.folder.report:
        os.close(chain.files.open_log(path))  # so that all who share the chain can write it again
    with open(path, "wb") as file:
        file.write(html)
    say([printable(f"wrote {path}")])


def _contents(chain: Chain, reader: RunReader) -> page.Contents:
    before = (entry for entry in History(chain, None).entries() if entry.run and entry.run < reader.run.id)
    earlier, jobs = list(islice(before, _RECENT_RUNS))[::-1], reader.jobs()
    logs = {job.name: _log_of(reader.folder.log(job.name)) for job in page.with_logs(jobs.values())}
    past = {
        job.name: [(entry.time, past_outcome(chain, entry.run, job.name)) for entry in earlier]
        for job in page.with_rows(jobs.values())
    }
    report, command = reader.report(), f"vsls -C {shlex.quote(chain.root)}"  # the page is read from anywhere
    holds = runs.holds(chain, reader.state) if report.is_current else ()
    advice = [*status.advice(report, command, chain.status), *status.release_advice(holds, command)]
    began = {at: start for at, job in jobs.items() if (start := reader.began(at, job))}
    name = os.path.basename(chain.root)
    return page.Contents(name, report, jobs, began, logs, past, advice, notes.now_text(), reader.needs.if_known)


def _log_of(path: str) -> list[str] | None:
    return last_lines(path, page.LOG_LINES + 1) if os.access(path, os.R_OK) else None
