"""The undo jobs of a run whose master died between a job and the one that `undoes` it."""

from __future__ import annotations

from vsls.config.environment import Environment
from vsls.engine import lifecycle
from vsls.engine.listener import Listener
from vsls.engine.master_lock import MasterLock
from vsls.engine.stored_run import load_run
from vsls.errors import Busy, CannotGoOn
from vsls.model import Definitions
from vsls.plan import again
from vsls.plan.marks import END, MASTER_CANCEL, MASTER_HOLD, marker_name
from vsls.plan.plan import Plan
from vsls.plan.rule import State
from vsls.state import markers, run_folders, runs, snapshots
from vsls.state.chain import Chain
from vsls.state.runs import RunState
from vsls.state.snapshots import Snapshot
from vsls.text import some_of


def undos_owed(chain: Chain, state: RunState, stand_in: Definitions) -> tuple[list[str], list[str]]:
    """The undo jobs that an interrupted run has yet to start, and the jobs that a hold would keep its end waiting for.

    `stand_in` serves if the run's own definitions are gone.
    """
    snapshot = snapshots.load(chain, state.run.id)
    plan = Plan(
        snapshot.definitions if snapshot else Definitions(stand_in.jobs, recipes=stand_in.recipes),
        [*state.markers, MASTER_CANCEL],
    )
    undos = again.undos_to_start(plan, markers.by_hand_test(chain))
    return undos, undos if MASTER_HOLD in state.markers else plan.named(State.HELD)


def run_that_owes_undos(
    lock: MasterLock, stand_in: Definitions, listener: Listener
) -> tuple[RunState, Snapshot, Environment] | None:
    """The last run, ready to be led, if a new one must not begin before that. Raises Busy if it can't be."""
    state = runs.unfinished(lock.chain)
    undos, held = undos_owed(lock.chain, state, stand_in) if state else ([], [])
    if not state or not undos:
        return None
    lifecycle.refuse_if_jobs_live(lock, state)
    owes = f"run {state.run.id} was interrupted before {some_of(undos)}"
    if held:
        raise Busy(f"{owes}, which has to run first; held until `vsls release`: {some_of(held)}")
    try:
        snapshot, environment = load_run(lock.chain, state, lock)
    except CannotGoOn:
        remedy = f"do its work yourself, and touch status/{marker_name(undos[0], END)}"
        raise Busy(f"{owes}, which can't run, as runs/{state.run.id} is gone or damaged; {remedy}") from None
    listener.notice(f"{owes}, which runs first")
    run_folders.open_folders(lock.chain, lock.publisher, state.run)
    return state, snapshot, environment
