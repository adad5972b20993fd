"""Which lists are made anew. To drop a list is to name a new edition of it, for which none is stored yet."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache

from vsls.model import Item
from vsls.plan.growth import combined
from vsls.plan.marks import END, SKIP
from vsls.plan.plan import Plan


def lists_below(plan: Plan, jobs: Collection[int]) -> set[str]:
    """The tables whose turn depends on one of these jobs. Items that were skipped as a whole by hand stay so."""
    is_reached = cache(lambda node: any(member in jobs for member in plan.members([node])))
    return {
        table
        for table in plan.definitions.recipes
        if any(map(is_reached, plan.graph.awaited_parents(table)))
        and not (plan.graph.items(table) and plan.marks.get(table, 0) & (END | SKIP))
    }


def with_linked(plan: Plan, tables: Iterable[str], alone: bool = False) -> set[str]:
    """And those that are linked to them item by item. If they go `alone`, only those that use their lists."""
    found = set(tables)
    for table, recipe in plan.definitions.recipes.items() if found else ():
        if not found.isdisjoint(recipe.follows if alone else recipe.linked):
            found.add(table)
    return found


def next_editions(editions: Mapping[str, str], tables: Iterable[str], token: str = "") -> dict[str, str]:
    """A `token` is for a list that is stored before its edition is named: a crash may leave it behind."""
    return {**editions, **{table: f"{number_of(editions.get(table, '')) + 1}{token}" for table in tables}}


def number_of(edition: str) -> int:
    return int(edition.partition("-")[0] or 0)


def by_item(plan: Plan, names: Iterable[str]) -> set[str]:
    """With the name of a table that has got its list replaced by those of its items."""
    lists, graph = plan.graph.lists, plan.graph
    tables = {name for name in names if name in lists and graph.items(name)}
    return {*(plan.jobs[at].name for table in tables for at in graph.items(table)), *set(names) - tables}


def rows_to_keep(plan: Plan, owed: Collection[str], tables: Iterable[str]) -> dict[str, Sequence[Item]]:
    """Of these `undoes` tables, the rows whose work is owed. They must run even if a new list lacks them."""
    definitions, graph = plan.definitions, plan.graph
    kept = {table: rows for table, rows in definitions.kept.items() if table in owed and table not in graph.lists}
    for table in tables:
        recipe, job = definitions.recipes[table], graph.as_written(table)
        if job.undoes is None:
            continue
        if graph.items(table):
            texts = {plan.jobs[at].item for at in graph.items(table) if plan.jobs[at].name in owed}
            rows = [row for item, row in combined(graph.lists[table].rows, recipe.each) if item.text in texts]
        else:
            rows = [*kept.get(table, ()), *(_rows_to_come(plan, table) if table in owed else ())]
        if rows:
            kept[table] = list({row.text: row for row in rows}.values())
    return kept


def _rows_to_come(plan: Plan, table: str) -> Iterable[Item]:
    """Those that a table without a list would take from the one that it follows."""
    recipe, graph = plan.definitions.recipes[table], plan.graph
    for other in recipe.follows:
        if other not in graph.lists:
            yield from _rows_to_come(plan, other)
            continue
        is_undone = bool(recipe.undoes) and graph.as_written(table).undoes == plan.position[other]
        for at, (item, row) in zip(
            graph.items(other), combined(graph.lists[other].rows, plan.definitions.recipes[other].each)
        ):
            if not is_undone or plan.has_acted(at):
                yield item if recipe.key == "each_of" else row
