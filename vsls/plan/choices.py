"""What `--only` and `--skip` leave out. Patterns for items that are not yet known are kept until they are."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from vsls.model import Definitions, Job
from vsls.plan.graph import is_meant, select
from vsls.plan.growth import GrowingGraph
from vsls.text import is_glob, item_name

_ALL = "*"


def leave_out(definitions: Definitions, only: Sequence[str], skip: Sequence[str]) -> Definitions:
    jobs = definitions.jobs
    choices: dict[str, list[tuple[str, bool]]] = {}

    def chosen(patterns: Sequence[str]) -> tuple[set[int], dict[int, list[str]]]:
        """The jobs that are meant as a whole, and the others with the patterns for some of their items."""
        some: dict[int, list[str]] = {}
        whole = set(select(jobs, patterns)) if patterns else set()
        for at in [at for at in whole if jobs[at].spec.unlisted]:
            if not any(is_meant(jobs[at].name, pattern) for pattern in patterns):
                whole.remove(at)
                some[at] = _for_items_of(jobs[at].name, patterns)
        return whole, some

    (wanted, partly_wanted), (left_out, partly_left_out) = chosen(only), chosen(skip)
    if only:
        left_out |= {at for at, job in enumerate(jobs) if job.table} - wanted - partly_wanted.keys()
    for at, patterns in partly_wanted.items():
        choices[jobs[at].name] = [(_ALL, True), *((pattern, False) for pattern in patterns)]
    for at, patterns in partly_left_out.items():
        choices.setdefault(jobs[at].name, []).extend((pattern, True) for pattern in patterns)
    return definitions._replace(left_out=[jobs[at].name for at in sorted(left_out)], choices=choices)


def take_back(definitions: Definitions, picked: Sequence[Job], patterns: Sequence[str]) -> Definitions:
    """`rerun` has named these."""
    choices, left_out = dict(definitions.choices), set(definitions.left_out)
    for table in definitions.recipes.keys() & {job.table for job in picked}:
        if any(is_meant(table, pattern) for pattern in patterns):
            choices.pop(table, None)
        elif earlier := [(_ALL, True)] if table in left_out else choices.get(table):
            choices[table] = [*earlier, *((pattern, False) for pattern in _for_items_of(table, patterns))]
        left_out.discard(table)
    return definitions._replace(left_out=sorted(left_out.difference(job.name for job in picked)), choices=choices)


def left_out_items(
    graph: GrowingGraph, definitions: Definitions, tables: Iterable[str], left_out: set[str]
) -> list[str]:
    """`left_out` has the tables that are left out as a whole."""
    found = []
    for table in tables:
        choices = [(_ALL, True)] if table in left_out else definitions.choices.get(table, ())
        for job in (graph.jobs[at] for at in (graph.items(table) if choices else ())):
            if next((is_out for pattern, is_out in reversed(choices) if _picks(pattern, table, job.item or "")), False):
                found.append(job.name)
    return found


def unmatched_choice(definitions: Definitions, table: str, items: Sequence[str]) -> str:
    """A pattern that names this very table and none of its items."""
    patterns = (pattern for pattern, _ in definitions.choices.get(table, ()) if not is_glob(pattern.partition(".")[0]))
    return next((pattern for pattern in patterns if not any(_picks(pattern, table, item) for item in items)), "")


def _for_items_of(table: str, patterns: Sequence[str]) -> list[str]:
    return [pattern for pattern in patterns if "." in pattern and is_meant(table, pattern.partition(".")[0])]


def _picks(pattern: str, table: str, item: str) -> bool:
    return is_meant(item_name(table, item), pattern) or fnmatchcase(f"{table}.{item}", pattern)
