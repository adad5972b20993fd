"""`wait`."""

from __future__ import annotations

import click

from vsls.cli import options
from vsls.cli.printing import say
from vsls.errors import UsageError, exit_code_of
from vsls.observe.following import wait
from vsls.text import parse_duration, printable


@options.command("wait", 'vsls -C ../load wait --date "$VSLS_DATE" --timeout 2h')
@options.job(required=False)
@click.option("--date", metavar="D", help="Wait for this date's run, even if it has not begun.")
@click.option("--timeout", metavar="T", help="Give up after this long, with exit 4.")
def wait_command(job: str | None, date: str | None, timeout: str | None) -> int:
    """Block until the run or JOB ends, and exit as it did."""
    if date == "":
        raise UsageError("--date is empty")
    try:
        seconds = None if timeout is None else parse_duration(timeout)
    except ValueError as error:
        raise UsageError(f"--timeout: {error}") from None
    result, text = wait(options.find_chain(), job, date or "", seconds)
    say([printable(text)])
    return exit_code_of(result)
