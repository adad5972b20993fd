"""`vsls job`: one job in one wrapper, by hand or on a Slurm node.

There is no loop, and it decides nothing about other jobs. The locks themselves say whether its own are free.
"""

from __future__ import annotations

import marshal
import os
import time
from contextlib import closing, suppress

from vsls.config.environment import Environment
from vsls.config.needs import Needs
from vsls.config.sources import read_sources
from vsls.config.tables import Tables
from vsls.engine import control, launch, lifecycle
from vsls.engine.admission.files import FileWaits
from vsls.engine.assignment import LOCKED, REFUSED, WITHDRAWN, Assignment, Reply, Setbacks
from vsls.engine.executors.lists import make_list
from vsls.engine.executors.slurm.node import NodeWrapper, Submission
from vsls.engine.executors.slurm.scripts import standing_token
from vsls.engine.listener import Listener
from vsls.engine.master_lock import MasterLock
from vsls.engine.new_run import Options, prepare
from vsls.engine.spawner import LOOK_FOR_KILL
from vsls.engine.stored_run import load_run
from vsls.engine.wrapper import Wrapper, reply_to
from vsls.errors import Busy, Cancelled, Fenced, UsageError, VslsError
from vsls.host.identity import is_this_host
from vsls.host.signals import fork, signals
from vsls.model import Job
from vsls.plan import again
from vsls.plan.graph import select
from vsls.plan.marks import FAIL, marker_name
from vsls.plan.plan import Plan
from vsls.plan.reasons import Reasons, public_state
from vsls.plan.rule import OUTCOME_MARKERS, State
from vsls.sharedfs import notes
from vsls.sharedfs.liveness import Liveness
from vsls.sharedfs.publisher import Publisher
from vsls.state import markers, runs
from vsls.state.chain import Chain
from vsls.state.runs import RunState
from vsls.state.snapshots import Snapshot
from vsls.state.tracker import Tracker
from vsls.text import shorten, some_of


def run_job(chain: Chain, pattern: str, submission: Submission | None = None) -> Reply:
    """With a `submission`, as a Slurm job: only while the marker that queued it stands."""
    state = runs.current(chain) or (None if submission else _begin_for(chain, pattern))
    if not state or state.result:
        error = Cancelled if state and state.result == "cancelled" else Busy
        raise error(f"the run is over; `vsls rerun {pattern}` runs a job of it again")
    snapshot, environment = load_run(chain, state)
    single = _Single(chain, snapshot, environment, pattern, submission)
    reply = single.run()
    if state.run.cause == "job" and not single.look().unsettled:
        _end_if_last(chain, state, snapshot.definitions.settings.lost_after)
    return reply


class _Single:
    def __init__(
        self, chain: Chain, snapshot: Snapshot, environment: Environment, pattern: str, submission: Submission | None
    ) -> None:
        self._chain, self._environment, self._pattern, self._submission = chain, environment, pattern, submission
        self._tracker, self._run, self._folder = Tracker(chain, snapshot), snapshot.run, chain.run(snapshot.run.id)
        self._lost_after = snapshot.definitions.settings.lost_after
        self._files, self._liveness = FileWaits(environment), Liveness()
        self._signals = signals()
        self._name = self._choose()

    def _choose(self) -> str:
        jobs = self._tracker.plan.jobs
        chosen = [jobs[at].name for at in select(jobs, [self._pattern])]
        if len(chosen) > 1:
            raise UsageError(f"name one job of {some_of(chosen)}")
        return chosen[0]

    def run(self) -> Reply:
        setbacks = Setbacks(self._chain, self._lost_after)
        while not self._signals.stops:
            try:
                reply = self._try()
            except ValueError as error:
                reply = Reply(self._name, REFUSED, str(error))
            if reply.kind in OUTCOME_MARKERS:
                return reply
            if setbacks.is_final(reply):
                with Publisher(self._chain.files, self._folder.drafts, self._lost_after) as publisher:
                    notes.publish(publisher, self._chain.status, marker_name(self._name, FAIL), reason=reply.reason)
                return Reply(self._name, State.FAILED, reply.reason)
            self._signals.wait(0.4 if self._chain.files.shared else 0.1)
        raise (Cancelled if self._submission else VslsError)(f"{self._name}: stopped by a signal")

    def look(self) -> Plan:
        self._tracker.look_soon()
        self._tracker.look()
        return self._tracker.plan

    def _try(self) -> Reply:
        """Raises ValueError if the job has to fail."""
        if self.look().state_of(self._name) == State.BUNDLE:
            self._name = self._choose()
        job = self._job_if_due(self._tracker.plan)
        if not job or (job.spec.wait_for and not self._submission and not self._files.has_files(job)):
            return Reply(self._name, WITHDRAWN)  # for a Slurm job, the master has waited for the files
        if job.spec.unlisted:
            return self._make_list()
        needs = Needs(self._environment, self._tracker.plan.definitions.settings.capacity, self._folder).of(job)
        if not all(need.is_free(self._chain, self._folder, self._liveness) for need in needs):
            return Reply(self._name, LOCKED)
        return self._in_own_session(job, Assignment.of(job, self._tracker, [(need, 0) for need in needs]))

    def _make_list(self) -> Reply:
        with Publisher(self._chain.files, self._folder.drafts, self._lost_after) as publisher:
            reply = make_list(self._name, self._tracker, self._environment, publisher)
            if reply.kind in OUTCOME_MARKERS:
                marker = marker_name(self._name, OUTCOME_MARKERS[reply.kind])
                notes.publish(publisher, self._chain.status, marker, reason=reply.reason)
        return reply

    def _in_own_session(self, job: Job, assignment: Assignment) -> Reply:
        """A wrapper leads a session, by which its step is known should it die. We stay behind for the signals."""
        reader, writer = os.pipe()
        with open(reader, "rb") as answer:
            try:
                pid = fork(lambda: self._wrap(job, assignment, writer), keep=(writer,))
            except OSError as error:
                return reply_to(error, job.name, self._chain, self._run)
            finally:
                os.close(writer)
            obeyed, stops = 0, self._signals.stops
            if self._submission:
                self._submission.pass_signals_on(pid)
            while not self._signals.wait(1, (reader,)):
                if obeyed < len(stops):
                    if self._submission:
                        self._submission.stop(pid, stops[obeyed], is_first=not obeyed)
                    else:
                        control.kill(self._chain, [job.name])
                        os.kill(pid, LOOK_FOR_KILL)
                    obeyed += 1
            data = answer.read()
        os.waitpid(pid, 0)
        return Reply(*marshal.loads(data)) if data else Reply.of_death(job.name, has_answered_before=False)

    def _wrap(self, job: Job, assignment: Assignment, answer: int) -> None:
        kind = NodeWrapper if self._submission else Wrapper
        try:
            with closing(kind(self._chain, self._run, self._environment, self._lost_after)) as wrapper:
                reply = wrapper.take(job, assignment)
        except Exception as error:
            reply = reply_to(error, job.name, self._chain, self._run)
        os.write(answer, marshal.dumps(tuple(reply._replace(reason=shorten(reply.reason, 1000)))))

    def _job_if_due(self, plan: Plan) -> Job | None:
        """None while a Slurm job has to wait for the master's word. Raises if the job is not ours to run."""
        name = self._name
        if name not in plan.position:
            raise Busy(f"{name} is no longer a job of this run")
        job, state = plan.jobs[plan.position[name]], plan.state_of(name)
        if self._submission:
            if not self._is_still_queued(self._submission):
                raise Busy(f"{name} was not started: this submission was withdrawn")
            if state == State.QUEUED or (state == State.TO_RECALL and not plan.stopping):
                return self._submission.as_submitted(job) if state == State.QUEUED else None
        elif state == State.READY:
            if not is_this_host(job.spec.host):
                raise Busy(f"{name} is for another host")
            if early := again.outdated(plan, markers.by_hand_test(self._chain)).jobs:
                raise Busy(f"{some_of(list(early))} must be run again first, which `vsls resume` sees to")
            return job
        error = Cancelled if state == State.STOPPED and plan.cancelled else Busy
        reason = Reasons(plan).of(plan.position[name])
        raise error(f"{name} was not started: " + (reason or f"it is {public_state(state)}"))

    def _is_still_queued(self, submission: Submission) -> bool:
        return standing_token(self._chain, self._name) == submission.token


def _begin_for(chain: Chain, pattern: str) -> RunState | None:
    """In a chain with no run, begin one that has no master and that `tick` leaves alone."""
    tables = Tables(read_sources(chain))
    options = Options(cause="job")
    select(prepare(chain, tables, options)[1].jobs, [pattern])
    with MasterLock(chain, tables.settings.lost_after) as lock:
        while not (state := runs.current(chain)):
            if not lock.try_to_take():
                time.sleep(0.02)
            elif not runs.current(chain):
                run, built, _ = prepare(chain, Tables(tables.sources), options)
                lifecycle.begin(lock, run, built, tables.sources.mode, {})
    return state


def _end_if_last(chain: Chain, state: RunState, lost_after: float) -> None:
    with suppress(Fenced), MasterLock(chain, lost_after) as lock:
        if lock.try_to_take() and (now := runs.unfinished(chain, state.run.id)):
            launch.carry_on(lock, now, Listener())
