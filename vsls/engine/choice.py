"""What `resume` or `rerun` is to store and ask for, given the job files as they are now. Nothing is written here."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from vsls.config import definitions
from vsls.config.rereading import Reread, reread
from vsls.config.tables import Tables
from vsls.engine.listener import Listener
from vsls.engine.stored_run import environment_of, refuse_if_partial
from vsls.errors import Busy, DefinitionError
from vsls.model import Definitions
from vsls.plan import again, choices, edits, renewal
from vsls.plan.by_hand import IsByHand
from vsls.plan.graph import is_meant, select
from vsls.plan.growth import GrowingGraph
from vsls.plan.marks import CANCELS, END, marker_name
from vsls.plan.plan import Plan
from vsls.plan.request import Request
from vsls.sharedfs import notes
from vsls.state import markers, runs, snapshots
from vsls.state.chain import Chain
from vsls.state.lists import with_newest_lists
from vsls.state.runs import RunState
from vsls.text import epoch_of, some_of


class Wish(NamedTuple):
    jobs: Sequence[str] = ()  # none for `resume`
    alone: bool = False
    run_id: str | None = None  # these two name an earlier run
    date: str = ""
    slots: int = 0


class Choice(NamedTuple):
    after: int  # the generation of the snapshot that it is based on
    definitions: Definitions
    request: Request


def choose(chain: Chain, state: RunState, tables: Tables, wish: Wish, listener: Listener) -> Choice:
    environment = environment_of(chain, state.run)
    generation, snapshot = snapshots.generation_of(chain, state.run.id), snapshots.load(chain, state.run.id)
    if not snapshot:
        refuse_if_partial(chain, state.run)
    names, is_by_hand = set(state.markers) - CANCELS, markers.by_hand_test(chain, state.folder)
    earlier = Plan(snapshot.definitions if snapshot else Definitions(()), names)
    built = edits.carried_over(earlier, definitions.build(tables, environment))
    lists = Reread(built if snapshot else with_newest_lists(chain, state.run.id, built))
    if snapshot and (built.recipes or earlier.definitions.recipes):
        reads_files = not wish.jobs and state.run.id >= runs.latest_id(chain)
        lists = reread(earlier, built, names, environment, reads_files)
    built, picked = _with_picked(lists.definitions, wish.jobs, state.is_cancelled())
    plan = Plan(built, names)
    _refuse_if_dropped_jobs_matter(chain, state, earlier, plan.graph, is_by_hand)
    stale = edits.older_than_new_parents(earlier, plan, partial(_moment_of, chain, state))
    del earlier, snapshot  # at 100,000 jobs, a third plan beside them is too much
    named = [table for table in built.recipes if any("." not in one and is_meant(table, one) for one in wish.jobs)]
    built, request = again.choose(plan, picked, wish.alone, is_by_hand, [*named, *lists.anew])
    if faults := [f"{table}: {why}" for table, why in lists.faults if table not in request.anew]:
        raise DefinitionError("\n".join([*faults, "nothing was changed"]))
    if picked:
        again.refuse_if_blocked(plan, built, state.markers, request, picked)
    for text in lists.notices:
        listener.notice(text)
    return Choice(generation, built._replace(stale=stale), request)


def is_needless(chain: Chain, state: RunState, choice: Choice) -> bool:
    """Whether the run has ended ok and would do nothing more."""
    if state.result != "ok" or choice.request.jobs:
        return False
    plan = Plan(choice.definitions, set(state.markers) - CANCELS)
    is_by_hand = markers.by_hand_test(chain, state.folder)
    return not (plan.unsettled or again.outdated(plan, is_by_hand).jobs or renewal.dropped_items(plan, is_by_hand))


def _with_picked(built: Definitions, patterns: Sequence[str], was_cancelled: bool) -> tuple[Definitions, list[int]]:
    """The named jobs are left out no more. In a cancelled run, they alone may start."""
    if not patterns:
        return built._replace(only_asked=False), []
    jobs = GrowingGraph(built).jobs
    picked = select(jobs, patterns)
    built = choices.take_back(built, [jobs[at] for at in picked], patterns)
    return built._replace(asked_again=(), only_asked=True) if was_cancelled else built, picked


def _refuse_if_dropped_jobs_matter(
    chain: Chain, state: RunState, earlier: Plan, graph: GrowingGraph, is_by_hand: IsByHand
) -> None:
    dropped = {job.name for job in earlier.jobs if job.undoes is not None}.difference(graph.position)
    if dropped and (owed := sorted(dropped.intersection(again.undos_to_start(earlier, is_by_hand)))):
        raise Busy(
            f"{some_of(owed)} has yet to undo what this run did, but is no longer in jobs/; "
            f"put it back until the run has ended, or touch status/{marker_name(owed[0], END)}"
        )
    if gone := set(state.running_jobs()).difference(graph.position):
        with chain.liveness() as liveness:
            if live := sorted(gone.intersection(runs.live_jobs(chain, state, liveness))):
                where = "its list" if live[0].partition(".")[0] in graph.lists else "jobs/"
                raise Busy(f"{some_of(live)} still runs but is no longer in {where}; let it end, or `vsls kill` it")


def _moment_of(chain: Chain, state: RunState, marker: str) -> edits.Moments:
    fields = notes.read(chain.files, state.folder, marker) if marker in state.markers else {}
    moment = epoch_of(fields.get("time", ""))
    return {fields.get("host", ""): moment} if moment else {}
