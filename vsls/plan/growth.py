"""A run's graph, which grows by each list that is made. The same lists give the same graph in whatever order they come.

Nodes are only appended, so a position stays valid. `order` has the parents first.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from math import prod

from vsls.model import Definitions, Item, ItemList, Job
from vsls.plan.graph import Graph, bundle, is_selection
from vsls.text import escaped, item_name


def combined(rows: Sequence[Item] | None, each: Mapping[str, Sequence[str]]) -> Iterator[tuple[Item, Item]]:
    """Every row with every combination of `each`, and the row beside it. None stands for no rows at all."""
    if not each:
        yield from zip(rows or (), rows or ())
        return
    for row in [Item("")] if rows is None else rows:
        for values in product(*each.values()):
            text = ".".join(values if rows is None else (row.text, *values))
            yield Item(text, row.file, {**row.variables, **dict(zip(each, values))}), row


def combinations_in(each: Mapping[str, Sequence[str]]) -> int:
    return prod(map(len, each.values()))


class GrowingGraph:
    def __init__(self, definitions: Definitions) -> None:
        self._written, self._recipes = definitions.jobs, definitions.recipes
        self.jobs = list(definitions.jobs)
        self.position = {job.name: at for at, job in enumerate(self.jobs) if job.table or not is_selection(job)}
        self.lists: dict[str, ItemList] = {}
        self.count = sum(bool(job.table) for job in self.jobs)
        self.unmatched: set[int] = set()  # selections that turned out to pick no item; they wait for its whole table
        self._added: dict[int, range] = {}  # by the table's position
        self._selections: dict[int, list[int]] = defaultdict(list)  # that wait for a table's list
        self._note_selections(range(len(self.jobs) if self._recipes else 0))
        for table in self._recipes:
            if table in definitions.lists:
                self.add(table, definitions.lists[table])

    def order(self) -> Iterable[int]:
        if not self._added:
            return range(len(self.jobs))
        return (at for written in range(len(self._written)) for at in (*self._added.get(written, ()), written))

    def as_written(self, table: str) -> Job:
        """The one job that a table with a recipe is at first."""
        return self._written[self.position[table]]

    def awaited_parents(self, table: str) -> list[int]:
        """Those that have to end before its list is made."""
        by_item = set(self._recipes[table].by_item)
        return [at for at in self.as_written(table).parents if self.jobs[at].name not in by_item]

    def items(self, table: str) -> Sequence[int]:
        job = self.jobs[self.position[table]]
        return () if job.table else job.parents

    def add(self, table: str, made: ItemList) -> dict[int, Sequence[int]]:
        """Returns the older nodes whose parents have changed, each with those that it had."""
        self.lists[table] = made
        if not made.rows:
            return {}
        at, first = self.position[table], len(self.jobs)
        former = {at: self.jobs[at].parents}
        items = self._append_items(table, made)
        self.jobs[at], self._added[at] = bundle(table, items), range(first, len(self.jobs))
        self.count += len(items) - 1
        if made.links:
            self._note_selections(self._added[at])
        if selections := self._selections.pop(at, ()):
            graph = Graph(self.jobs, [at, *items], is_limited=False)
            for node in selections:
                name, former[node] = self.jobs[node].name, self.jobs[node].parents
                parents = [*(parent for parent in former[node] if parent != at), *graph.matches(name)]
                self.jobs[node] = bundle(name, parents or [at])
                self.unmatched.update(() if parents else [node])
        return former

    def linked_graph(self, table: str, is_limited: bool) -> Graph:
        """For finding the parents that the table's items name."""
        linked = self._recipes[table].linked
        graph = Graph(self.jobs, (at for name in linked for at in (self.position[name], *self.items(name))), is_limited)
        graph.hints_left = 0
        return graph

    def _append_items(self, table: str, made: ItemList) -> list[int]:
        recipe, jobs, items = self._recipes[table], self.jobs, []
        awaited, undoes = self.awaited_parents(table), self.as_written(table).undoes
        graph = self.linked_graph(table, is_limited=False) if made.links or recipe.key == "each_of" else None
        for number, (item, row) in enumerate(combined(made.rows, recipe.each)):
            parents = awaited
            if graph:
                own = [f"{recipe.source}.{escaped(row.text)}"] * (recipe.key == "each_of")
                found = [self._find(graph, table, name) for name in (*own, *(made.links[number] if made.links else ()))]
                parents, undoes = list(dict.fromkeys([*awaited, *found])), found[-1] if recipe.undoes else undoes
            name = item_name(table, item.text)
            self.position[name] = len(jobs)
            items.append(len(jobs))
            jobs.append(Job(name, table, recipe.spec, parents, item.text, item.file, undoes, item.variables))
        return items

    def _find(self, graph: Graph, table: str, pattern: str) -> int:
        try:
            return graph.find(pattern)
        except ValueError:
            self.unmatched.add(len(self.jobs))
            linked = [self.position[name] for name in self._recipes[table].linked]
            self.jobs.append(bundle(pattern, graph.tables_like(pattern) or linked))
            return len(self.jobs) - 1

    def _note_selections(self, nodes: Iterable[int]) -> None:
        for at in nodes:
            if is_selection(self.jobs[at]) and at not in self.unmatched:
                for parent in self.jobs[at].parents:
                    if self.jobs[parent].spec.unlisted:
                        self._selections[parent].append(at)
