"""Leading a run, from its beginning or from where another master left it. Each function returns the run's result."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from vsls.config.environment import Environment
from vsls.config.run_window import Window
from vsls.config.tables import Tables
from vsls.engine import lifecycle
from vsls.engine.executors.interface import Executor
from vsls.engine.executors.local import LocalExecutor
from vsls.engine.executors.slurm import SlurmExecutor
from vsls.engine.listener import Listener
from vsls.engine.live_run import LiveRun
from vsls.engine.loop import Loop
from vsls.engine.master import Master
from vsls.engine.master_lock import MasterLock
from vsls.engine.new_run import Options, prepare
from vsls.engine.stored_run import load_run, undos_owed
from vsls.errors import Busy, Cancelled, CannotGoOn
from vsls.host.signals import signals
from vsls.model import Definitions, Run
from vsls.plan.marks import CANCELS, END, marker_name
from vsls.state import run_folders, runs
from vsls.state.chain import Chain
from vsls.state.history import began_in_time
from vsls.state.requests import Requests
from vsls.state.runs import RunState
from vsls.state.snapshots import Snapshot
from vsls.text import some_of

# What only the master submits to, besides its own wrappers.
_BATCH_SYSTEMS: Sequence[Callable[[LiveRun], Executor]] = (SlurmExecutor,)


def start(chain: Chain, tables: Tables, options: Options, listener: Listener) -> str:
    if tables.faults:
        prepare(chain, tables, options)  # raises, with the faults that only building shows
    with MasterLock(chain, tables.settings.lost_after) as lock:
        lock.take()
        return start_as_master(lock, tables, options, listener)


def start_as_master(
    lock: MasterLock, tables: Tables, options: Options, listener: Listener, window: Window | None = None
) -> str:
    run, built, environment = prepare(lock.chain, tables, options, window)
    lock.alerts.use(tables)
    signals()
    if _undo_for_last(lock, built, listener):
        run, built, environment = prepare(lock.chain, tables, options, window)
    snapshot = lifecycle.begin(lock, run, built, tables.sources.mode, options.parameters)
    listener.run_began(run, "started")
    if run.on_schedule and not began_in_time(run.time, run.window_end):
        listener.notice("that window has not closed yet, so the schedule will run it again when it has")
    return conclude(lock, run, _lead(lock, snapshot, environment, listener), listener)


def carry_on(lock: MasterLock, state: RunState, listener: Listener) -> str:
    """For a run whose master died. Clears nothing."""
    signals()
    snapshot, environment = load_run(lock.chain, state, lock)
    run_folders.open_folders(lock.chain, lock.publisher, state.run)
    listener.run_began(state.run, "carried on")
    return conclude(lock, state.run, _lead(lock, snapshot, environment, listener), listener)


def reopen(lock: MasterLock, state: RunState, listener: Listener, how: str) -> str:
    """For a run that may have ended, and in which jobs were asked for again."""
    snapshot, environment = load_run(lock.chain, state)
    lifecycle.reopen(lock, state)
    if how:
        listener.run_began(state.run, how)
    return conclude(lock, state.run, _lead(lock, snapshot, environment, listener), listener)


def _lead(lock: MasterLock, snapshot: Snapshot, environment: Environment, listener: Listener, cancel: str = "") -> str:
    live = LiveRun(lock.chain, snapshot, environment, lock.publisher, listener)
    master = Master(lock, live)
    if cancel:
        master.cancel(cancel)
    return run_to_end(master, live, LocalExecutor(live, snapshot.run.slots))


def run_to_end(master: Master, live: LiveRun, local: LocalExecutor) -> str:
    executors = [local, *(make(live) for make in _BATCH_SYSTEMS)]
    try:
        Loop(live, executors, master).run(master.is_finished, master.on_signal)
    finally:
        for executor in executors:
            executor.close()
    return master.finish()


def conclude(lock: MasterLock, run: Run, result: str, listener: Listener) -> str:
    lock.release()
    # A `rerun` that found us still holding the lock counts on us.
    requests = Requests(lock.chain, run.id)
    if result in ("ok", "failed") and requests.pending(requests.listing()) and lock.try_to_take():
        state = runs.current(lock.chain)
        if state and state.run.id == run.id and requests.pending(requests.listing()):
            return reopen(lock, state, listener, "")
        lock.release()
    listener.run_ended(run, result)
    return result


def _undo_for_last(lock: MasterLock, stand_in: Definitions, listener: Listener) -> bool:
    """If the last run's master died between a job and its undo, end that run as a cancel would. False if not."""
    state = runs.unfinished(lock.chain)
    undos, held = undos_owed(lock.chain, state, stand_in) if state else ([], [])
    if not state or not undos:
        return False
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
    _lead(lock, snapshot, environment, listener, "interrupted" if CANCELS.isdisjoint(state.markers) else "cancelled")
    if signals().stops:
        raise Cancelled("stopped before the new run began")
    return True
