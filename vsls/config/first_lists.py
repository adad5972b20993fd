"""For `check`: the lists that a run would make before any job has run."""

from __future__ import annotations

from vsls.config.awaited import awaited_files
from vsls.config.checks import Checks
from vsls.config.environment import Environment
from vsls.config.lists import Lister
from vsls.config.tables import Tables
from vsls.host.identity import is_this_host
from vsls.model import Definitions
from vsls.plan.growth import GrowingGraph
from vsls.plan.plan import Plan
from vsls.plan.rule import State
from vsls.text import quoted


def check_first_lists(tables: Tables, built: Definitions, environment: Environment) -> GrowingGraph:
    """The graph with those lists. Raises DefinitionError."""
    if not built.recipes:
        return GrowingGraph(built)
    plan, faults = Plan(built, ()), tables.faults
    lister, checks = Lister(plan, environment), Checks(environment, faults)
    for table, recipe in built.recipes.items():
        job, follows = plan.graph.as_written(table), recipe.follows
        try:
            if follows:
                if not all(plan.graph.items(other) for other in follows) or job.spec.made_later:
                    continue
            elif (
                plan.state_of(table) != State.READY
                or not is_this_host(job.spec.host)
                or awaited_files(job, environment, set())[0]
            ):
                continue
            plan.add_list(table, lister.make(table))
        except ValueError as error:
            faults.add(table, recipe.key, str(error))
            continue
        if items := [plan.jobs[at] for at in plan.graph.items(table)]:
            checks.check_items(items)
            if name := next(filter(None, map(plan.unmatched_parent, items)), ""):
                faults.add(table, "after", f"unknown parent {quoted(name)}")
        elif (verdict := lister.verdict_on_empty(table))[0] == State.FAILED:
            faults.add(table, recipe.key, verdict[1])
    faults.raise_any()
    return plan.graph
