"""Running one job's step: its directory and variables, `only_if`, and one attempt after another."""

from __future__ import annotations

import os
import time
from collections.abc import Callable

from vsls.config.commands import command_of, shell_command
from vsls.config.environment import Environment, what_items_have
from vsls.engine.spawner import KILLED, SUCCESS, Interrupted, Outcome, Spawner
from vsls.errors import explain
from vsls.model import Job, Spec
from vsls.plan.rule import State
from vsls.sharedfs import notes
from vsls.text import show_duration


class Step:
    def __init__(self, job: Job, environment: Environment, spawner: Spawner, spent: int) -> None:
        """`spent` is the number of attempts that were made before: until a shutdown, or in earlier Slurm jobs."""
        self._job, self._environment, self._spawner = job, environment, spawner
        self._log, self._supervisor = spawner.output.note, spawner.supervisor
        self.attempts_made = spent
        self._first = self._attempt = spent + 1
        self.on_attempt: Callable[[int], None] = lambda _: None

    def run(self) -> Outcome:
        try:
            outcome = self._run()
        except (Interrupted, ValueError, OSError) as error:
            outcome = Outcome(State.FAILED, None, explain(error) + what_items_have(self._job, error))
        if outcome.state == State.FAILED and outcome.reason != f"exit {outcome.exit}":
            self._log(str(outcome.reason))
        return outcome._replace(attempts=self._attempt) if self._attempt > 1 else outcome

    def _run(self) -> Outcome:
        spec, variables = self._job.spec, self._environment.of(self._job, attempt=self._attempt)
        variables["PWD"] = self._environment.cwd_of(spec, variables)
        try:
            os.chdir(variables["PWD"])
        except OSError as error:
            raise ValueError(f"cwd {spec.cwd}: {error.strerror}") from None
        if spec.only_if and self._first == 1:
            outcome = self._execute(shell_command(spec.only_if, variables, strict=False), variables)
            if outcome.exit == 1:
                return Outcome(State.SKIPPED, None, "only_if said no")
            if outcome.state == State.FAILED:
                return outcome._replace(reason=f"only_if: {outcome.reason}")
        if not spec.step and not spec.run:
            return SUCCESS
        self._environment.catch_up(spec, spec.step, variables)
        while True:
            if self._attempt > 1:
                self._log(f"attempt {self._attempt} of {spec.retries + 1} at {notes.now_text()}")
            self.attempts_made = self._attempt
            self.on_attempt(self._attempt)
            outcome = self._execute(command_of(self._job, self._environment.root, variables), variables)
            if outcome.exit and outcome.exit in spec.ok_exit:
                return Outcome(State.DONE, outcome.exit, f"exit {outcome.exit}, which ok_exit allows")
            if outcome.state == State.DONE or self._attempt > spec.retries or not self._pause_after(outcome):
                return outcome
            self._attempt += 1
            variables = {**self._environment.of(self._job, attempt=self._attempt), "PWD": variables["PWD"]}

    def _execute(self, command: list[str], variables: dict[str, str]) -> Outcome:
        return self._spawner.run(command, variables, self._job.spec.timeout, is_first=self._attempt == self._first)

    def _pause_after(self, failure: Outcome) -> bool:
        """Clear up after an attempt and wait out the retry delay. False if a cancel comes first."""
        delay = delay_after(self._job.spec, self._attempt)
        self._spawner.kill()
        self._supervisor.show(self._spawner.meter.usage)
        self._log(f"{failure.reason}; trying again" + (f" in {show_duration(delay)}" if delay else ""))
        return self._wait_for_next(delay)

    def _wait_for_next(self, delay: float) -> bool:
        end, supervisor = time.monotonic() + delay, self._supervisor
        while True:
            left = end - time.monotonic()
            if self._job.spec.when != "always" and supervisor.is_cancelled(surely=left <= 0):
                break
            if left <= 0:
                if supervisor.is_killed():
                    raise Interrupted(KILLED)
                return True
            self._spawner.wait(min(left, supervisor.pause()))
        self._log("no further attempt: the run was cancelled")
        return False


def delay_after(spec: Spec, attempt: int) -> float:
    return spec.retry_delay[min(attempt, len(spec.retry_delay)) - 1] if spec.retry_delay else 0
