"""`vsls job`: one wrapper by itself, by hand or on a Slurm node."""

from __future__ import annotations

import time
from contextlib import suppress

from vsls.disk import runs
from vsls.disk.chain import Chain
from vsls.disk.drafts import Drafts
from vsls.disk.runs import RunState
from vsls.disk.sources import read_sources
from vsls.disk.tables import Tables
from vsls.errors import Busy, Cancelled, Fenced, UsageError, VslsError
from vsls.pure.graph import select
from vsls.pure.plan import State
from vsls.pure.reasons import Reasons, public_state
from vsls.pure.text import some_of
from vsls.running import launch, lifecycle
from vsls.running.guests import Single
from vsls.running.listener import Listener
from vsls.running.mastery import Mastery
from vsls.running.wrapper import Reply


def run_job(chain: Chain, pattern: str, token: str = "") -> Reply:
    state = runs.current(chain) or (None if token else _begin_for(chain, pattern))
    if not state or state.result:
        error = Cancelled if state and state.result == "cancelled" else Busy
        raise error(f"the run is over; `vsls rerun {pattern}` runs a job of it again")
    kept, environment = launch.kept_by(chain, state)
    jobs = kept.definitions.jobs
    chosen = [jobs[at].name for at in select(jobs, [pattern])]
    if len(chosen) > 1:
        raise UsageError(f"name one job of {some_of(chosen)}")
    lost_after = kept.definitions.settings.lost_after
    with Drafts(chain.files, chain.run(state.run.id).drafts, lost_after) as drafts:
        single = Single(chain, kept, environment, drafts, chosen[0], token)
        single.loop()
    if not single.reply:
        raise _refusal(single)
    if state.run.cause == "job" and not single.plan.unsettled:
        _end_if_last(chain, state, lost_after)
    return single.reply


def _refusal(single: Single) -> VslsError:
    plan, name, state = single.plan, single.name, single.state
    if single.signals.stops:
        return VslsError(f"{name}: stopped by a signal")
    if state == State.READY:
        return Busy(f"{name} is for another host")
    reason = Reasons(plan).of(plan.position[name]) if name in plan.position else ""
    error = Cancelled if state == State.STOPPED and plan.cancelled else Busy
    return error(f"{name} was not started: " + (reason or f"it is {public_state(state)}"))


def _begin_for(chain: Chain, pattern: str) -> RunState | None:
    """In a chain with no run, begin one that has no master and that `tick` leaves alone."""
    tables = Tables(read_sources(chain))
    options = launch.Options(cause="job")
    select(launch.prepare(chain, tables, options)[1].jobs, [pattern])
    with Mastery(chain, tables.settings.lost_after) as mastery:
        while not (state := runs.current(chain)):
            if not mastery.try_to_take():
                time.sleep(0.02)
            elif not runs.current(chain):
                run, built, _ = launch.prepare(chain, Tables(tables.sources), options)
                lifecycle.begin(mastery, run, built, tables.sources.mode, {})
    return state


def _end_if_last(chain: Chain, state: RunState, lost_after: float) -> None:
    with suppress(Fenced), Mastery(chain, lost_after) as mastery:
        if mastery.try_to_take() and (now := runs.current(chain)) and now.run.id == state.run.id and not now.result:
            launch.carry_on(mastery, now, Listener())
