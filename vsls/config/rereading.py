"""What `resume` and `rerun` make of the lists that a run has stored, now that the job files were read anew."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from vsls.config.environment import Environment
from vsls.config.lists import Lister
from vsls.errors import NoSuchFile
from vsls.host.identity import is_this_host
from vsls.model import Definitions, Item, ItemList, Recipe
from vsls.plan import edits, renewal
from vsls.plan.again import owed_undos
from vsls.plan.marks import OUTCOME, START
from vsls.plan.plan import Plan
from vsls.plan.rule import State
from vsls.text import some_of


class Reread(NamedTuple):
    definitions: Definitions
    anew: Sequence[str] = ()  # tables whose lists can only be made when their turn comes again
    faults: Sequence[tuple[str, str]] = ()  # they matter unless that table's list is made anew anyway
    notices: Sequence[str] = ()


def reread(earlier: Plan, built: Definitions, markers: set[str], environment: Environment, files: bool) -> Reread:
    """`built` has no lists yet. Without `files`, only a list whose keys were edited is read."""
    was, owed = earlier.definitions, owed_undos(earlier)
    kept = renewal.rows_to_keep(earlier, set(owed), was.recipes.keys() & built.recipes.keys())
    reader = _Reader(was, Plan(built._replace(kept=kept), markers), environment, files)
    had = {**_lists_of_format_1(was), **earlier.graph.lists}
    begun = {job.table for job in earlier.jobs if earlier.marks.get(job.name, 0) & (START | OUTCOME)}
    for table in built.recipes:
        if table in had:
            reader.go_over(table, had[table])
        elif table not in was.recipes and table in begun:  # it ran without such a list
            reader.anew.append(table)
    lists = reader.plan.graph.lists
    # A table that has no list here must not find an older one, or one that a live master is making by the old keys.
    edited = {table for table, old in was.recipes.items() if _keys_in(old) != _keys_in(built.recipes.get(table))}
    editions = renewal.next_editions(was.editions, (had.keys() | edited) - lists.keys())
    built = built._replace(
        lists=lists, editions=renewal.next_editions(editions, reader.changed, f"-{os.urandom(4).hex()}")
    )
    if reader.changed or reader.anew:
        # Those to be made anew are named too, in case a crash comes before the request for them.
        stale = {*built.stale, *reader.anew, *edits.stale_by_lists(earlier, reader.plan, reader.changed)}
        built = built._replace(stale=sorted(stale), owed=sorted({*built.owed, *owed}), kept=kept)
    return Reread(built, reader.anew, reader.faults, reader.notices)


class _Reader:
    """Gives `plan` each list as it is to be now, parents first."""

    def __init__(self, was: Definitions, plan: Plan, environment: Environment, files: bool) -> None:
        self.plan, self._was, self._lister, self._reads_files = plan, was, Lister(plan, environment), files
        self.changed: set[str] = set()
        self.anew: list[str] = []
        self.faults: list[tuple[str, str]] = []
        self.notices: list[str] = []

    def go_over(self, table: str, stored: ItemList) -> None:
        recipe = self.plan.definitions.recipes[table]
        # In format 1 there are only a pattern and its files.
        old = self._was.recipes.get(table) or recipe._replace(key="each_file", source=self._was.globbed.get(table, ""))
        is_edited = _source_in(recipe) != _source_in(old)
        needs_links = table not in self._was.recipes or _links_in(recipe) != _links_in(old)
        try:
            if is_edited and not self._can_find(table, recipe):
                self.anew.append(table)
                return
            made = self._lister.find(table) if is_edited else self._read_again(table, recipe, stored)
            if made.rows and not stored.rows:  # its marker has to go first
                self.anew.append(table)
                return
            made = self._lister.complete(table, made) if needs_links or made.rows != stored.rows else stored
        except ValueError as error:
            self.faults.append((table, str(error)))
            if not needs_links:
                self.plan.add_list(table, stored)
            return
        self.plan.add_list(table, made)
        if needs_links or made != stored:
            self.changed.add(table)
        if made.rows != stored.rows and not made.taken_from:
            self.notices.append(f"{table}: {_difference(stored, made)}")
        if stored.rows and not made.rows and (verdict := self._lister.verdict_on_empty(table))[0] == State.FAILED:
            self.faults.append((table, verdict[1]))

    def _can_find(self, table: str, recipe: Recipe) -> bool:
        if recipe.follows:
            return all(other in self.plan.graph.lists for other in recipe.follows)
        return is_this_host(self.plan.graph.as_written(table).spec.host)

    def _read_again(self, table: str, recipe: Recipe, stored: ItemList) -> ItemList:
        if stored.taken_from:
            is_due = not self.changed.isdisjoint(recipe.follows) and self._can_find(table, recipe)
        else:
            is_due = self._reads_files and (recipe.key != "each_file" or not stored.rows)
            is_due = is_due and is_this_host(self.plan.graph.as_written(table).spec.host)
        try:
            return self._lister.find(table) if is_due else stored
        except NoSuchFile:
            self.notices.append(f"{table}: {recipe.source} is gone, so the stored list stands")
            return stored


def _difference(before: ItemList, after: ItemList) -> str:
    old, new = ({row.text: row for row in made.rows} for made in (before, after))
    kinds = {
        "new": [text for text in new if text not in old],
        "changed": [text for text, row in new.items() if old.get(text, row) != row],
        "dropped": [text for text in old if text not in new],
    }
    return "; ".join(f"{kind}: {some_of(texts)}" for kind, texts in kinds.items() if texts) or "only the order is new"


def _keys_in(recipe: Recipe | None) -> object:
    return recipe and (_source_in(recipe), _links_in(recipe))


def _source_in(recipe: Recipe) -> object:
    return recipe.key, recipe.source, list(recipe.follows)


def _links_in(recipe: Recipe) -> object:
    return list(recipe.each.items()), list(recipe.after), recipe.undoes


def _lists_of_format_1(definitions: Definitions) -> dict[str, ItemList]:
    """There, the items of an each_file are among the jobs."""
    rows = defaultdict(list)
    for job in definitions.jobs if definitions.globbed else ():
        if job.file:
            rows[job.table].append(Item(job.item or "", job.file))
    return {table: ItemList(found) for table, found in rows.items()}
