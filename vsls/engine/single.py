"""`vsls job`: one job in one wrapper, by hand or on a Slurm node.

It decides nothing about other jobs. The locks themselves say whether its own are free.
"""

from __future__ import annotations

import signal
import time
from contextlib import closing, suppress

from vsls.config.environment import Environment
from vsls.config.needs import needs_of
from vsls.config.sources import read_sources
from vsls.config.tables import Tables
from vsls.engine import control, launch, lifecycle
from vsls.engine.admission import FileWaits
from vsls.engine.executors.local import Pool
from vsls.engine.listener import Listener
from vsls.engine.live_run import View
from vsls.engine.master_lock import MasterLock
from vsls.engine.setbacks import Setbacks
from vsls.engine.step import POKE
from vsls.engine.wrapper import LOCKED, WITHDRAWN, Order, Reply, Workplace
from vsls.errors import Busy, Cancelled, Fenced, UsageError, VslsError
from vsls.host.processes import is_this_host
from vsls.host.signals import signals
from vsls.model import Job
from vsls.plan.again import outdated
from vsls.plan.graph import select
from vsls.plan.plan import OUTCOME_MARKERS, State
from vsls.plan.reasons import Reasons, public_state
from vsls.sharedfs.publisher import Publisher
from vsls.state import markers, runs
from vsls.state.chain import Chain
from vsls.state.runs import RunState
from vsls.state.snapshots import Snapshot
from vsls.text import some_of


def run_job(chain: Chain, pattern: str, token: str = "") -> Reply:
    """With a `token`, as a Slurm job: only while the marker that queued it stands."""
    state = runs.current(chain) or (None if token else _begin_for(chain, pattern))
    if not state or state.result:
        error = Cancelled if state and state.result == "cancelled" else Busy
        raise error(f"the run is over; `vsls rerun {pattern}` runs a job of it again")
    snapshot, environment = launch.load_run(chain, state)
    jobs = snapshot.definitions.jobs
    chosen = [jobs[at].name for at in select(jobs, [pattern])]
    if len(chosen) > 1:
        raise UsageError(f"name one job of {some_of(chosen)}")
    single = _Single(chain, snapshot, environment, chosen[0], token)
    reply = single.run()
    if state.run.cause == "job" and not single.is_more_to_do():
        _end_if_last(chain, state, snapshot.definitions.settings.lost_after)
    return reply


class _Single:
    def __init__(self, chain: Chain, snapshot: Snapshot, environment: Environment, name: str, token: str) -> None:
        self.chain, self.environment, self.name, self.token = chain, environment, name, token
        self.view, self.folder = View(chain, snapshot), chain.run(snapshot.run.id)
        self.lost_after = snapshot.definitions.settings.lost_after
        self._file_waits = FileWaits(environment)
        self._stops = signals().stops

    def run(self) -> Reply:
        slurm_job = self.environment.of_table(self.name, (), {}).get("SLURM_JOB_ID", "unknown") if self.token else ""
        workplace = Workplace(self.chain, self.view.snapshot.run, self.environment, self.lost_after, slurm_job)
        setbacks = Setbacks(self.chain, self.lost_after)
        with closing(Pool(workplace)) as pool:
            while not self._stops:
                try:
                    reply = self._try(pool)
                except ValueError as error:
                    return self._fail(str(error))
                if reply.kind in OUTCOME_MARKERS.values():
                    return reply
                if reason := setbacks.final_reason(reply):
                    return self._fail(reason)
                signals().wait(0.4 if self.chain.files.shared else 0.1)
        raise VslsError(f"{self.name}: stopped by a signal")

    def is_more_to_do(self) -> bool:
        self._look()
        return bool(self.view.plan.unsettled)

    def _try(self, pool: Pool) -> Reply:
        """Raises ValueError if the job has to fail."""
        self._look()
        job = self._job_if_due()
        if not job:
            return Reply(self.name, WITHDRAWN)
        if job.spec.wait_for and not self.token and not self._file_waits.has_files(job):  # else the master has waited
            return Reply(self.name, LOCKED)
        places = [(need, 0) for need in needs_of(job, self.environment, self.folder)]
        pool.give([job], Order.for_job(job, self.view, places))
        handled = 0
        while not (replies := pool.wait(1)):
            if len(self._stops) > handled:
                handled = len(self._stops)
                self._stop(pool)
        return replies[0]

    def _stop(self, pool: Pool) -> None:
        if self.token:
            pool.signal(self.name, signal.SIGTERM)
        else:
            control.kill(self.chain, [self.name])
            pool.signal(self.name, POKE)

    def _look(self) -> None:
        self.view.outdate()
        self.view.look()

    def _job_if_due(self) -> Job | None:
        """None while a Slurm job has to wait for the master's word. Raises if the job is not ours to run."""
        plan, name = self.view.plan, self.name
        if name not in plan.position:
            raise Busy(f"{name} is no longer a job of this run")
        job, state = plan.jobs[plan.position[name]], plan.states[plan.position[name]]
        if self.token:
            if markers.read(self.chain.files, self.chain.status, f"{name}_queued").get("token") != self.token:
                raise Busy(f"{name} was not started: this submission was withdrawn")
            if state == State.QUEUED or (state == State.TO_RECALL and not plan.stopping):
                return job if state == State.QUEUED else None
        elif state == State.READY:
            if job.spec.host and not is_this_host(job.spec.host):
                raise Busy(f"{name} is for another host")
            if early := outdated(plan, self.view.is_by_hand).jobs:
                raise Busy(f"{some_of(list(early))} must be run again first, which `vsls resume` sees to")
            return job
        error = Cancelled if state == State.STOPPED and plan.cancelled else Busy
        reason = Reasons(plan).of(plan.position[name])
        raise error(f"{name} was not started: " + (reason or f"it is {public_state(state)}"))

    def _fail(self, reason: str) -> Reply:
        with Publisher(self.chain.files, self.folder.drafts, self.lost_after) as publisher:
            markers.publish(publisher, self.chain.status, f"{self.name}_fail", reason=reason)
        return Reply(self.name, "fail", reason)


def _begin_for(chain: Chain, pattern: str) -> RunState | None:
    """In a chain with no run, begin one that has no master and that `tick` leaves alone."""
    tables = Tables(read_sources(chain))
    options = launch.Options(cause="job")
    select(launch.prepare(chain, tables, options)[1].jobs, [pattern])
    with MasterLock(chain, tables.settings.lost_after) as master_lock:
        while not (state := runs.current(chain)):
            if not master_lock.try_to_take():
                time.sleep(0.02)
            elif not runs.current(chain):
                run, built, _ = launch.prepare(chain, Tables(tables.sources), options)
                lifecycle.begin(master_lock, run, built, tables.sources.mode, {})
    return state


def _end_if_last(chain: Chain, state: RunState, lost_after: float) -> None:
    with suppress(Fenced), MasterLock(chain, lost_after) as master_lock:
        if master_lock.try_to_take() and (now := runs.current(chain)) and now.run.id == state.run.id and not now.result:
            launch.carry_on(master_lock, now, Listener())
