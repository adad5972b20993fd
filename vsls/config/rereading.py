"""What `resume` and `rerun` make of the lists that a run has stored, now that the job files were read anew."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from vsls.config.environment import Environment
from vsls.config.lists import Lister
from vsls.errors import NoSuchFile
from vsls.model import Definitions, Item, ItemList, Recipe
from vsls.plan import edits, renewal
from vsls.plan.again import owed_undos
from vsls.plan.plan import Plan
from vsls.plan.rule import State

_READ_AGAIN = ("each_line", "each_row")


class Reread(NamedTuple):
    definitions: Definitions
    anew: Sequence[str] = ()  # tables that had no items, and would have some now
    faults: Sequence[tuple[str, str]] = ()  # they matter unless that table's list is made anew anyway


def reread(earlier: Plan, built: Definitions, markers: set[str], environment: Environment, files: bool) -> Reread:
    """`built` has no lists yet. Without `files`, only a list whose keys were edited is read."""
    was = earlier.definitions
    had = {**_lists_of_format_1(was), **earlier.graph.lists}
    owed = owed_undos(earlier)
    kept = renewal.rows_to_keep(earlier, set(owed), was.recipes.keys() & built.recipes.keys())
    plan = Plan(built._replace(kept=kept), markers)
    lister, anew, faults = Lister(plan, environment), [], []
    changed: set[str] = set()
    for table, recipe in built.recipes.items():
        if table not in had:
            continue
        made, old = had[table], was.recipes.get(table)
        is_edited = recipe[:2] != (old[:2] if old else ("each_file", was.globbed[table]))
        is_edited |= bool(old and list(old.follows) != list(recipe.follows))
        try:
            wants_file = files and not recipe.follows and (recipe.key in _READ_AGAIN or not made.rows)
            if is_edited or wants_file or changed.intersection(recipe.follows):
                made = _found(lister, table, None if is_edited else made)
            if made.rows != had[table].rows or not old or _links_in(recipe) != _links_in(old):
                made = lister.complete(table, made)
                if had[table].rows and not made.rows and (verdict := lister.verdict_on_empty(table))[0] == State.FAILED:
                    raise ValueError(verdict[1])
                if made != had[table] or not old or recipe.each != old.each:
                    changed.add(table)
        except ValueError as error:
            faults.append((table, str(error)))
            if not old or _links_in(recipe) != _links_in(old):
                continue
            made = had[table]
        if made.rows and not had[table].rows:
            anew.append(table)
            made = had[table]
            changed.discard(table)
        plan.add_list(table, made)
    # A table that has no list here must not find an older one, or one that a live master is making by the old keys.
    edited = {table for table, old in was.recipes.items() if _all_in(old) != _all_in(built.recipes.get(table))}
    dropped = (had.keys() | edited) - plan.graph.lists.keys()
    editions = renewal.next_editions(renewal.next_editions(was.editions, dropped), changed, f"-{os.urandom(4).hex()}")
    built = built._replace(lists=plan.graph.lists, editions=editions)
    if changed:
        stale = {*built.stale, *edits.stale_by_lists(earlier, plan, changed)}
        built = built._replace(stale=sorted(stale), owed=sorted({*built.owed, *owed}), kept=kept)
    return Reread(built, anew, faults)


def _found(lister: Lister, table: str, if_gone: ItemList | None) -> ItemList:
    try:
        return lister.find(table)
    except NoSuchFile:
        if if_gone is None:
            raise
        return if_gone


def _all_in(recipe: Recipe | None) -> object:
    return recipe and (recipe[:2], list(recipe.follows), _links_in(recipe))


def _links_in(recipe: Recipe) -> object:
    return list(recipe.each.items()), list(recipe.after), recipe.undoes


def _lists_of_format_1(definitions: Definitions) -> dict[str, ItemList]:
    """There, the items of an each_file are among the jobs."""
    rows = defaultdict(list)
    for job in definitions.jobs if definitions.globbed else ():
        if job.file:
            rows[job.table].append(Item(job.item or "", job.file))
    return {table: ItemList(found) for table, found in rows.items()}
