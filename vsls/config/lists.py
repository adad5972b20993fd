"""Making a job's list when its turn has come: from files, lines or rows, or from the list of another job."""

from __future__ import annotations

import os
import stat
from collections.abc import Mapping, Sequence
from glob import escape, iglob
from itertools import islice

from vsls.config import sheets
from vsls.config.environment import Environment, unless_unset, what_items_have
from vsls.config.items import MOST_JOBS, TOO_MANY_JOBS
from vsls.config.variables import expand
from vsls.errors import NoSuchFile
from vsls.model import Item, ItemList, Job, Recipe
from vsls.plan.choices import unmatched_choice
from vsls.plan.graph import MOST_EDGES
from vsls.plan.growth import combinations_in, combined
from vsls.plan.plan import Plan
from vsls.plan.renewal import with_linked
from vsls.plan.rule import State
from vsls.sharedfs.files import Files, catch_up, read_bytes
from vsls.text import is_glob, item_name, printable, quoted

_MOST_TEXT = 128 << 20


class Lister:
    """Its methods raise ValueError with the reason for which the job is to fail."""

    def __init__(self, plan: Plan, environment: Environment) -> None:
        self._plan, self._graph, self._environment = plan, plan.graph, environment
        self._recipes = plan.definitions.recipes

    def make(self, table: str) -> ItemList:
        definitions = self._plan.definitions
        try:
            found = self.find(table)
        except ValueError:
            if table not in definitions.kept:
                raise
            found = ItemList(())  # what is owed comes first
        made = self.complete(table, found)
        if made.rows and table in definitions.choices:
            items = [item.text for item, _ in combined(made.rows, self._recipes[table].each)]
            if pattern := unmatched_choice(definitions, table, items):
                ways = f"`vsls start` anew, or `vsls rerun {table}` for all its items"
                raise ValueError(
                    f"{quoted(pattern)}, as given to --only, --skip or rerun, is none of its items; {ways}"
                )
        return made

    def first_needed(self, table: str) -> str:
        """The table itself, or the one whose items it takes if that was left out and has made no list."""
        recipe = self._recipes[table]
        is_missing = recipe.key == "each_of" and recipe.source not in self._graph.lists
        if is_missing and self._plan.state_of(recipe.source) in (State.DONE, State.SKIPPED):
            return self.first_needed(recipe.source)
        return table

    def find(self, table: str) -> ItemList:
        """Only the rows."""
        recipe, lists = self._recipes[table], self._graph.lists
        if recipe.key == "each_of":
            source = lists.get(recipe.source, ItemList(()))
            items = [item for item, _ in combined(source.rows, self._recipes[recipe.source].each)]
            return ItemList(items, (), source.is_private, taken_from=recipe.source)
        # An env file may have lines that only an item can expand.
        variables = self._environment.of(self._graph.as_written(table), unless_unset)
        try:
            origin = self._origin(recipe, variables)
            shared = [name for name in recipe.follows if name in lists and lists[name].origin in ("", origin)]
            found = self._shared(recipe, shared) if shared else self._read(recipe, variables)
        except (OSError, ValueError) as error:
            if not isinstance(error, FileNotFoundError):
                raise ValueError(
                    f"{_named(recipe)}: {error.strerror if isinstance(error, OSError) else error}"
                ) from None
            raise NoSuchFile(f"{_named(recipe)}: {error.strerror}{self._hint(table)}") from None
        return found._replace(origin=origin)

    def complete(self, table: str, found: ItemList) -> ItemList:
        """With the rows that are owed and the parents that each item names, and checked against the limits."""
        recipe, rows = self._recipes[table], found.rows
        self._refuse_if_owed_otherwise(table, rows)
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
        return found._replace(rows=rows, links=links)

    def verdict_on_empty(self, table: str) -> tuple[str, str]:
        """The job's state, and why."""
        recipe, job = self._recipes[table], self._graph.as_written(table)
        if job.undoes is not None and self._plan.has_to_undo(job):
            return State.FAILED, f"it has to undo {self._plan.jobs[job.undoes].name}, but has no items"
        while source := self._graph.lists[table].taken_from:
            if source not in self._plan.left_out or source not in self._graph.lists:
                return State.SKIPPED, f"{source} has no items"  # that job has failed for it, if anyone was to
            table, recipe = source, self._recipes[source]
        why = "it has no items"
        if recipe.key == "each_file":
            folder = os.path.dirname(
                os.path.join(self._environment.root, self._graph.lists[table].origin.partition("*")[0])
            )
            why = "no file matches" + ", as the folder is missing" * (not os.path.isdir(folder)) + self._hint(table)
        if recipe.allow_empty:
            return State.SKIPPED, f"{_named(recipe)}: {why}"
        return State.FAILED, f"{_named(recipe)}: {why}; if that is no fault, set allow_empty = true"

    def _hint(self, table: str) -> str:
        is_early = "VSLS_SCRATCH" in self._recipes[table].source and not self._graph.awaited_parents(table)
        return "; name the job that makes it in `after`" * is_early

    def _origin(self, recipe: Recipe, variables: Mapping[str, str]) -> str:
        """The same on a host that has the chain elsewhere."""
        return os.path.normpath(self._environment.path(recipe.source, variables)).removeprefix(
            f"{self._environment.root}/"
        )

    def _shared(self, recipe: Recipe, tables: Sequence[str]) -> ItemList:
        first = self._graph.lists[tables[0]]
        rows = first.rows
        for name in tables[1:]:
            other = self._graph.lists[name].rows
            if recipe.key != "each_file" and list(other) != list(first.rows):
                raise ValueError(f"it changed between {tables[0]} and {name}")
            texts = {row.text for row in other}
            rows = [row for row in rows if row.text in texts]
        return ItemList(rows, (), first.is_private, taken_from=tables[0])

    def _read(self, recipe: Recipe, variables: Mapping[str, str]) -> ItemList:
        if recipe.key == "each_file":
            return ItemList(_files(self._environment.root, recipe.source, variables))
        catch_up(path := self._environment.path(recipe.source, variables))
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise ValueError("not a plain file" + "; for a folder's files, use each_file" * os.path.isdir(path))
        data = read_bytes(path, sheets.LARGEST + 1)
        if recipe.key == "each_line":
            return ItemList(sheets.lines_in(data))
        return ItemList(sheets.rows_in(data, {*variables, *recipe.spec.env, *recipe.each}), (), not _is_public(path))

    def _refuse_if_owed_otherwise(self, table: str, rows: Sequence[Item]) -> None:
        """One job can't undo two starts that had different values."""
        kept = self._plan.definitions.kept
        for undo in kept.keys() & (with_linked(self._plan, [table], alone=True) - {table} if kept else ()):
            now = {one.text: one.variables for pair in combined(rows, self._recipes[table].each) for one in pair}
            for row in kept[undo]:
                if any(row.variables.get(name, value) != value for name, value in now.get(row.text, {}).items()):
                    raise ValueError(
                        f"{item_name(undo, row.text)} has yet to undo what was done with the old values of "
                        f"{quoted(row.text)}; that row can change once it has"
                    )

    def _check(self, table: str, recipe: Recipe, rows: Sequence[Item]) -> None:
        times = combinations_in(recipe.each)
        if self._graph.count - 1 + len(rows) * times > MOST_JOBS:
            raise ValueError(f"with its {len(rows) * times:,} items the run would have {TOO_MANY_JOBS}")
        if len(rows) * times * len(self._graph.as_written(table).parents) > MOST_EDGES:
            raise OverflowError(f"more than {MOST_EDGES:,} dependencies")
        if twice := [
            name for row in rows[:1] for name in row.variables if name in recipe.each or name in recipe.spec.env
        ]:
            raise ValueError(f"the column would replace ${twice[0]}, which this job sets itself; rename one of them")
        if recipe.each and rows:
            if len(rows) * times * (len(rows[0].variables) + len(recipe.each)) > sheets.MOST_CELLS:
                raise ValueError(f"its combinations have {sheets.TOO_MANY_CELLS}")
            if times * sum(len(row.text) + sum(map(len, row.variables.values())) for row in rows) > _MOST_TEXT:
                raise OverflowError(f"its combinations hold more than {_MOST_TEXT >> 20} MB")
            refuse_repeats([item for item, _ in combined(rows, recipe.each)])

    def _links(self, table: str, recipe: Recipe, rows: Sequence[Item]) -> list[list[str]]:
        templates, links = [*recipe.after, *filter(None, [recipe.undoes])], []
        for item, _ in combined(rows, recipe.each):
            name = item_name(table, item.text)
            job = Job(name, table, recipe.spec, (), item.text, item.file, None, item.variables)
            faults: list[ValueError] = []  # those of an env file that is yet to be made may not matter here
            variables = self._environment.of(job, faults.append)
            try:
                links.append([expand(template, variables, as_glob=True) for template in templates])
            except ValueError as error:
                raise ValueError(f"after: {[*faults, error][0]}{what_items_have(job, error)}") from None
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
