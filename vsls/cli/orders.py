"""The commands that steer or await a run from outside."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence

from vsls.cli.context import say
from vsls.disk import runs
from vsls.disk.chain import Chain
from vsls.errors import OK, Busy, DefinitionError, UsageError, exit_code_of
from vsls.model import Job
from vsls.pure.text import parse_duration, printable, some_of
from vsls.running import orders


def do_cancel(arguments: Namespace, kill: bool = False) -> int:
    running = orders.cancel(Chain.find(arguments.C), kill)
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
    chain = Chain.find(arguments.C)
    jobs = _jobs_of_run(chain)
    if not jobs:
        raise Busy("no run is going")
    named = _names(jobs, arguments.jobs)
    killed = orders.kill(chain, named)
    say([f"killing {some_of(killed, 10)}" if killed else f"{some_of(named)}: already ended"])
    return OK


def do_hold(arguments: Namespace) -> int:
    chain = Chain.find(arguments.C)
    names = _names_in_run_or_files(chain, arguments.jobs) if arguments.jobs else []
    orders.hold(chain, names, held=True)
    state = runs.current(chain)
    running = [job for job in state.running_jobs() if job in names or not names] if state and not state.result else []
    say(
        [
            f"held: {some_of(names, 10) or 'the whole chain'}",
            *[f"already running: {some_of(running, 10)}"] * bool(running),
        ]
    )
    return OK


def do_release(arguments: Namespace) -> int:
    chain = Chain.find(arguments.C)
    held = runs.holds(chain)
    # A hold may outlast its job.
    names = [name for name in arguments.jobs if name in held]
    if patterns := [name for name in arguments.jobs if name not in held]:
        names += _names_in_run_or_files(chain, patterns)
    released = sorted(held.intersection(names or ["master"]))
    if released:
        orders.hold(chain, released, held=False)
    shown = [name if name != "master" else "the whole chain" for name in released]
    still = sorted(held.difference(released))
    say(
        [
            f"released: {some_of(shown, 10)}" if released else "nothing to release",
            *[f"still held: {some_of(still, 10)}"] * bool(still),
        ]
    )
    return OK


def do_wait(arguments: Namespace) -> int:
    from vsls.running.awaiting import wait

    try:
        timeout = None if arguments.timeout is None else parse_duration(arguments.timeout)
    except ValueError as error:
        raise UsageError(f"--timeout: {error}") from None
    if arguments.date == "":
        raise UsageError("--date is empty")
    result, text = wait(Chain.find(arguments.C), arguments.job, arguments.date or "", timeout)
    say([printable(text)])
    return exit_code_of(result)


def _jobs_of_run(chain: Chain) -> Sequence[Job]:
    from vsls.disk.observe import definitions_of

    state = runs.current(chain)
    return definitions_of(chain, state).jobs if state else ()


def _names(jobs: Sequence[Job], patterns: Sequence[str]) -> list[str]:
    from vsls.pure.graph import select

    return [jobs[at].name for at in select(jobs, patterns)]


def _names_in_run_or_files(chain: Chain, patterns: Sequence[str]) -> list[str]:
    """A hold is for this run and for later ones. An `each` table is held by its own name, with all its items."""
    from vsls.disk import definitions
    from vsls.disk.sources import read_sources
    from vsls.disk.tables import Tables

    def names(jobs: Sequence[Job], pattern: str) -> list[str]:
        tables = [job.table for job in jobs if job.table.lower() == pattern.lower()]
        return tables[:1] or _names(jobs, [pattern])

    in_run, found = _jobs_of_run(chain), []
    for pattern in patterns:
        try:
            found += names(in_run, pattern)
        except UsageError:
            try:
                in_files = definitions.outline(Tables(read_sources(chain)), chain.root, check_steps=False).jobs
            except DefinitionError:
                if not in_run:
                    raise
                in_files = in_run
            found += names(in_files, pattern)
    return found
