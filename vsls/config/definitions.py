"""From the tables to the definitions of a run, with every fault that shows before anything runs."""

from __future__ import annotations

from collections.abc import Sequence

from vsls.config.addresses import addresses_of
from vsls.config.checks import Checks, made_later
from vsls.config.environment import Environment
from vsls.config.items import MOST_JOBS, TOO_MANY_JOBS
from vsls.config.listings import Listings, spec_of
from vsls.config.recipes import ItemVariables, with_shared_lists
from vsls.config.tables import Tables
from vsls.config.toml import Table
from vsls.config.variables import Unset, as_wildcards, expand
from vsls.model import Definitions, Job, Recipe, Run, Spec
from vsls.plan.graph import Graph
from vsls.text import quoted


def build(tables: Tables, environment: Environment, thorough: bool = False) -> Definitions:
    return _Builder(tables, environment, thorough=thorough).build()


def outline(tables: Tables, root: str, check_steps: bool = True) -> Definitions:
    """The graph as far as it is known without a run, whose variables may be unset."""
    return _Builder(tables, Environment(root, Run("ID"), {}), outline=True).build(check_steps)


class _Builder:
    def __init__(self, tables: Tables, environment: Environment, outline: bool = False, thorough: bool = False) -> None:
        self.outline, self.thorough = outline, thorough
        self.tables, self.faults, self.environment = tables, tables.faults, environment
        self.graph = Graph([])
        self.listings = Listings(tables, environment)
        self.checks = Checks(environment, tables.faults)
        self.recipes: dict[str, Recipe] = {}
        self.item_variables: dict[str, ItemVariables] = {}  # of the tables with a recipe

    def build(self, check_steps: bool = True) -> Definitions:
        tables, graph = self.tables, self.graph
        positions, count = {}, 0
        for name, table in tables.jobs.items():
            positions[name] = self._add(name, table)
            count += len(positions[name])
            if count > MOST_JOBS:
                self.faults.add(name, "", TOO_MANY_JOBS)
                self.faults.raise_any()
        try:
            for name, table in tables.jobs.items():
                if name in self.recipes:
                    self._link_unlisted(name, table, positions[name][0])
                elif "after" in table or "undoes" in table or "each_of" in table:
                    self._link(name, table, positions[name])
                if check_steps and positions[name]:
                    self._check(name, positions[name])
            if not self.outline:
                self._check_notifiers()
            ends = [self._find("master", "end_after", name) for name in tables.master.get("end_after", ())]
        except OverflowError as error:
            self.faults.add("", "", f"{error}, the limit")
            self.faults.raise_any()
        graph.drop_circular_guesses()
        jobs, new_position = graph.in_order(self._report_cycle)
        self.faults.raise_any()
        recipes = with_shared_lists(jobs, self.recipes, self.environment) if self.recipes else {}
        return Definitions(jobs, tables.settings, [new_position[at] for at in ends if at is not None], recipes=recipes)

    def _add(self, name: str, table: Table) -> range:
        spec = spec_of(table)
        if spec.slurm is not None and self.environment.is_local:
            spec = spec._replace(slurm=None, host=())
        if (spec.step or spec.env_file) and (later := made_later(spec, self.environment)):
            spec = spec._replace(made_later=later)
        if not (listing := self.listings.of(name)):
            return self.graph.add_table(name, spec, None)
        if listing.items is not None:
            return self.graph.add_table(name, spec, listing.items)
        self.item_variables[name] = ItemVariables(self.environment, spec, listing.names, listing.has_columns)
        before, of_items = self.item_variables[name].split(spec)
        allow_empty = table.get("allow_empty", False)
        self.recipes[name] = Recipe(listing.key, listing.source, of_items, listing.each, allow_empty)
        return self.graph.add_table(name, before, None)

    def _link(self, name: str, table: Table, positions: range) -> None:
        templates, listing = _templates_in(table), self.listings.of(name)
        varies = any("$" in text for _, text in templates)
        found: list[int | None] = []
        for number, at in enumerate(positions):
            job = self.graph.jobs[at]
            if varies or not found:
                try:
                    variables = self._variables(job) if varies else {}
                    found = [self._find(name, key, expand(text, variables, True)) for key, text in templates]
                except ValueError as error:
                    if not self.outline:
                        self.faults.add(name, "after", str(error))
                    return
            own = [self._find(name, "each_of", listing.parent_of(number))] if listing and listing.source else []
            parents = [parent for parent in dict.fromkeys([*own, *found]) if parent is not None]
            self.graph.link(at, parents, found[-1] if "undoes" in table else None)

    def _link_unlisted(self, name: str, table: Table, at: int) -> None:
        """What is named through the item counts with its whole table, until the list is there."""
        job, recipe, of_item = self.graph.jobs[at], self.recipes[name], self.item_variables[name]
        follows = [recipe.source] * (recipe.key == "each_of")
        whole, linked, undoes = [], [self.graph.find(other) for other in follows], None
        for key, text in _templates_in(table):
            try:
                if of_item.are_in(text):
                    linked += (found := self._tables_named(name, text))
                    recipe = (
                        recipe._replace(undoes=text)
                        if key == "undoes"
                        else recipe._replace(after=[*recipe.after, text])
                    )
                else:
                    node = self._find(name, key, expand(text, self._variables(job), True))
                    whole += (found := [] if node is None else [node])
                if key == "undoes" and found:
                    undoes = (
                        found[0] if len(found) == 1 else self._find(name, key, as_wildcards(text).partition(".")[0])
                    )
            except ValueError as error:
                if not self.outline and self.tables.all_parsed:
                    self.faults.add(name, key, str(error))
        names = {node: self.graph.jobs[node].name for node in linked}
        by_item = [other for node, other in names.items() if node not in whole]
        self.recipes[name] = recipe._replace(linked=list(names.values()), by_item=by_item, follows=follows)
        self.graph.link(at, list(dict.fromkeys([*whole, *linked, *([] if undoes is None else [undoes])])), undoes)

    def _tables_named(self, name: str, template: str) -> list[int]:
        """Those whose jobs a text that depends on the item may name."""
        pattern = as_wildcards(template)
        found = [at for at in self.graph.tables_like(pattern) if self.graph.jobs[at].name != name]
        if not found:
            self.graph.find(pattern.partition(".")[0], name, "parent")  # for its error
            raise ValueError(f"{quoted(template)}: items that are found during the run can't wait for each other")
        return found

    def _variables(self, job: Job) -> dict[str, str]:
        return self.environment.of(job, (lambda _: None) if job.spec.made_later or job.spec.unlisted else None)

    def _find(self, table: str, key: str, pattern: str) -> int | None:
        try:
            return self.graph.find(pattern, table * (table != "master"), "parent" if key == "after" else "job")
        except ValueError as error:
            if self.tables.all_parsed:
                self.faults.add(table, key, str(error) if key == "after" else f"{key}: {error}")
            return None

    def _check(self, name: str, positions: range) -> None:
        job = self.graph.jobs[positions[0]]
        spec = self.recipes[name].spec if name in self.recipes else job.spec
        if self.outline:
            step = spec.step if "$" not in spec.step and "/" in spec.step else ""
            self.checks.check(job._replace(spec=Spec(step=step, host=spec.host, made_later=spec.made_later)))
        elif name in self.recipes:
            shared, waits = job.spec, [*job.spec.wait_for, *spec.wait_for]
            job = job._replace(
                spec=spec._replace(env=shared.env, env_file=shared.env_file, wait_for=waits, unlisted=True)
            )
            self.checks.check(job, self.item_variables[name].are_in)
            self.checks.check_source(job, self.recipes[name])
        else:
            self.checks.check_items(self.graph.jobs[positions.start : positions.stop])

    def _check_notifiers(self) -> None:
        for name, table in self.tables.notifiers.items():
            # A secret that this shell lacks must not keep the jobs from running; `check` insists on it.
            variables, cause = self.environment.of_notifier(table)
            try:
                addresses_of(table, variables)
            except ValueError as error:
                if self.thorough or not isinstance(error, Unset):
                    self.faults.add(f"notify.{name}", str(error).partition(":")[0], f"{error}{cause}")

    def _report_cycle(self, path: Sequence[Job]) -> None:
        jobs = [job for job in path if job.table]
        names = [job.name for job in (*jobs, jobs[0])]
        shown = names if len(names) <= 20 else [*names[:10], "...", *names[-3:]]
        self.faults.add(jobs[0].table, "after", "cycle: " + " -> ".join(shown))


def _templates_in(table: Table) -> list[tuple[str, str]]:
    """Those that name parents, each with its key. That of `undoes` comes last."""
    undoes = [("undoes", table["undoes"])] if "undoes" in table else []
    return [*(("after", text) for text in table.get("after", ())), *undoes]
