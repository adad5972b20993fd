"""The ways into a run: start, carry on and join. Each returns the result."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from vsls.config import definitions
from vsls.config.environment import Environment
from vsls.config.run_window import Window, window_for
from vsls.config.sources import read_sources
from vsls.config.tables import Tables
from vsls.engine import lifecycle
from vsls.engine.listener import Listener
from vsls.engine.master import Master
from vsls.engine.master_lock import MasterLock
from vsls.errors import Busy, Cancelled, CannotGoOn, Fenced, VslsError
from vsls.host.processes import host_name
from vsls.host.signals import signals
from vsls.model import Definitions, Run
from vsls.plan import again
from vsls.plan.graph import select
from vsls.plan.plan import Plan, State
from vsls.state import markers, runs, snapshots
from vsls.state.chain import Chain
from vsls.state.history import History, began_in_time
from vsls.state.requests import Requests
from vsls.state.runs import RunState
from vsls.state.snapshots import Snapshot
from vsls.text import some_of


class Options(NamedTuple):
    parameters: Mapping[str, str] = {}
    only: Sequence[str] = ()
    skip: Sequence[str] = ()
    slots: int = 0
    date: str = ""
    cause: str = "start"
    thorough: bool = False  # a notifier's unset secret is a fault too


def prepare(
    chain: Chain, tables: Tables, options: Options, window: Window | None = None
) -> tuple[Run, Definitions, Environment]:
    """A new run, checked and not yet begun. Writes nothing."""
    state = runs.current(chain)
    history = History(chain, state)
    window = window or window_for(tables, history, options.date)
    run_id = runs.new_id(max(state.run.id if state else runs.latest_id(chain), history.last_archived))
    run = Run(run_id, markers.now_text(), host_name(), options.cause, *window, on_schedule=bool(tables.schedule))
    environment = Environment(chain.root, run, options.parameters)
    built = definitions.build(tables, environment, thorough=options.thorough)
    left_out = set(select(built.jobs, options.skip)) if options.skip else set()
    if options.only:
        left_out |= {at for at, job in enumerate(built.jobs) if job.table} - set(select(built.jobs, options.only))
    built = built._replace(left_out=[built.jobs[at].name for at in sorted(left_out)])
    return run._replace(whole=not left_out, slots=options.slots, parameters=len(options.parameters)), built, environment


def start(chain: Chain, tables: Tables, options: Options, listener: Listener) -> str:
    if tables.faults:
        prepare(chain, tables, options)  # raises, with the faults that only building shows
    with MasterLock(chain, tables.settings.lost_after) as master_lock:
        master_lock.take()
        return start_as_master(master_lock, tables, options, listener)


def start_as_master(
    master_lock: MasterLock, tables: Tables, options: Options, listener: Listener, window: Window | None = None
) -> str:
    run, built, environment = prepare(master_lock.chain, tables, options, window)
    master_lock.alerts.use(master_lock.publisher, tables)
    signals()
    if _undo_for_last(master_lock, built, listener):
        run, built, environment = prepare(master_lock.chain, tables, options, window)
    snapshot = lifecycle.begin(master_lock, run, built, tables.sources.mode, options.parameters)
    listener.run_began(run, "started")
    if run.on_schedule and not began_in_time(run.time, run.window_end):
        listener.notice("that window has not closed yet, so the schedule will run it again when it has")
    return _lead(master_lock, snapshot, environment, listener)


def undos_owed(chain: Chain, state: RunState, stand_in: Definitions) -> tuple[list[str], list[str]]:
    """The undo jobs that an interrupted run has yet to start, and the jobs that a hold would keep its end waiting for.

    `stand_in` serves if the run's own definitions are gone.
    """
    snapshot = snapshots.load(chain, state.run.id)
    plan = Plan(snapshot.definitions if snapshot else Definitions(stand_in.jobs), [*state.markers, "master_cancel"])
    undos = again.undos_to_start(plan, partial(markers.is_by_hand, chain.files, chain.status))
    return undos, undos if "master_hold" in state.markers else plan.named(State.HELD)


def _undo_for_last(master_lock: MasterLock, stand_in: Definitions, listener: Listener) -> bool:
    """If the last run's master died between a job and its undo, end that run as a cancel would. False if not."""
    chain, state = master_lock.chain, runs.current(master_lock.chain)
    undos, held = undos_owed(chain, state, stand_in) if state and not state.result else ([], [])
    if not state or not undos:
        return False
    lifecycle.refuse_if_jobs_live(master_lock, state)
    owes = f"run {state.run.id} was interrupted before {some_of(undos)}"
    if held:
        raise Busy(f"{owes}, which has to run first; held until `vsls release`: {some_of(held)}")
    try:
        snapshot, environment = load_run(chain, state, master_lock)
    except CannotGoOn:
        remedy = f"do its work yourself, and touch status/{undos[0]}_end"
        raise Busy(f"{owes}, which can't run, as runs/{state.run.id} is gone or damaged; {remedy}") from None
    listener.notice(f"{owes}, which runs first")
    lifecycle.open_folders(master_lock, state.run)
    master = Master(master_lock, snapshot, environment, listener, state.run.slots)
    master.order("master_cancel", "interrupted" if again.CANCELS.isdisjoint(state.markers) else "cancelled")
    master.lead()
    if signals().stops:
        raise Cancelled("stopped before the new run began")
    return True


def carry_on(master_lock: MasterLock, state: RunState, listener: Listener) -> str:
    """Lead a run whose master died. Clears nothing."""
    signals()
    snapshot, environment = load_run(master_lock.chain, state, master_lock)
    lifecycle.open_folders(master_lock, state.run)
    listener.run_began(state.run, "carried on")
    return _lead(master_lock, snapshot, environment, listener)


def join(chain: Chain, listener: Listener, slots: int = 0) -> str | None:
    """None if this host left before the end."""
    from vsls.engine.join import Joined

    state = runs.current(chain)
    if not state or state.result:
        raise Busy("there is no live run to join")
    snapshot, environment = load_run(chain, state)
    with MasterLock(chain, snapshot.definitions.settings.lost_after, unattended=True) as master_lock:
        try:
            guest = Joined(master_lock, snapshot, environment, listener, slots)
            listener.run_began(state.run, "joined")
            guest.loop()
            if guest.leading:
                return _conclude(guest, guest.finish())
            guest.publisher.close()
        except Fenced:
            ended = runs.find(chain, state.run.id)
            if not ended or ended.result in ("", "interrupted"):
                raise
    ended = runs.find(chain, state.run.id)
    if not ended or not ended.result:
        return None
    listener.run_ended(state.run, ended.result)
    return ended.result


def load_run(chain: Chain, state: RunState, master_lock: MasterLock | None = None) -> tuple[Snapshot, Environment]:
    """The master makes a damaged snapshot anew from the job files."""
    environment = environment_of(chain, state.run)
    snapshot = snapshots.load(chain, state.run.id)
    if not snapshot and master_lock:
        refuse_if_partial(chain, state.run)
        tables = Tables(read_sources(chain))
        built, after = definitions.build(tables, environment), snapshots.record_of(chain, state.run.id).generation()
        lifecycle.open_folders(master_lock, state.run)
        snapshot = snapshots.save(chain, master_lock.publisher, state.run, built, tables.sources.mode, after)
    if not snapshot:
        raise VslsError(f"{chain.run(state.run.id).definitions} can't be read; `vsls resume` reads jobs/ anew")
    return snapshot, environment


def environment_of(chain: Chain, run: Run) -> Environment:
    parameters = snapshots.load_parameters(chain, run)
    if parameters is None:
        raise CannotGoOn(_gone(chain.run(run.id).parameters, "its KEY=VALUE parameters"))
    return Environment(chain.root, run, parameters)


def refuse_if_partial(chain: Chain, run: Run) -> None:
    """For a run whose snapshot can't be read."""
    if not run.whole:
        raise CannotGoOn(_gone(chain.run(run.id).definitions, "which jobs it left out"))


def _gone(path: str, what: str) -> str:
    return f"{path} is gone or can't be read. The run can't go on without knowing {what}; `vsls start` begins anew"


def _lead(master_lock: MasterLock, snapshot: Snapshot, environment: Environment, listener: Listener) -> str:
    master = Master(master_lock, snapshot, environment, listener, snapshot.run.slots)
    return _conclude(master, master.lead())


def _conclude(master: Master, result: str) -> str:
    master_lock, run = master.master_lock, master.run
    master_lock.release()
    # A `rerun` that found us still holding the lock counts on us.
    requests = Requests(master_lock.chain, run.id)
    if result in ("ok", "failed") and requests.pending(requests.listing()) and master_lock.try_to_take():
        state = runs.current(master_lock.chain)
        if state and state.run.id == run.id and requests.pending(requests.listing()):
            return go_on(master_lock, state, master.listener, "")
        master_lock.release()
    master.listener.run_ended(run, result)
    return result


def go_on(master_lock: MasterLock, state: RunState, listener: Listener, how: str) -> str:
    """Lead a run again that may have ended."""
    snapshot, environment = load_run(master_lock.chain, state)
    lifecycle.reopen(master_lock, state)
    if how:
        listener.run_began(state.run, how)
    return _lead(master_lock, snapshot, environment, listener)
