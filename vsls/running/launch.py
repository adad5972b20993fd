"""The ways into a run: start, carry on and join. Each returns the result."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from vsls.disk import definitions, markers, runs, snapshot
from vsls.disk.chain import Chain
from vsls.disk.environment import Environment
from vsls.disk.history import History, began_in_time
from vsls.disk.processes import host_name
from vsls.disk.requests import Requests
from vsls.disk.runs import RunState
from vsls.disk.snapshot import Snapshot
from vsls.disk.sources import read_sources
from vsls.disk.tables import Tables
from vsls.disk.windows import Window, window_for
from vsls.errors import Busy, Cancelled, CannotGoOn, Fenced, VslsError
from vsls.model import Definitions, Run
from vsls.pure import again
from vsls.pure.graph import select
from vsls.pure.plan import Plan, State
from vsls.pure.text import some_of
from vsls.running import lifecycle
from vsls.running.listener import Listener
from vsls.running.master import Master
from vsls.running.mastery import Mastery
from vsls.running.signals import signals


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
    with Mastery(chain, tables.settings.lost_after) as mastery:
        mastery.take()
        return start_as_master(mastery, tables, options, listener)


def start_as_master(
    mastery: Mastery, tables: Tables, options: Options, listener: Listener, window: Window | None = None
) -> str:
    run, built, environment = prepare(mastery.chain, tables, options, window)
    mastery.alerts.use(mastery.drafts, tables)
    signals()
    if _undo_for_last(mastery, built, listener):
        run, built, environment = prepare(mastery.chain, tables, options, window)
    kept = lifecycle.begin(mastery, run, built, tables.sources.mode, options.parameters)
    listener.run_began(run, "started")
    if run.on_schedule and not began_in_time(run.time, run.window_end):
        listener.notice("that window has not closed yet, so the schedule will run it again when it has")
    return _lead(mastery, kept, environment, listener)


def undos_owed(chain: Chain, state: RunState, stand_in: Definitions) -> tuple[list[str], list[str]]:
    """The undo jobs that an interrupted run has yet to start, and the jobs that a hold would keep its end waiting for.

    `stand_in` serves if the run's own definitions are gone.
    """
    kept = snapshot.load(chain, state.run.id)
    plan = Plan(kept.definitions if kept else Definitions(stand_in.jobs), [*state.markers, "master_cancel"])
    undos = again.undos_to_start(plan, partial(markers.is_by_hand, chain.files, chain.status))
    return undos, undos if "master_hold" in state.markers else plan.named(State.HELD)


def _undo_for_last(mastery: Mastery, stand_in: Definitions, listener: Listener) -> bool:
    """If the last run's master died between a job and its undo, end that run as a cancel would. False if not."""
    chain, state = mastery.chain, runs.current(mastery.chain)
    undos, held = undos_owed(chain, state, stand_in) if state and not state.result else ([], [])
    if not state or not undos:
        return False
    lifecycle.refuse_if_jobs_live(mastery, state)
    owes = f"run {state.run.id} was interrupted before {some_of(undos)}"
    if held:
        raise Busy(f"{owes}, which has to run first; held until `vsls release`: {some_of(held)}")
    try:
        kept, environment = kept_by(chain, state, mastery)
    except CannotGoOn:
        remedy = f"do its work yourself, and touch status/{undos[0]}_end"
        raise Busy(f"{owes}, which can't run, as runs/{state.run.id} is gone or damaged; {remedy}") from None
    listener.notice(f"{owes}, which runs first")
    lifecycle.open_folders(mastery, state.run)
    master = Master(mastery, kept, environment, listener, state.run.slots)
    master.order("master_cancel", "interrupted" if again.CANCELS.isdisjoint(state.markers) else "cancelled")
    master.lead()
    if signals().stops:
        raise Cancelled("stopped before the new run began")
    return True


def carry_on(mastery: Mastery, state: RunState, listener: Listener) -> str:
    """Lead a run whose master died. Clears nothing."""
    signals()
    kept, environment = kept_by(mastery.chain, state, mastery)
    lifecycle.open_folders(mastery, state.run)
    listener.run_began(state.run, "carried on")
    return _lead(mastery, kept, environment, listener)


def join(chain: Chain, listener: Listener, slots: int = 0) -> str | None:
    """None if this host left before the end."""
    from vsls.running.guests import Joined

    state = runs.current(chain)
    if not state or state.result:
        raise Busy("there is no live run to join")
    kept, environment = kept_by(chain, state)
    with Mastery(chain, kept.definitions.settings.lost_after, unattended=True) as mastery:
        try:
            guest = Joined(mastery, kept, environment, listener, slots)
            listener.run_began(state.run, "joined")
            guest.loop()
            if guest.leading:
                return _conclude(guest, guest.finish())
            guest.drafts.close()
        except Fenced:
            ended = runs.find(chain, state.run.id)
            if not ended or ended.result in ("", "interrupted"):
                raise
    ended = runs.find(chain, state.run.id)
    if not ended or not ended.result:
        return None
    listener.run_ended(state.run, ended.result)
    return ended.result


def kept_by(chain: Chain, state: RunState, mastery: Mastery | None = None) -> tuple[Snapshot, Environment]:
    """The master makes a damaged snapshot anew from the job files."""
    environment = environment_of(chain, state.run)
    kept = snapshot.load(chain, state.run.id)
    if not kept and mastery:
        refuse_if_partial(chain, state.run)
        tables = Tables(read_sources(chain))
        built, after = definitions.build(tables, environment), snapshot.record_of(chain, state.run.id).generation()
        lifecycle.open_folders(mastery, state.run)
        kept = snapshot.save(chain, mastery.drafts, state.run, built, tables.sources.mode, after)
    if not kept:
        raise VslsError(f"{chain.run(state.run.id).definitions} can't be read; `vsls resume` reads jobs/ anew")
    return kept, environment


def environment_of(chain: Chain, run: Run) -> Environment:
    parameters = snapshot.load_parameters(chain, run)
    if parameters is None:
        raise CannotGoOn(_gone(chain.run(run.id).parameters, "its KEY=VALUE parameters"))
    return Environment(chain.root, run, parameters)


def refuse_if_partial(chain: Chain, run: Run) -> None:
    """For a run whose snapshot can't be read."""
    if not run.whole:
        raise CannotGoOn(_gone(chain.run(run.id).definitions, "which jobs it left out"))


def _gone(path: str, what: str) -> str:
    return f"{path} is gone or can't be read. The run can't go on without knowing {what}; `vsls start` begins anew"


def _lead(mastery: Mastery, kept: Snapshot, environment: Environment, listener: Listener) -> str:
    master = Master(mastery, kept, environment, listener, kept.run.slots)
    return _conclude(master, master.lead())


def _conclude(master: Master, result: str) -> str:
    mastery, run = master.mastery, master.run
    mastery.release()
    # A `rerun` that found us still holding the lock counts on us.
    requests = Requests(mastery.chain, run.id)
    if result in ("ok", "failed") and requests.pending(requests.bell()) and mastery.try_to_take():
        state = runs.current(mastery.chain)
        if state and state.run.id == run.id and requests.pending(requests.bell()):
            return go_on(mastery, state, master.listener, "")
        mastery.release()
    master.listener.run_ended(run, result)
    return result


def go_on(mastery: Mastery, state: RunState, listener: Listener, how: str) -> str:
    """Lead a run again that may have ended."""
    kept, environment = kept_by(mastery.chain, state)
    lifecycle.reopen(mastery, state)
    if how:
        listener.run_began(state.run, how)
    return _lead(mastery, kept, environment, listener)
