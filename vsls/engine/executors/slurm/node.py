"""What differs for a wrapper on a compute node. It makes one attempt: the next is a new submission, with new limits."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from vsls.engine.spawner import TERMINATED, Interrupted, Outcome, Spawner
from vsls.engine.step import Step
from vsls.engine.wrapper import Wrapper
from vsls.errors import LeftToMaster
from vsls.host import allocation
from vsls.host.processes import signal_step
from vsls.model import Job
from vsls.plan.rule import State
from vsls.sharedfs import notes
from vsls.state import markers
from vsls.state.logs import tail_of
from vsls.state.slurm_queue import note_attempt

# What `--signal` and `scancel --signal` are used with, besides INT and TERM.
_PASSED_ON = (
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGHUP,
    signal.SIGQUIT,
    signal.SIGALRM,
    signal.SIGXCPU,
    signal.SIGURG,
)
_ENDED = "Slurm has ended the job"
_SLOWEST_SIGNAL = 5  # seconds


class Submission(NamedTuple):
    """What the batch script tells `vsls job`. The last two are sbatch's options of those names."""

    token: str
    chdir: str = ""
    signal: str = ""

    def as_submitted(self, job: Job) -> Job:
        cwd = job.spec.cwd or self.chdir.replace("$", "$$")
        return job._replace(spec=job.spec._replace(cwd=cwd))

    def pass_signals_on(self, wrapper: int) -> None:
        """Slurm sends them to the batch script, which is this process."""
        for number in _PASSED_ON:
            signal.signal(number, lambda received, _: signal_step(wrapper, received))

    def stop(self, wrapper: int, number: int, is_first: bool) -> None:
        """INT and TERM end the job, but for the one that warns of the time limit."""
        whom, _, name = (self.signal or os.environ.get("SBATCH_SIGNAL", "")).upper().partition("@")[0].rpartition(":")
        is_warning = "B" in whom and name.removeprefix("SIG") in (str(number), signal.Signals(number).name[3:])
        if not (is_first and is_warning and signal_step(wrapper, number)):
            os.kill(wrapper, signal.SIGTERM)


class NodeWrapper(Wrapper):
    def _claim_details(self, job: Job) -> Mapping[str, object]:
        signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)
        self._log_at = 0
        with suppress(OSError):
            self._log_at = os.stat(self._folder.log(job.name)).st_size
        return {"slurm": allocation.job_id(), "log_at": self._log_at}

    def _run_step(self, job: Job, spawner: Spawner, spent: int, claim: bytes, has_log: bool) -> Outcome:
        def tell(**fields: object) -> None:
            fields.update(markers.usage_fields(spawner.meter.usage))
            self.supervisor.keep_trying(note_attempt, self._folder, self._publisher, notes.parse(claim), fields)

        step = _OneAttempt(job, self._environment, spawner, spent)
        # Should Slurm kill us, this shows that `only_if` has said yes, and which attempt it was.
        step.on_attempt = lambda number: tell(attempts=number) if job.spec.retries else None
        step.is_being_ended = partial(self._is_being_ended, job)
        outcome = step.run()
        self.supervisor.finish_log(outcome.reason != _ENDED)
        if outcome.reason == _ENDED:  # Slurm knows better why
            tell(attempts=step.attempts_made)
            raise LeftToMaster
        if step.wants_another or (outcome.state == State.FAILED and outcome.exit == 128 + signal.SIGKILL):
            tell(attempts=step.attempts_made, exit=outcome.exit, reason=outcome.reason)
            raise LeftToMaster
        return outcome

    def _is_being_ended(self, job: Job) -> bool:
        """Slurm signals one process after another, so a script can lose a command, go on and exit 0 before our turn.

        But it has written to the log before the first. It writes the same for a TERM that only warns, and spares us.
        """
        words = f"*** JOB {os.environ.get('SLURM_JOB_ID')} ON ".encode()
        is_announced = words in tail_of(self._folder.log(job.name), self._log_at)
        return is_announced and bool(signal.sigtimedwait((signal.SIGTERM,), _SLOWEST_SIGNAL))


class _OneAttempt(Step):
    wants_another = False
    is_being_ended: Callable[[], bool]

    def _execute(self, command: list[str], variables: dict[str, str]) -> Outcome:
        # Our array's numbers are not the items', which is what a script that was an array would take them for.
        variables = {name: value for name, value in variables.items() if not name.startswith("SLURM_ARRAY_")}
        if (self._job.item or "").isdecimal():
            variables["SLURM_ARRAY_TASK_ID"] = str(self._job.item)
        try:
            outcome = super()._execute(command, variables)
        except Interrupted as error:
            raise Interrupted(_ENDED if str(error) == TERMINATED else str(error)) from None
        if self.is_being_ended():
            self._spawner.kill()
            raise Interrupted(_ENDED)
        return outcome

    def _wait_for_next(self, delay: float) -> bool:
        self.wants_another = True
        return False
