"""What `--only` and `--skip` leave out. Patterns for items that are not yet known are kept until they are."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

from vsls.model import Definitions, Job
from vsls.plan.graph import is_meant, select
from vsls.plan.growth import GrowingGraph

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
                some[at] = [pattern for pattern in patterns if is_meant(jobs[at].name, pattern.partition(".")[0])]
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
    choices = dict(definitions.choices)
    for table in choices.keys() & {job.table for job in picked}:
        choices[table] = [*choices[table], *((pattern, False) for pattern in patterns)]
    left_out = sorted(set(definitions.left_out).difference(job.name for job in picked))
    return definitions._replace(left_out=left_out, choices=choices)


def left_out_items(graph: GrowingGraph, definitions: Definitions, tables: Iterable[str]) -> Iterator[str]:
    for table in tables:
        choices = definitions.choices.get(table, ())
        for job in (graph.jobs[at] for at in (graph.items(table) if choices else ())):
            if next((is_out for pattern, is_out in reversed(choices) if picks(pattern, job.name, job.item)), False):
                yield job.name


def picks(pattern: str, name: str, item: str | None) -> bool:
    return is_meant(name, pattern) or fnmatchcase(f"{name.partition('.')[0]}.{item}", pattern)
