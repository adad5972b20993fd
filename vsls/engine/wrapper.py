"""The wrapper: a process that runs one job at a time, whatever becomes of the loop that gave it the job.

It takes the job's locks, claims it by publishing `JOB_start`, looks again for a reason not to run it, syncs the claim,
runs the step and publishes the outcome. The claim admits one wrapper. The second look comes after the claim because
`cancel` looks for claims after its own marker: one of the two always sees the other.
"""

from __future__ import annotations

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from vsls.config.environment import Environment
from vsls.engine.assignment import REFUSED, TROUBLE, WITHDRAWN, Assignment, Reply
from vsls.engine.held_locks import HeldLocks
from vsls.engine.output import Output
from vsls.engine.spawner import TERMINATED, NoProcess, Outcome, Spawner
from vsls.engine.step import Step
from vsls.engine.supervisor import Supervisor
from vsls.errors import Fenced, LeftToMaster, VslsError, explain
from vsls.host.signals import log_traceback
from vsls.model import Job, Run, Usage
from vsls.plan.marks import CANCELS, END, FAIL, HOLD, KILL, MASTER_HOLD, SKIP, START, marker_name
from vsls.plan.rule import OUTCOME_MARKERS
from vsls.sharedfs import notes
from vsls.sharedfs.files import sync_open_folder
from vsls.sharedfs.publisher import Publisher
from vsls.state import markers, runs
from vsls.state.chain import Chain
from vsls.state.requests import Requests


class Wrapper:
    def __init__(self, chain: Chain, run: Run, environment: Environment, lost_after: float) -> None:
        self._chain, self._folder, self._environment = chain, chain.run(run.id), environment
        self._publisher = Publisher(chain.files, self._folder.drafts, lost_after)
        self._requests = Requests(chain, run.id)
        self._output = Output(chain.files, self._folder)
        self._status = os.open(chain.status, os.O_RDONLY | os.O_DIRECTORY)
        # While a step runs, this shows other hosts that we live, and watches for a kill.
        self.supervisor = Supervisor(chain, self._folder, self._status, self._publisher, self._output)

    def close(self) -> None:
        self._output.close()
        self._publisher.close()

    def take(self, job: Job, assignment: Assignment) -> Reply:
        self.supervisor.begin(job, assignment)
        try:
            if not assignment.needs:
                return self._claim_and_run(job, assignment, ())
            with HeldLocks(self._chain, self._folder, self._publisher, self.supervisor) as locks:
                refusal = locks.take(job, assignment.needs)
                return refusal or self._claim_and_run(locks.with_place(job), assignment, locks.inherited)
        finally:
            self.supervisor.end()

    def _claim_and_run(self, job: Job, assignment: Assignment, flocks: Sequence[int]) -> Reply:
        publisher, output, supervisor = self._publisher, self._output, self.supervisor
        claim_path = f"{self._chain.status}/{marker_name(job.name, START)}"
        claim = notes.content(publisher, owner=f"{publisher.name},{supervisor.tag}", **self._claim_details(job))
        if not publisher.publish(claim_path, claim):
            return Reply(job.name, WITHDRAWN)
        has_begun, spawner = False, Spawner(output, supervisor, flocks)
        try:
            if not self._may_start(job, assignment):
                return Reply(job.name, WITHDRAWN)
            sync_open_folder(self._status)  # or a power cut could forget that the step has run
            has_log = output.begin(job.name)
            has_begun, began = True, time.monotonic()
            outcome = self._run_step(job, spawner, assignment.attempts, claim, has_log)
        except NoProcess:
            has_begun = False
            raise
        finally:
            output.end()
            if not has_begun:
                supervisor.keep_trying(publisher.remove, claim_path)
        return self._publish_outcome(job, outcome, time.monotonic() - began, spawner.meter.usage)

    def _claim_details(self, job: Job) -> Mapping[str, object]:
        return {}

    def _run_step(self, job: Job, spawner: Spawner, spent: int, claim: bytes, has_log: bool) -> Outcome:
        if has_log:
            self._output.note(f"run again at {notes.now_text()}")
        step = Step(job, self._environment, spawner, spent)
        outcome = step.run()
        self.supervisor.finish_log(outcome.reason != TERMINATED)
        # After TERM, a job that may yet run again is left without an outcome.
        if outcome.reason == TERMINATED and (step.attempts_made <= job.spec.retries or job.spec.rerun_lost):
            with suppress(OSError):  # then it counts as lost
                runs.note_shutdown(self._folder, self._publisher, notes.parse(claim), step.attempts_made)
            raise LeftToMaster
        return outcome

    def _may_start(self, job: Job, assignment: Assignment) -> bool:
        """Every command changes the requests folder, which no cache can hide. `touch` makes only a marker."""
        obstacles = [MASTER_HOLD, *[marker_name(job.name, kind) for kind in (HOLD, KILL, END, SKIP, FAIL)]]
        if job.item is not None:
            obstacles.append(marker_name(job.table, HOLD))
        if job.spec.when != "always":
            obstacles += CANCELS
        return not self._has_new_requests(assignment) and not self.supervisor.finds(obstacles)

    def _has_new_requests(self, assignment: Assignment) -> bool:
        return self._requests.listing() != assignment.requests_seen

    def _publish_outcome(self, job: Job, outcome: Outcome, duration: float, usage: Usage | None) -> Reply:
        state, code, reason, attempts = outcome
        if self._output.loss:
            reason = "; ".join(filter(None, (reason, f"its log is incomplete: {self._output.loss}")))
        figures = {"duration": f"{duration:.3f}s", **markers.usage_fields(usage)}
        note = notes.content(self._publisher, **figures, exit=code, reason=reason, attempts=attempts)
        path = f"{self._chain.status}/{marker_name(job.name, OUTCOME_MARKERS[state])}"
        self.supervisor.keep_trying(self._publisher.publish, path, note)
        return Reply(job.name, state, reason or "", duration)


def reply_to(error: Exception, job: str, chain: Chain, run: Run) -> Reply:
    """What a wrapper answers when it could not deal with a job."""
    if isinstance(error, Fenced):
        raise error
    if isinstance(error, (OSError, NoProcess)):
        return Reply(job, TROUBLE, explain(error), 0, error.errno)
    if isinstance(error, VslsError):
        return Reply(job, REFUSED, explain(error))
    with suppress(OSError):
        log_traceback(chain.files.open_log(chain.run(run.id).log(job)))
    return Reply(job, REFUSED, f"a fault in vsls itself ({type(error).__name__}); the job's log has the details")
