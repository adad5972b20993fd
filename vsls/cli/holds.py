"""`hold` and `release`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Collection, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from vsls.cli.context import say
from vsls.config import definitions
from vsls.config.sources import read_sources
from vsls.config.tables import Tables
from vsls.engine import control
from vsls.errors import OK, DefinitionError, UsageError
from vsls.model import Job
from vsls.observe.reader import jobs_of_current_run
from vsls.plan.graph import select
from vsls.state import runs
from vsls.state.chain import Chain
from vsls.text import printable, some_of


def do_hold(arguments: Namespace) -> int:
    chain = Chain.find(arguments.C)
    names = _names_in_run_or_files(chain, arguments.jobs) if arguments.jobs else []
    control.hold(chain, names, held=True)
    say([f"held: {_shown(names or ['master'])}"])
    if (state := runs.current(chain)) and not state.result:
        held = set(names)
        running = [job for job in state.running_jobs() if not held or job in held or job.partition(".")[0] in held]
        say([f"already running: {some_of(running, 10)}"] * bool(running))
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
        control.hold(chain, sorted(others), held=True)
    if released or tables:
        control.hold(chain, sorted(released | tables), held=False)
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


def _names_in_run_or_files(chain: Chain, patterns: Sequence[str]) -> list[str]:
    """A hold is for this run and for later ones. An `each` table is held by its own name, with all its items."""

    def names(jobs: Sequence[Job], pattern: str) -> list[str]:
        whole = dict.fromkeys(job.table for job in jobs if job.table and _is_meant(job.table, pattern))
        with suppress(*[UsageError] * bool(whole)):
            whole.update({jobs[at].name: None for at in select(jobs, [pattern]) if jobs[at].table not in whole})
        return list(whole)

    in_run, found = jobs_of_current_run(chain), []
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
