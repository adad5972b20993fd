"""The commands that stop or await a run from outside."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence

from vsls.cli.context import say
from vsls.engine import control
from vsls.errors import OK, Busy, UsageError, exit_code_of
from vsls.model import Job
from vsls.state.chain import Chain
from vsls.text import is_glob, parse_duration, printable, some_of


def do_cancel(arguments: Namespace, kill: bool = False) -> int:
    running = control.cancel(Chain.find(arguments.C), kill)
    if running is None:
        say(["no run is going"])
    elif not running:
        say(["cancelled; no job is running"])
    else:
        head = "cancelled; killing:" if kill else "cancelled; these may still be running:"
        say([head, *(printable(f"  {job} ({remark})") for job, remark in running.items())])
    return OK


def do_kill(arguments: Namespace) -> int:
    if not arguments.jobs:
        return do_cancel(arguments, kill=True)
    from vsls.observe.reader import jobs_of_current_run

    chain = Chain.find(arguments.C)
    jobs = jobs_of_current_run(chain)
    if not jobs:
        raise Busy("no run is going")
    named = list(dict.fromkeys(name for pattern in arguments.jobs for name in _to_kill(jobs, pattern)))
    killed = control.kill(chain, named)
    say([f"killing {some_of(killed, 10)}" if killed else f"{some_of(named)}: already ended"])
    return OK


def _to_kill(jobs: Sequence[Job], pattern: str) -> list[str]:
    """A job that undoes another is killed only if it is named."""
    from vsls.plan.graph import select

    chosen = [jobs[at] for at in select(jobs, [pattern])]
    named = [job.name for job in chosen if job.undoes is None or not is_glob(pattern.partition(".")[0])]
    if not named:
        raise UsageError(f"{chosen[0].name} undoes another job, so only its own name kills it")
    return named


def do_wait(arguments: Namespace) -> int:
    from vsls.observe.following import wait

    try:
        timeout = None if arguments.timeout is None else parse_duration(arguments.timeout)
    except ValueError as error:
        raise UsageError(f"--timeout: {error}") from None
    if arguments.date == "":
        raise UsageError("--date is empty")
    result, text = wait(Chain.find(arguments.C), arguments.job, arguments.date or "", timeout)
    say([printable(text)])
    return exit_code_of(result)
