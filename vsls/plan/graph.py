"""From job tables to the graph: items, globs, order and cycles."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from itertools import takewhile

from vsls.errors import UsageError
from vsls.model import Item, Job, Spec
from vsls.text import did_you_mean, is_glob, item_name, quoted, safe_name

MOST_EDGES, MOST_COMPARED = 5_000_000, 20_000_000
_BUNDLE = Spec()


def bundle(name: str, parents: Sequence[int]) -> Job:
    return Job(name, "", _BUNDLE, parents)


def is_selection(job: Job) -> bool:
    """A bundle of the items that a name or glob picks. It may bear the name of an item that is not yet known."""
    return not job.table and "." in job.name


class Graph:
    def __init__(self, jobs: list[Job], among: Iterable[int] = (), is_limited: bool = True) -> None:
        """New nodes are appended to `jobs`. Of those that are there already, only these `among` them can be found."""
        self.jobs = jobs
        self._position: dict[str, int] = {}  # an item is also found by its exact text
        self._tables: dict[str, int] = {}
        self._unlisted: list[int] = []
        self._bundles: dict[str, int] = {}  # by the pattern that they stand for
        self._sorted_names: list[str] = []
        self._sorted_backwards: list[str] = []
        self._edges = self._compared = 0
        self._is_limited = is_limited
        self.hints_left = 20  # each one searches all names
        for at in among:
            if jobs[at].table or not (is_selection(jobs[at]) or is_glob(jobs[at].name)):
                self._index(at)

    def add_table(self, name: str, spec: Spec, items: Sequence[Item] | None) -> range:
        """Add one job, or one for each item, and return their positions."""
        first = len(self.jobs)
        if items is None:
            self._add(Job(name, name, spec, []))
            return range(first, first + 1)
        for text, file, variables in items:
            self._add(Job(item_name(name, text), name, spec, [], text, file, None, variables))
        positions = range(first, len(self.jobs))
        self._add(bundle(name, list(positions)))
        return positions

    def find(self, pattern: str, own_table: str = "", noun: str = "job") -> int:
        """The node that a name or a glob stands for. A glob leaves out the child's own table."""
        if (at := self._named(pattern)) is not None:
            return at
        # Most globs can't match the child itself, and then one bundle serves every child.
        prefix = _literal_prefix(pattern)
        may_match_child = own_table and (own_table.startswith(prefix) or prefix.startswith(own_table + "."))
        key = f"{pattern}/{own_table}" if may_match_child else pattern
        if key not in self._bundles:
            if not (matches := self.matches(pattern, own_table)):
                if is_glob(pattern):
                    raise ValueError(f"{quoted(pattern)} matches no job")
                self.hints_left -= 1
                hint = did_you_mean(pattern, self._position) if self.hints_left > 0 else ""
                raise ValueError(f"unknown {noun} {quoted(pattern)}{hint}")
            self._bundles[key] = len(self.jobs)
            self.jobs.append(bundle(pattern, []))
            self.link(self._bundles[key], matches, None)
        return self._bundles[key]

    def matches(self, pattern: str, own_table: str = "") -> list[int]:
        """A job whose items are not yet known stands in for those of them that may match."""
        if (at := self._named(pattern)) is not None:
            return [at]
        names = self._candidates(pattern) if is_glob(pattern) else ()
        found = {self._position[name] for name in names if fnmatchcase(name, pattern)}
        if "." in pattern:
            found.update(at for at in self.tables_like(pattern, self._unlisted) if self.jobs[at].spec.unlisted)
        return sorted(at for at in found if self.jobs[at].name.partition(".")[0] != own_table)

    def tables_like(self, pattern: str, among: Iterable[int] | None = None) -> list[int]:
        """Those that the pattern's part before its dot means."""
        head = pattern.partition(".")[0].lower()
        if not is_glob(head):
            return [self._tables[head]] if head in self._tables else []
        tables = self._tables.values() if among is None else among
        return [at for at in tables if fnmatchcase(self.jobs[at].name.lower(), head)]

    def link(self, at: int, parents: Sequence[int], undoes: int | None) -> None:
        self._edges += len(parents)
        if self._edges > MOST_EDGES and self._is_limited:
            raise OverflowError(f"more than {MOST_EDGES:,} dependencies")
        name, table, spec, _, item, file, _, variables = self.jobs[at]
        self.jobs[at] = Job(name, table, spec, parents, item, file, undoes, variables)

    def drop_circular_guesses(self) -> None:
        """A glob such as `*.eu` may match in any list, but not in one that is made after the job that waits for it."""
        guesses = [
            at for at in self._bundles.values() if self._unlisted and is_glob(self.jobs[at].name.partition(".")[0])
        ]
        children: dict[int, list[int]] = defaultdict(list)
        for at, job in enumerate(self.jobs if guesses else ()):
            for parent in job.parents:
                children[parent].append(at)
        for guess in (at for at in guesses if is_selection(self.jobs[at])):
            below, frontier = set[int](), [guess]
            while frontier:
                frontier += (found := set(children[frontier.pop()]) - below)
                below |= found
            job = self.jobs[guess]
            parents = [at for at in job.parents if at not in below or not self.jobs[at].spec.unlisted]
            self.jobs[guess] = bundle(job.name, parents or job.parents)

    def in_order(self, on_cycle: Callable[[list[Job]], None]) -> tuple[list[Job], list[int]]:
        """The jobs with parents first and otherwise as defined, and the new position of each old one."""
        jobs = self.jobs
        new_position = [-1] * len(jobs)
        ordered: list[Job] = []
        for root in range(len(jobs)):
            path = {root: iter(jobs[root].parents)} if new_position[root] < 0 else {}
            stack = list(path)
            while stack:
                at = stack[-1]
                for parent in path[at]:
                    if parent in path:
                        on_cycle([jobs[step] for step in stack[stack.index(parent) :]])
                        path = {step: iter(()) for step in stack}  # one report for each tangle
                        break
                    if new_position[parent] < 0:
                        path[parent] = iter(jobs[parent].parents)
                        stack.append(parent)
                        break
                else:
                    del path[stack.pop()]
                    new_position[at] = len(ordered)
                    name, table, spec, parents, item, file, undoes, variables = jobs[at]
                    parents = [new_position[parent] for parent in parents]
                    undoes = undoes if undoes is None else new_position[undoes]
                    ordered.append(Job(name, table, spec, parents, item, file, undoes, variables))
        return ordered, new_position

    def _add(self, job: Job) -> None:
        self.jobs.append(job)
        self._index(len(self.jobs) - 1)

    def _index(self, at: int) -> None:
        job = self.jobs[at]
        self._position[job.name] = at
        if job.item is None:
            self._tables[job.name.lower()] = at
            if job.spec.unlisted:
                self._unlisted.append(at)
        else:
            self._position.setdefault(f"{job.table}.{job.item}", at)

    def _named(self, pattern: str) -> int | None:
        table, dot, item = pattern.partition(".")
        if (at := self._tables.get(table.lower())) is None or not dot:
            return at
        name = f"{self.jobs[at].name}.{item}"
        at = None if item == "*" else self._position.get(name)
        if at is None and "[" in item:  # a variable's value has these escaped
            return self._position.get(re.sub(r"\[([*?[])\]", r"\1", name))
        return at

    def _candidates(self, pattern: str) -> list[str]:
        """The names that begin as the glob does, or those that end so if they are fewer."""
        if not self._sorted_names:
            self._sorted_names = sorted(self._position)
            self._sorted_backwards = sorted(name[::-1] for name in self._sorted_names)
        heads = _starting_with(self._sorted_names, _literal_prefix(pattern))
        tails = _starting_with(self._sorted_backwards, _literal_prefix(pattern[::-1]))
        self._compared += min(len(heads), len(tails))
        if self._compared > MOST_COMPARED and self._is_limited:
            raise OverflowError(f"the globs in after have to be compared with more than {MOST_COMPARED:,} names")
        if len(heads) <= len(tails):
            return [self._sorted_names[at] for at in heads]
        return [self._sorted_backwards[at][::-1] for at in tails]


def _starting_with(names: Sequence[str], prefix: str) -> range:
    return range(bisect_left(names, prefix), bisect_left(names, prefix + "\U0010ffff"))


def _literal_prefix(pattern: str) -> str:
    return "".join(takewhile(lambda char: char not in "*?[]", pattern))


def is_meant(name: str, pattern: str) -> bool:
    """For a name that may be in no graph any more. `load`, `lo*` and `load.*` all mean `load` and each of its items."""
    (table, _, item), (wanted_table, _, wanted) = name.partition("."), pattern.partition(".")
    if wanted and table.lower() == wanted_table.lower() and item in (wanted, safe_name(wanted)):
        return True
    return fnmatchcase(name, pattern) or fnmatchcase(table.lower(), pattern.lower().removesuffix(".*"))


def select(jobs: Sequence[Job], patterns: Sequence[str]) -> list[int]:
    """The jobs that a user means by these names, `each` tables or globs. For items not yet known, their job."""
    graph = Graph(list(jobs), range(len(jobs)))
    try:
        chosen, nodes = set(), [graph.find(pattern) for pattern in patterns]
    except (ValueError, OverflowError) as error:
        raise UsageError(str(error)) from None
    while nodes:
        at = nodes.pop()
        job = graph.jobs[at]
        if job.table:
            chosen.add(at)
        else:
            nodes += job.parents
    return sorted(chosen)


def marker_names(jobs: Sequence[Job], chosen: Iterable[int], pattern: str) -> list[str]:
    """For a hold or a kill of what `select` chose. An item can be named before its list is there, but not by a glob."""
    names, item = [], pattern.partition(".")[2]
    for job in (jobs[at] for at in chosen):
        if job.spec.unlisted and not is_meant(job.name, pattern):
            if is_glob(item):
                raise UsageError(f"the items of {job.name} are not yet known; name one of them exactly, or {job.name}")
            names.append(item_name(job.name, item))
        else:
            names.append(job.name)
    return names
