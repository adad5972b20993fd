"""Which lists are made anew. To drop a list is to name a new edition of it, for which none is stored yet."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache

from vsls.model import Item
from vsls.plan.by_hand import IsByHand, has_own_markers, is_marked_by_hand
from vsls.plan.growth import combined
from vsls.plan.marks import KILL, LOST, OUTCOME
from vsls.plan.plan import Plan
from vsls.plan.request import Request


def lists_below(plan: Plan, jobs: Collection[int]) -> set[str]:
    """The tables whose turn depends on one of these jobs."""
    is_reached = cache(lambda node: any(member in jobs for member in plan.members([node])))
    return {table for table in plan.definitions.recipes if any(map(is_reached, plan.graph.awaited_parents(table)))}


def with_linked(plan: Plan, tables: Iterable[str], alone: bool = False) -> set[str]:
    """And those that are linked to them item by item. If they go `alone`, only those that use their lists."""
    found = set(tables)
    for table, recipe in plan.definitions.recipes.items() if found else ():
        if not found.isdisjoint(recipe.follows if alone else recipe.linked):
            found.add(table)
    return found


def with_lists(
    plan: Plan, request: Request, tables: Collection[str], is_by_hand: IsByHand, alone: bool = False
) -> Request:
    """Add these tables, those that ended without items and run again, and all whose lists depend on theirs."""
    jobs = set(request.jobs)
    ended = {table for table in jobs.intersection(plan.definitions.recipes) if plan.marks.get(table, 0) & OUTCOME}
    tops = {*tables, *(table for table in ended if not plan.graph.items(table))}
    anew = with_linked(plan, tops, alone)
    # After a job that runs alone, the items that follow its own keep their results, unless they undo it.
    cleared = {table for table in anew if table in tops or not alone or plan.graph.as_written(table).undoes is not None}
    added = sorted(table for table in cleared - jobs if not is_marked_by_hand(plan, table, is_by_hand))
    return Request([*request.jobs, *added], [*request.alone, *(added if alone else ())], sorted(anew))


def with_unknown_kills(plan: Plan, request: Request) -> Request:
    """For `resume`: a kill of an item that is not yet known was meant for the run's first try, like any other."""
    unknown = (name for name, marks in plan.marks.items() if marks & KILL and name not in plan.position)
    return request._replace(
        jobs=[*request.jobs, *(name for name in unknown if name.partition(".")[0] in plan.definitions.recipes)]
    )


def outdated_lists(plan: Plan, to_run: Collection[int]) -> set[str]:
    """The tables that had their turn before one of these jobs, and those that are linked to them."""
    recipes = plan.definitions.recipes
    had_turn = {table for table in recipes if table in plan.graph.lists or plan.marks.get(table, 0) & OUTCOME}
    early = lists_below(plan, to_run) & had_turn if had_turn else set()
    return with_linked(plan, early | (recipes.keys() & plan.definitions.stale))


def with_old_items(plan: Plan, request: Request, is_by_hand: IsByHand) -> Request:
    """The markers of a list that goes also name the items that the request's author did not know of."""
    tables = set(request.anew).intersection(request.jobs)
    names = [name for name in plan.marks if "." in name and name.partition(".")[0] in tables] if tables else ()
    old = (name for name in names if not plan.marks[name] & LOST and has_own_markers(plan, name, is_by_hand))
    return request._replace(jobs={*request.jobs, *old})


def dropped_items(plan: Plan, is_by_hand: IsByHand) -> list[str]:
    """Those that have left markers and are in their table's list no more."""
    lists = plan.graph.lists
    names = (name for name in plan.marks if name not in plan.position and name.partition(".")[0] in lists)
    return [name for name in names if has_own_markers(plan, name, is_by_hand)] if lists else []


def next_editions(editions: Mapping[str, str], tables: Iterable[str], token: str = "") -> dict[str, str]:
    """A `token` is for a list that is stored before its edition is named: a crash may leave it behind."""
    return {**editions, **{table: f"{number_of(editions.get(table, '')) + 1}{token}" for table in tables}}


def number_of(edition: str) -> int:
    return int(edition.partition("-")[0] or 0)


def with_items_named(plan: Plan, names: Iterable[str]) -> set[str]:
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
