"""From job tables to the graph: items, globs, order and cycles."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from itertools import takewhile

from vsls.errors import UsageError
from vsls.model import Job, Spec
from vsls.text import did_you_mean, is_glob, quoted, safe_name

MOST_EDGES, MOST_COMPARED = 5_000_000, 20_000_000
_BUNDLE = Spec()


class Graph:
    def __init__(self, jobs: Sequence[Job] = ()) -> None:
        self.jobs = list(jobs)
        self._position = {job.name: at for at, job in enumerate(jobs) if not is_glob(job.name)}
        self._tables = {name.lower(): at for name, at in self._position.items() if "." not in name}
        self._sorted_names: list[str] = []
        self._sorted_backwards: list[str] = []
        self._edges = self._compared = 0
        self._hints_left = 20  # each one searches all names

    def add_table(self, name: str, spec: Spec, items: Sequence[tuple[str, str]] | None) -> range:
        """Add one job, or one for each (item, file), and return their positions."""
        first = len(self.jobs)
        if items is None:
            self._tables[name.lower()] = self._add(Job(name, name, spec, []))
            return range(first, first + 1)
        for item, file in items:
            self._add(Job(f"{name}.{safe_name(item)}", name, spec, [], item, file))
        positions = range(first, len(self.jobs))
        self._tables[name.lower()] = self._add(Job(name, "", _BUNDLE, list(positions)))
        return positions

    def find(self, pattern: str, child: Job | None = None, noun: str = "job") -> int:
        """The node that a name or a glob stands for. A glob leaves out the child's own table."""
        if pattern in self._position and not is_glob(pattern):
            return self._position[pattern]
        table, dot, item = pattern.partition(".")
        if table.lower() in self._tables:
            name = self.jobs[self._tables[table.lower()]].name
            for spelling in (f"{name}.{item}", f"{name}.{safe_name(item)}") if dot else (name,):
                if spelling in self._position and not is_glob(spelling):
                    return self._position[spelling]
        if is_glob(pattern):
            return self._find_glob(pattern, child.table if child else "")
        self._hints_left -= 1
        hint = did_you_mean(pattern, self._position) if self._hints_left > 0 else ""
        raise ValueError(f"unknown {noun} {quoted(pattern)}{hint}")

    def link(self, at: int, parents: Sequence[int], undoes: int | None) -> None:
        self._edges += len(parents)
        if self._edges > MOST_EDGES:
            raise OverflowError(f"more than {MOST_EDGES:,} dependencies")
        name, table, spec, _, item, file, _ = self.jobs[at]
        self.jobs[at] = Job(name, table, spec, parents, item, file, undoes)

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
                    name, table, spec, parents, item, file, undoes = jobs[at]
                    parents = [new_position[parent] for parent in parents]
                    undoes = undoes if undoes is None else new_position[undoes]
                    ordered.append(Job(name, table, spec, parents, item, file, undoes))
        return ordered, new_position

    def _add(self, job: Job) -> int:
        self._position[job.name] = len(self.jobs)
        self.jobs.append(job)
        return len(self.jobs) - 1

    def _find_glob(self, pattern: str, own_table: str) -> int:
        # Most globs can't match the child itself, and then one bundle serves every child.
        prefix = _literal_prefix(pattern)
        may_match_child = own_table and (own_table.startswith(prefix) or prefix.startswith(own_table + "."))
        key = f"{pattern}/{own_table}" if may_match_child else pattern
        if key not in self._position:
            matches = sorted(
                self._position[name]
                for name in self._candidates(pattern)
                if fnmatchcase(name, pattern) and name.partition(".")[0] != own_table
            )
            if not matches:
                raise ValueError(f"{quoted(pattern)} matches no job")
            self._position[key] = len(self.jobs)
            self.jobs.append(Job(pattern, "", _BUNDLE, []))
            self.link(self._position[key], matches, None)
        return self._position[key]

    def _candidates(self, pattern: str) -> list[str]:
        """The names that begin as the glob does, or those that end so if they are fewer."""
        if not self._sorted_names:
            self._sorted_names = sorted(self._position)
            self._sorted_backwards = sorted(name[::-1] for name in self._sorted_names)
        heads = _starting_with(self._sorted_names, _literal_prefix(pattern))
        tails = _starting_with(self._sorted_backwards, _literal_prefix(pattern[::-1]))
        self._compared += min(len(heads), len(tails))
        if self._compared > MOST_COMPARED:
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
    """The jobs that a user means by these names, `each` tables or globs."""
    graph = Graph(jobs)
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
