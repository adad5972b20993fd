"""The ways into a run: start, resume, rerun, carry on, join and job. Each returns the result."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from vsls.disk import definitions, markers, runs, snapshot
from vsls.disk.chain import Chain
from vsls.disk.drafts import Drafts
from vsls.disk.environment import Environment
from vsls.disk.history import History, began_in_time
from vsls.disk.liveness import Watch
from vsls.disk.processes import host_name
from vsls.disk.requests import Requests
from vsls.disk.runs import RunState
from vsls.disk.snapshot import Snapshot
from vsls.disk.sources import read_sources
from vsls.disk.tables import Tables
from vsls.disk.windows import Window, window_for
from vsls.errors import Busy, Fenced, VslsError
from vsls.model import Definitions, Run
from vsls.pure import again
from vsls.pure.graph import select
from vsls.pure.plan import Plan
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
    return run._replace(whole=not left_out), built, environment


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
    kept = lifecycle.begin(mastery, run, built, tables.sources.mode, options.parameters)
    listener.run_began(run, "started")
    if run.on_schedule and not began_in_time(run.time, run.window_end):
        listener.notice("that window has not closed yet, so the schedule will run it again when it has")
    return _lead(Master(mastery, kept, environment, listener, options.slots))


def run_again(chain: Chain, named: Sequence[str], alone: bool, listener: Listener) -> str | None:
    """`rerun`, or `resume` if no job is named. None if a live master took the request."""
    tables = Tables(read_sources(chain))
    if not runs.current(chain):
        raise Busy("there is no run to go on with; `vsls start` begins one")
    with Mastery(chain, tables.settings.lost_after) as mastery:
        if not named:
            try:
                mastery.take(patient=listener)
            except Busy as error:
                raise Busy(f"{error}; in a live run, `vsls rerun JOB` runs a job again") from None
        elif not mastery.try_to_take():
            state = _current(chain)
            if state.result:
                mastery.take(patient=listener)
            elif _ask_live_master(mastery, tables, state, named, alone):
                return None
            elif not _is_cancelled(state := _current(chain)):
                return _go_on(mastery, state, listener, "resumed")
            else:  # the cancel came after our request, and holds
                return state.result or carry_on(mastery, state, listener)
        state = _current(chain)
        built, chosen = _choose(chain, tables, state, named, alone)
        if state.result == "ok" and not chosen and not Plan(built, set(state.markers) - again.CANCELS).unsettled:
            listener.notice(f"run {state.run.id} ended ok: there is nothing to resume")
            return state.result
        signals()
        lifecycle.open_folders(mastery, state.run)
        _request(mastery, mastery.drafts, tables, state, built, chosen)
        return _go_on(mastery, state, listener, "resumed")


def carry_on(mastery: Mastery, state: RunState, listener: Listener) -> str:
    """Lead a run whose master died. Clears nothing."""
    signals()
    lifecycle.open_folders(mastery, state.run)
    kept, environment = kept_by(mastery.chain, state, mastery.drafts)
    listener.run_began(state.run, "carried on")
    return _lead(Master(mastery, kept, environment, listener))


def join(chain: Chain, listener: Listener, slots: int = 0) -> str | None:
    """None if this host left before the end."""
    from vsls.running.guests import Joined

    state = runs.current(chain)
    if not state or state.result:
        raise Busy("there is no live run to join")
    kept, environment = kept_by(chain, state)
    with Mastery(chain, kept.definitions.settings.lost_after) as mastery:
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


def kept_by(chain: Chain, state: RunState, drafts: Drafts | None = None) -> tuple[Snapshot, Environment]:
    """With the master's `drafts`, a damaged snapshot is made anew from the job files."""
    environment = _environment(chain, state.run)
    kept = snapshot.load(chain, state.run.id)
    if not kept and drafts:
        tables = Tables(read_sources(chain))
        kept = snapshot.save(chain, drafts, state.run, definitions.build(tables, environment), tables.sources.mode)
    if not kept:
        raise VslsError(f"{chain.run(state.run.id).definitions} can't be read; `vsls resume` reads jobs/ anew")
    return kept, environment


def _lead(master: Master) -> str:
    return _conclude(master, master.lead())


def _conclude(master: Master, result: str) -> str:
    mastery, run = master.mastery, master.run
    mastery.release()
    # A `rerun` that found us still holding the lock counts on us.
    requests = Requests(mastery.chain, run.id)
    if result in ("ok", "failed") and requests.pending(requests.bell()) and mastery.try_to_take():
        state = runs.current(mastery.chain)
        if state and state.run.id == run.id and requests.pending(requests.bell()):
            return _go_on(mastery, state, master.listener, "")
        mastery.release()
    master.listener.run_ended(run, result)
    return result


def _go_on(mastery: Mastery, state: RunState, listener: Listener, how: str) -> str:
    kept, environment = kept_by(mastery.chain, state)
    lifecycle.reopen(mastery, state)
    if how:
        listener.run_began(state.run, how)
    return _lead(Master(mastery, kept, environment, listener))


def _choose(
    chain: Chain, tables: Tables, state: RunState, named: Sequence[str], alone: bool
) -> tuple[Definitions, list[str]]:
    """The definitions read anew, and the jobs to run again."""
    kept = snapshot.load(chain, state.run.id)
    earlier = kept.definitions if kept else Definitions(())
    built = definitions.build(tables, _environment(chain, state.run), earlier)
    picked = select(built.jobs, named)
    left_out = set(earlier.left_out).difference(built.jobs[at].name for at in picked)
    if gone := set(state.running_jobs()).difference(job.name for job in built.jobs):
        with Watch(chain) as watch:
            if live := sorted(gone.intersection(runs.live_jobs(chain, state, watch))):
                raise Busy(f"{some_of(live)} still runs but is no longer in jobs/; let it end, or `vsls kill` it")
    was_cancelled = _is_cancelled(state)
    built = built._replace(
        left_out=sorted(left_out),
        asked_again=() if was_cancelled and named else earlier.asked_again,
        only_asked=bool(named) and (was_cancelled or earlier.only_asked),
        owed=earlier.owed,
    )
    skips = (name for name in state.markers if name.endswith("_skip"))
    by_hand = {name.removesuffix("_skip") for name in skips if markers.is_by_hand(chain.files, state.folder, name)}
    built, chosen = again.choose(built, state.markers, picked, alone, by_hand)
    return built, [built.jobs[at].name for at in chosen]


def _is_cancelled(state: RunState) -> bool:
    return state.result in ("cancelled", "timeout") or (
        not state.result and not again.CANCELS.isdisjoint(state.markers)
    )


def _request(
    mastery: Mastery, drafts: Drafts, tables: Tables, state: RunState, built: Definitions, chosen: list[str]
) -> str:
    mastery.alerts.use(mastery.drafts, tables)
    snapshot.save(mastery.chain, drafts, state.run, built, tables.sources.mode)
    return Requests(mastery.chain, state.run.id).ask_again(drafts, chosen)


def _ask_live_master(mastery: Mastery, tables: Tables, state: RunState, named: Sequence[str], alone: bool) -> bool:
    """False if the master went away and the lock is now ours."""
    chain = mastery.chain
    if not again.CANCELS.isdisjoint(state.markers):
        raise Busy(f"run {state.run.id} is being cancelled; rerun once it has ended")
    built, chosen = _choose(chain, tables, state, named, alone)
    requests = Requests(chain, state.run.id)
    with Drafts(chain.files, chain.run(state.run.id).drafts, tables.settings.lost_after) as drafts:
        request = _request(mastery, drafts, tables, state, built, chosen)
    while request in (bell := requests.bell() or ()):
        if mastery.try_to_take():
            if _current(chain).run.id == state.run.id:
                return False
            break
        holder = markers.owner_in(mastery.lock.holder(mastery.watch) or {})
        answers = holder and (holder.is_here or holder.name in mastery.watch.heard_from)
        if answers and set(chosen).intersection(_current(chain).running_jobs()):
            return True  # the master waits for those first, which may take hours
        time.sleep(0.1 if chain.files.shared else 0.02)
    if not bell or request in bell:
        raise Fenced
    return True


def _current(chain: Chain) -> RunState:
    state = runs.current(chain)
    if not state:
        raise Busy("another vsls is starting a new run")
    return state


def _environment(chain: Chain, run: Run) -> Environment:
    parameters = snapshot.load_parameters(chain, run.id)
    if parameters is None:
        raise VslsError(f"{chain.run(run.id).parameters} is damaged, so this run can't go on; `vsls start` begins anew")
    return Environment(chain.root, run, parameters)
