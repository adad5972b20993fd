"""The commands that steer or await a run from outside."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Collection, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from vsls.cli.context import say
from vsls.disk import runs
from vsls.disk.chain import Chain
from vsls.errors import OK, Busy, DefinitionError, UsageError, exit_code_of
from vsls.model import Job
from vsls.pure.text import is_glob, parse_duration, printable, some_of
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
    named = list(dict.fromkeys(name for pattern in arguments.jobs for name in _to_kill(jobs, pattern)))
    killed = orders.kill(chain, named)
    say([f"killing {some_of(killed, 10)}" if killed else f"{some_of(named)}: already ended"])
    return OK


def _to_kill(jobs: Sequence[Job], pattern: str) -> list[str]:
    """A job that undoes another is killed only if it is named."""
    from vsls.pure.graph import select

    chosen = [jobs[at] for at in select(jobs, [pattern])]
    named = [job.name for job in chosen if job.undoes is None or not is_glob(pattern.partition(".")[0])]
    if not named:
        raise UsageError(f"{chosen[0].name} undoes another job, so only its own name kills it")
    return named


def do_hold(arguments: Namespace) -> int:
    chain = Chain.find(arguments.C)
    names = _names_in_run_or_files(chain, arguments.jobs) if arguments.jobs else []
    orders.hold(chain, names, held=True)
    state = runs.current(chain)
    running = (
        [job for job in state.running_jobs() if not names or {job, job.partition(".")[0]} & set(names)]
        if state and not state.result
        else []
    )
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
    names: set[str] = set()
    for pattern in arguments.jobs:
        # A hold may outlast its job.
        matches = {name for name in held if name == pattern or (name != "master" and _is_meant(name, pattern))}
        with suppress(*[UsageError] * bool(matches)):
            matches.update(() if pattern in held else _names_in_run_or_files(chain, [pattern]))
        names |= matches
    released = held.intersection(names or ["master"])
    # To free one item of a job that is held as a whole, the others are held one by one.
    tables = {name.partition(".")[0] for name in names}.intersection(held - released)
    if tables and (others := set(_names_in_run_or_files(chain, [f"{table}.?*" for table in tables])) - names):
        orders.hold(chain, sorted(others), held=True)
    if released or tables:
        orders.hold(chain, sorted(released | tables), held=False)
    released |= {name for name in names if name.partition(".")[0] in tables}
    still = runs.holds(chain)
    say([f"released: {_shown(released)}" if released else "nothing to release"])
    say([f"still held: {_shown(still)}"] * bool(still))
    return OK


def _is_meant(name: str, pattern: str) -> bool:
    """`load`, `lo*` and `load.*` all mean the holds on `load` and on each of its items."""
    table = name.partition(".")[0]
    return fnmatchcase(name, pattern) or fnmatchcase(table.lower(), pattern.lower().removesuffix(".*"))


def _shown(holds: Collection[str]) -> str:
    return printable(some_of(["the whole chain" if name == "master" else name for name in sorted(holds)], 10))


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
        whole = dict.fromkeys(job.table for job in jobs if job.table and _is_meant(job.table, pattern))
        with suppress(*[UsageError] * bool(whole)):
            whole.update((name, None) for name in _names(jobs, [pattern]) if name.partition(".")[0] not in whole)
        return list(whole)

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
