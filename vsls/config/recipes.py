"""A table whose items are found during the run: what it needs before its list, and what each item needs."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence

from vsls.config.environment import OF_ITEM, PLACE, Environment
from vsls.config.variables import names_in
from vsls.model import Job, Recipe, Spec


class ItemVariables:
    """Tells which texts of a table depend on the item, before any item is known."""

    def __init__(self, environment: Environment, spec: Spec, names: Sequence[str], has_columns: bool) -> None:
        """`names` are the variables that each item is known to have. A sheet's columns can be any that are not set."""
        self._names, self._has_columns = {*OF_ITEM, PLACE, *names}, has_columns
        self._has_own_files, self._set = False, {*environment.of(Job("", "", Spec(), ())), *spec.env}
        shared_files = [template for template in spec.env_file if not self.are_in(template)]
        self._has_own_files = len(shared_files) < len(spec.env_file)
        self._set.update(environment.of(Job("", "", Spec(env_file=shared_files), ()), lambda _: None))
        shared = {}
        for name, template in spec.env.items():
            if self.are_in(template):
                self._names.add(name)
            else:
                shared[name] = template
        self.shared = spec._replace(env=shared, env_file=shared_files)

    def are_in(self, template: str) -> bool:
        return any(name in self._names or self._may_come_with_item(name) for name in names_in(template))

    def _may_come_with_item(self, name: str) -> bool:
        return name not in self._set and (self._has_own_files or (self._has_columns and name == name.lower()))

    def split(self, spec: Spec) -> tuple[Spec, Spec]:
        """The keys of the job that makes the list, and those of its items."""
        before = [template for template in spec.wait_for if not self.are_in(template)]
        host = spec.host if spec.slurm is None else ()
        listing = self.shared._replace(wait_for=before, host=host, slurm=None, lock=(), flock=(), parallel=0, weight=1)
        return listing._replace(unlisted=True), spec._replace(wait_for=list(filter(self.are_in, spec.wait_for)))


def with_shared_lists(jobs: list[Job], recipes: Mapping[str, Recipe], environment: Environment) -> dict[str, Recipe]:
    """The recipes, parents first. A table that would find the same as one above it follows that one instead.

    For each_file any ancestor counts, and else a table that it is linked to. Those become parents in `jobs`.
    """
    position = {job.name: at for at, job in enumerate(jobs) if job.spec.unlisted}
    alike: dict[object, list[str]] = defaultdict(list)
    for table, at in position.items():
        if recipes[table].key != "each_of":
            alike[recipes[table].key, _source_of(jobs[at], recipes[table], environment)].append(table)
    groups = [tables for tables in alike.values() if len(tables) > 1]
    sharing = [table for tables in groups for table in tables]
    bits = {table: 1 << number for number, table in enumerate(sharing)}
    above = [0] * len(jobs)
    for at, job in enumerate(jobs if groups else ()):
        for parent in job.parents:
            above[at] |= above[parent] | (bits.get(jobs[parent].name, 0) if jobs[parent].table else 0)
    result = {table: recipes[table] for table in position}
    for tables in groups:
        group = sum(bits[table] for table in tables)
        for table in tables:
            recipe, job, follows = recipes[table], jobs[position[table]], []
            left = above[position[table]] & group
            if recipe.key != "each_file":
                left &= _linked_bits(table, recipes, bits)
            while left:  # only the nearest
                follows.append(other := sharing[left.bit_length() - 1])
                left &= ~(bits[other] | above[position[other]] * (recipe.key == "each_file"))
            added = [other for other in follows if position[other] not in job.parents]
            jobs[position[table]] = job._replace(parents=[*job.parents, *(position[other] for other in added)])
            linked = list(dict.fromkeys([*recipe.linked, *follows]))
            result[table] = recipe._replace(follows=follows, linked=linked, by_item=[*recipe.by_item, *added])
    return result


def _linked_bits(table: str, recipes: Mapping[str, Recipe], bits: Mapping[str, int]) -> int:
    """The tables that it is linked to, also by way of jobs that only pass their items on."""
    found: set[str] = set()
    frontier = [table]
    while frontier:
        for other in set(recipes[frontier.pop()].linked).intersection(recipes) - found:
            found.add(other)
            frontier += [other] * (recipes[other].key == "each_of")
    return sum(bits.get(other, 0) for other in found)


def _source_of(job: Job, recipe: Recipe, environment: Environment) -> object:
    """Equal for two tables that name the same file or pattern."""
    if set(job.spec.made_later).intersection(job.spec.env_file) and names_in(recipe.source) - {"VSLS_SCRATCH"}:
        return recipe.source  # what it expands to is compared when the job's turn comes
    try:
        path = environment.path(recipe.source, environment.of(job, lambda _: None))
    except ValueError:
        return recipe.source
    return os.path.normpath(path) + "/" * path.endswith("/")
