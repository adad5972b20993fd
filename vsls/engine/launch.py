"""Leading a run, from its beginning or from where another master left it. Each function returns the run's result."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from vsls.config.environment import Environment
from vsls.config.run_window import Window
from vsls.config.tables import Tables
from vsls.engine import lifecycle
from vsls.engine.executors.interface import Executor
from vsls.engine.executors.lists import ListExecutor
from vsls.engine.executors.local import LocalExecutor
from vsls.engine.executors.slurm.executor import SlurmExecutor
from vsls.engine.listener import Listener
from vsls.engine.live_run import LiveRun
from vsls.engine.loop import Loop
from vsls.engine.master import Master
from vsls.engine.master_lock import MasterLock
from vsls.engine.new_run import Options, prepare
from vsls.engine.owed_undos import run_that_owes_undos
from vsls.engine.stored_run import load_run
from vsls.errors import Cancelled
from vsls.host.signals import signals
from vsls.model import Definitions, Run
from vsls.plan.marks import CANCELS
from vsls.state import run_folders, runs
from vsls.state.chain import Chain
from vsls.state.history import began_in_time
from vsls.state.requests import Requests
from vsls.state.runs import RunState
from vsls.state.snapshots import Snapshot

# The executors that only the master has, besides the one for its own host.
_CLUSTERS: Sequence[Callable[[LiveRun], Executor]] = (SlurmExecutor,)


def start(chain: Chain, tables: Tables, options: Options, listener: Listener) -> str:
    """`tables` are the job files as read."""
    if tables.faults:
        prepare(chain, tables, options)  # this raises them, together with any that it finds itself
    with MasterLock(chain, tables.settings.lost_after) as lock:
        lock.take()
        return start_as_master(lock, tables, options, listener)


def start_as_master(
    lock: MasterLock, tables: Tables, options: Options, listener: Listener, window: Window | None = None
) -> str:
    """`window` is the stretch of time that a scheduled run is for."""
    run, built, environment = prepare(lock.chain, tables, options, window)
    lock.alerts.use(tables)
    signals()
    if _undo_for_last(lock, built, listener):
        run, built, environment = prepare(lock.chain, tables, options, window)
    snapshot = lifecycle.begin(lock, run, built, tables.sources.mode, options.parameters)
    listener.run_began(run, "started")
    lock.alerts.tell_start(run)
    if run.on_schedule and not began_in_time(run.time, run.window_end):
        listener.notice("that window has not closed yet, so the schedule will run it again when it has")
    return conclude(lock, run, _lead(lock, snapshot, environment, listener), listener)


def carry_on(lock: MasterLock, state: RunState, listener: Listener) -> str:
    """What `tick` does with a run whose master died. It asks for no job again, but pending requests hold."""
    signals()
    snapshot, environment = load_run(lock.chain, state, lock)
    run_folders.open_folders(lock.chain, lock.publisher, state.run)
    listener.run_began(state.run, "carried on")
    return conclude(lock, state.run, _lead(lock, snapshot, environment, listener), listener)


def reopen(lock: MasterLock, state: RunState, listener: Listener, how: str) -> str:
    """What `resume` and `rerun` do once they have asked for jobs again. The run may have ended."""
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
    executors: list[Executor] = [ListExecutor(live), local, *(make(live) for make in _CLUSTERS)]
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
    """If the last run still owes a job that `undoes` another, end that run as a cancel would. False if not."""
    owing = run_that_owes_undos(lock, stand_in, listener)
    if not owing:
        return False
    state, snapshot, environment = owing
    _lead(lock, snapshot, environment, listener, "interrupted" if CANCELS.isdisjoint(state.markers) else "cancelled")
    if signals().stops:
        raise Cancelled("stopped before the new run began")
    return True
