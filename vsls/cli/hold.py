"""`hold` and `release`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from vsls.cli import options
from vsls.cli.printing import say
from vsls.config import definitions
from vsls.config.sources import read_sources
from vsls.config.tables import Tables
from vsls.engine import control
from vsls.errors import DefinitionError, UsageError
from vsls.model import Job
from vsls.plan.graph import is_meant, marker_names, select
from vsls.plan.marks import MASTER
from vsls.state import runs
from vsls.state.chain import Chain
from vsls.text import some_of
from vsls.views.status import held_names


@options.command("hold", "vsls hold publish")
@options.jobs()
def hold_command(jobs: Sequence[str]) -> None:
    """Don't start these jobs. A JOB is a name or a glob; none means the whole chain."""
    chain = options.find_chain()
    names = _names_in_run_or_files(chain, jobs) if jobs else []
    control.hold(chain, names, held=True)
    say([f"held: {held_names(names or [MASTER])}"])
    if state := runs.unfinished(chain):
        held = set(names)
        running = [job for job in state.running_jobs() if not held or job in held or job.partition(".")[0] in held]
        say([f"already running: {some_of(running, 10)}"] * bool(running))


@options.command("release", "vsls release publish")
@options.jobs()
def release_command(jobs: Sequence[str]) -> None:
    """Undo a hold. A JOB is a name or a glob; none means the whole chain."""
    chain = options.find_chain()
    held = runs.holds(chain)
    names: set[str] = set()
    for pattern in jobs:
        # A hold may outlast its job.
        matches = {name for name in held if name == pattern or (name != MASTER and is_meant(name, pattern))}
        with suppress(*[UsageError] * bool(matches)):
            matches.update(() if pattern in held else _names_in_run_or_files(chain, [pattern]))
        names |= matches
    released = held.intersection(names or [MASTER])
    # To free one item of a job that is held as a whole, the others are held one by one.
    tables = {name.partition(".")[0] for name in names}.intersection(held - released)
    for job in runs.current_jobs(chain) if tables else ():
        if job.spec.unlisted and job.name in tables:
            raise UsageError(f"{job.name} is held as a whole, and its items are not yet known; release {job.name}")
    if tables and (others := set(_names_in_run_or_files(chain, [f"{table}.?*" for table in tables])) - names):
        control.hold(chain, sorted(others), held=True)
    if released or tables:
        control.hold(chain, sorted(released | tables), held=False)
    released |= {name for name in names if name.partition(".")[0] in tables}
    still = runs.holds(chain)
    say([f"released: {held_names(released)}" if released else "nothing to release"])
    say([f"still held: {held_names(still)}"] * bool(still))


def _names_in_run_or_files(chain: Chain, patterns: Sequence[str]) -> list[str]:
    """A hold is for this run and for later ones. An `each` table is held by its own name, with all its items."""

    def names(jobs: Sequence[Job], pattern: str) -> list[str]:
        whole = dict.fromkeys(job.table for job in jobs if job.table and is_meant(job.table, pattern))
        with suppress(*[UsageError] * bool(whole)):
            chosen = [at for at in select(jobs, [pattern]) if jobs[at].table not in whole]
            whole.update(dict.fromkeys(marker_names(jobs, chosen, pattern)))
        return list(whole)

    in_run, found = runs.current_jobs(chain), []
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
