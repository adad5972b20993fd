"""Making a job's list when its turn has come: from files, lines or rows, or from the list of another job."""

from __future__ import annotations

import os
import stat
from collections.abc import Mapping, Sequence
from glob import escape, iglob
from itertools import islice

from vsls.config import sheets
from vsls.config.environment import Environment, unless_unset
from vsls.config.items import MOST_JOBS, TOO_MANY_JOBS
from vsls.config.variables import expand
from vsls.errors import NoSuchFile
from vsls.model import Item, ItemList, Job, Recipe
from vsls.plan.choices import picks
from vsls.plan.graph import MOST_EDGES
from vsls.plan.growth import combinations_in, combined
from vsls.plan.plan import Plan
from vsls.plan.rule import State
from vsls.sharedfs.files import Files, catch_up, read_bytes
from vsls.text import is_glob, printable, quoted, safe_name

_MOST_TEXT = 128 << 20


class Lister:
    """Its methods raise ValueError with the reason for which the job is to fail."""

    def __init__(self, plan: Plan, environment: Environment) -> None:
        self._plan, self._graph, self._environment = plan, plan.graph, environment
        self._recipes = plan.definitions.recipes

    def make(self, table: str) -> ItemList:
        try:
            found = self.find(table)
        except ValueError:
            if table not in self._plan.definitions.kept:
                raise
            found = ItemList(())  # what is owed comes first
        return self.complete(table, found)

    def find(self, table: str) -> ItemList:
        """Only the rows."""
        recipe = self._recipes[table]
        if not recipe.follows:
            return self._read(table, recipe)
        first, *others = (self._list_to_follow(other) for other in recipe.follows)
        if recipe.key == "each_of":
            return ItemList(
                [item for item, _ in combined(first.rows, self._recipes[recipe.source].each)], (), first.is_private
            )
        rows = first.rows
        for name, other in zip(recipe.follows[1:], others):
            if recipe.key != "each_file" and list(other.rows) != list(first.rows):
                raise ValueError(f"{_named(recipe)}: it changed between {recipe.follows[0]} and {name}")
            texts = {row.text for row in other.rows}
            rows = [row for row in rows if row.text in texts]
        return ItemList(rows, (), first.is_private)

    def complete(self, table: str, found: ItemList) -> ItemList:
        """With the rows that are owed and the parents that each item names, and checked against the limits."""
        recipe, rows = self._recipes[table], found.rows
        if kept := self._plan.definitions.kept.get(table):
            texts = {row.text for row in rows}
            rows = [*rows, *(row for row in kept if row.text not in texts)]
        try:
            self._check(table, recipe, rows)
            links = self._links(table, recipe, rows) if recipe.after or recipe.undoes else ()
        except OverflowError as error:
            raise ValueError(f"{_named(recipe)}: {error}, the limit") from None
        except ValueError as error:
            raise ValueError(f"{_named(recipe)}: {error}") from None
        return ItemList(rows, links, found.is_private)

    def verdict_on_empty(self, table: str) -> tuple[str, str]:
        """The job's state, and why."""
        recipe, job = self._recipes[table], self._graph.as_written(table)
        if job.undoes is not None and self._plan.has_to_undo(job):
            return State.FAILED, f"it has to undo {self._plan.jobs[job.undoes].name}, but has no items"
        if recipe.follows:  # that job has failed for it, if anyone was to
            return State.SKIPPED, f"{recipe.follows[0]} has no items"
        why = f"{_named(recipe)}: " + ("no file matches" if recipe.key == "each_file" else "it has no items")
        if recipe.allow_empty:
            return State.SKIPPED, why
        return State.FAILED, f"{why}; if that is no fault, set allow_empty = true"

    def _list_to_follow(self, table: str) -> ItemList:
        if table in self._graph.lists:
            return self._graph.lists[table]
        # One that was left out has made none, and we make it in its place.
        return self.find(table) if self._plan.state_of(table) in (State.DONE, State.SKIPPED) else ItemList(())

    def _read(self, table: str, recipe: Recipe) -> ItemList:
        # An env file may have lines that only an item can expand.
        variables, root = self._environment.of(self._graph.as_written(table), unless_unset), self._environment.root
        try:
            if recipe.key == "each_file":
                return ItemList(_files(root, recipe.source, variables))
            catch_up(path := self._environment.path(recipe.source, variables))
            if not stat.S_ISREG(os.stat(path).st_mode):
                raise ValueError("not a plain file" + "; for a folder's files, use each_file" * os.path.isdir(path))
            data = read_bytes(path, sheets.LARGEST + 1)
            if recipe.key == "each_line":
                return ItemList(sheets.lines_in(data))
            taken = {*variables, *recipe.spec.env, *recipe.each}
            return ItemList(sheets.rows_in(data, taken), (), not _is_public(path))
        except (OSError, ValueError) as error:
            kind = NoSuchFile if isinstance(error, FileNotFoundError) else ValueError
            raise kind(f"{_named(recipe)}: {error.strerror if isinstance(error, OSError) else error}") from None

    def _check(self, table: str, recipe: Recipe, rows: Sequence[Item]) -> None:
        times = combinations_in(recipe.each)
        if self._graph.count - 1 + len(rows) * times > MOST_JOBS:
            raise ValueError(f"with its {len(rows) * times:,} items the run would have {TOO_MANY_JOBS}")
        if len(rows) * times * len(self._graph.as_written(table).parents) > MOST_EDGES:
            raise OverflowError(f"more than {MOST_EDGES:,} dependencies")
        if recipe.each and rows:
            if len(rows) * times * (len(rows[0].variables) + len(recipe.each)) > sheets.MOST_CELLS:
                raise ValueError(f"its combinations have {sheets.TOO_MANY_CELLS}")
            if times * sum(len(row.text) + sum(map(len, row.variables.values())) for row in rows) > _MOST_TEXT:
                raise OverflowError(f"its combinations hold more than {_MOST_TEXT >> 20} MB")
            refuse_repeats([item for item, _ in combined(rows, recipe.each)])
        choices = self._plan.definitions.choices.get(table, ()) if rows else ()
        for pattern, _ in choices:
            items = (item.text for item, _ in combined(rows, recipe.each))
            if table not in self._plan.definitions.editions and not any(
                picks(pattern, f"{table}.{safe_name(text)}", text) for text in items
            ):
                raise ValueError(f"{quoted(pattern)}, as given to --only or --skip, is none of its items")

    def _links(self, table: str, recipe: Recipe, rows: Sequence[Item]) -> list[list[str]]:
        templates, links = [*recipe.after, *filter(None, [recipe.undoes])], []
        for item, _ in combined(rows, recipe.each):
            name = f"{table}.{safe_name(item.text)}"
            job = Job(name, table, recipe.spec, (), item.text, item.file, None, item.variables)
            faults: list[ValueError] = []  # those of an env file that is yet to be made may not matter here
            variables = self._environment.of(job, faults.append)
            try:
                links.append([expand(template, variables, as_glob=True) for template in templates])
            except ValueError as error:
                known = ", ".join(f"${name}" for name in islice(item.variables, 10))
                raise ValueError(f"after: {[*faults, error][0]}" + f"; its items have {known}" * bool(known)) from None
        if globs := {pattern for patterns in links for pattern in patterns if is_glob(pattern)}:
            # Once the list is stored, every reader has to find these.
            graph = self._graph.linked_graph(table, is_limited=True)
            if sum(len(graph.matches(pattern)) for pattern in globs) > MOST_EDGES:
                raise OverflowError(f"more than {MOST_EDGES:,} dependencies")
        return links


def refuse_repeats(items: Sequence[Item]) -> None:
    seen: set[str] = set()
    for item in items:
        if item.text in seen:
            raise ValueError(f"two combinations are both {quoted(item.text)}")
        seen.add(item.text)


def _named(recipe: Recipe) -> str:
    return f"{recipe.key} {printable(recipe.source)}"


def _files(root: str, pattern: str, variables: Mapping[str, str]) -> list[Item]:
    head, _, tail = pattern.partition("*")
    head, tail = expand(head, variables), expand("$$" + tail, variables)[1:]
    head = head.removeprefix(f"{root}/")  # another host may have the chain elsewhere
    folder, start = os.path.split(os.path.join(root, head))
    Files(folder).names(folder)  # to catch up, and for its errors, which a glob would take for no match
    prefix = os.path.join(os.path.realpath(folder), start)
    paths = sorted(islice(iglob(escape(prefix) + "*" + escape(tail)), MOST_JOBS + 1))
    return [Item(text, head + text + tail) for text in (path[len(prefix) : len(path) - len(tail)] for path in paths)]


def _is_public(path: str) -> bool:
    """Whether every user may read the file."""
    path, needed = os.path.realpath(path), stat.S_IROTH
    while os.stat(path).st_mode & needed:
        if path == "/":
            return True
        path, needed = os.path.dirname(path), stat.S_IXOTH
    return False
