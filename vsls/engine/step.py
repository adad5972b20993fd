"""Running one job's step: `only_if`, attempts, the timeout and killing."""

from __future__ import annotations

import errno
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple, Protocol

from vsls.config.commands import shell_command, step_command
from vsls.config.environment import Environment
from vsls.config.variables import expand
from vsls.engine.output import Output
from vsls.errors import Fenced, explain
from vsls.model import Job
from vsls.sharedfs.files import read_bytes
from vsls.state.markers import now_text
from vsls.text import show_duration

POKE = signal.SIGUSR1
TERMINATED = "stopped by SIGTERM, as at a shutdown"
NO_PROCESS = (errno.EAGAIN, errno.ENOMEM, errno.ENFILE)
_FOREVER = float("inf")
_AWAITED = _CHILD, _TERM, _, _OUTPUT = int(signal.SIGCHLD), int(signal.SIGTERM), int(POKE), int(signal.SIGIO)
_ALL_SIGNALS = tuple(map(int, signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}))
_BY_SHUTDOWN = (128 + signal.SIGTERM, 128 + signal.SIGHUP)
_LIKELY_CAUSES = {
    128 + signal.SIGKILL: "killed from outside, perhaps for using too much memory",
    128 + signal.SIGPIPE: "a command wrote to a closed pipe, as before `| head`; pipefail counts that as failure",
}
_spawn = partial(os.posix_spawn, setpgroup=0, setsigmask=(), setsigdef=_ALL_SIGNALS)


class Outcome(NamedTuple):
    kind: str  # "end", "skip" or "fail"
    exit: int | None = None
    reason: str | None = None
    attempts: int | None = None


_SUCCESS = Outcome("end", 0)


class Interrupted(Exception):
    """The job was told to stop. The text is the reason."""


class Crowded(Exception):
    """No process could be had, and the step has not begun."""


class Supervisor(Protocol):
    """What a step needs from its wrapper."""

    def beat(self) -> float:
        """Returns how long it can do without the next call."""

    def is_killed(self, poked: bool) -> bool: ...

    def is_cancelled(self) -> bool: ...

    def kill_step(self, meanwhile: Callable[[], object]) -> None: ...


class Step:
    def __init__(self, job: Job, environment: Environment, output: Output, supervisor: Supervisor, spent: int) -> None:
        """`spent` is the number of attempts that were made before a shutdown."""
        self.job = job
        self.environment = environment
        self.output = output
        self.supervisor = supervisor
        self.attempts_made = spent
        self._first = self._attempt_number = spent + 1

    def run(self) -> Outcome:
        try:
            outcome = self._run()
        except (Interrupted, ValueError, OSError) as error:
            outcome = Outcome("fail", None, explain(error))
        if outcome.kind == "fail" and outcome.reason != f"exit {outcome.exit}":
            self.output.note(str(outcome.reason))
        return outcome._replace(attempts=self._attempt_number) if self._attempt_number > 1 else outcome

    def _run(self) -> Outcome:
        spec = self.job.spec
        variables = self.environment.of(self.job)
        try:
            os.chdir(cwd := self.environment.path(spec.cwd, variables) if spec.cwd else self.environment.root)
        except OSError as error:
            raise ValueError(f"cwd {spec.cwd}: {error.strerror}") from None
        variables["PWD"] = cwd
        if spec.only_if and self._first == 1:
            outcome = self._attempt(shell_command(spec.only_if, variables, strict=False), variables)
            if outcome.exit == 1:
                return Outcome("skip", None, "only_if said no")
            if outcome.kind == "fail":
                return outcome._replace(reason=f"only_if: {outcome.reason}")
        if not spec.step and not spec.run:
            return _SUCCESS
        while True:
            if self._attempt_number > 1:
                variables["VSLS_ATTEMPT"] = str(self._attempt_number)
                self.output.note(f"attempt {self._attempt_number} of {spec.retries + 1} at {now_text()}")
            self.attempts_made = self._attempt_number
            outcome = self._attempt(self._command(variables), variables)
            if outcome.exit and outcome.exit in spec.ok_exit:
                return Outcome("end", outcome.exit, f"exit {outcome.exit}, which ok_exit allows")
            if outcome.kind == "end" or self._attempt_number > spec.retries or not self._pause(outcome):
                return outcome
            self._attempt_number += 1

    def _command(self, variables: dict[str, str]) -> list[str]:
        spec = self.job.spec
        arguments = [expand(argument, variables) for argument in spec.args]
        if spec.run:
            return shell_command(spec.run, variables, words=[self.job.name, *arguments])
        try:
            return step_command(self.environment.root, expand(spec.step, variables), variables) + arguments
        except ValueError as error:
            raise ValueError(f"step {spec.step}: {error}") from None

    def _attempt(self, command: list[str], variables: dict[str, str]) -> Outcome:
        timeout = self.job.spec.timeout
        self.supervisor.beat()
        pid = self._spawn_when_possible(command, variables)
        status = None
        try:
            self.output.guard()
            status = self._wait(pid, timeout or _FOREVER)
        finally:
            if status is None:
                self._kill(pid)
        if status is None:
            return Outcome("fail", None, f"timed out after {show_duration(timeout)}")
        if not status:
            return _SUCCESS
        outcome = _failure(os.waitstatus_to_exitcode(status))
        # The TERM of a shutdown, or Slurm's, may reach the step a moment before it reaches us.
        if signal.sigtimedwait((_TERM,), 1 if outcome.exit in _BY_SHUTDOWN else 0):
            self._kill(None)
            raise Interrupted(TERMINATED)
        return outcome

    def _spawn_when_possible(self, command: list[str], variables: dict[str, str]) -> int:
        while True:
            try:
                return self._spawn(command, variables)
            except OSError as error:
                if error.errno not in NO_PROCESS:
                    raise
                if self._attempt_number == self._first:
                    raise Crowded(f"cannot start a process: {error.strerror}") from None
            self._wait(None, 0.3)

    def _spawn(self, command: list[str], variables: dict[str, str]) -> int:
        outputs = ((os.POSIX_SPAWN_DUP2, self.output.writer, 1), (os.POSIX_SPAWN_DUP2, self.output.writer, 2))
        try:
            return _spawn(command[0], command, variables, file_actions=outputs)
        except PermissionError:
            # A compiled step without the exec bit, or on a noexec mount, runs from a copy in memory.
            if not hasattr(os, "memfd_create"):
                raise
            with open(os.memfd_create("step"), "wb") as copy:
                copy.write(read_bytes(command[0]))
                copy.flush()
                return _spawn(f"/proc/self/fd/{copy.fileno()}", command, variables, file_actions=outputs)

    def _wait(self, pid: int | None, seconds: float) -> int | None:
        """The wait status of `pid`, or None if the time is up first."""
        supervisor, now = self.supervisor, time.monotonic()
        deadline, next_look, copied = now + seconds, now + 0.25, 0
        while now < deadline:
            pause = min(deadline - now, supervisor.beat())
            if copied:  # a trickle is left to gather for a moment, and a flood is not waited for
                received = signal.sigtimedwait(_AWAITED[:-1], 0 if copied > 32768 else min(pause, 0.0005))
            else:
                received = signal.sigtimedwait(_AWAITED, pause)
            number, now = received.si_signo if received else 0, time.monotonic()
            if number == _TERM:
                raise Interrupted(TERMINATED)
            if number == _CHILD and pid and (ended := os.waitpid(pid, os.WNOHANG))[0]:
                return ended[1]
            copied = self.output.copy() or 0
            if number == POKE or now >= next_look:
                next_look = now + 0.25
                if pid and (ended := os.waitpid(pid, os.WNOHANG))[0]:
                    return ended[1]
                if supervisor.is_killed(number == POKE):
                    raise Interrupted("killed")
        # We may have been frozen while it ended.
        return ended[1] if pid and (ended := os.waitpid(pid, os.WNOHANG))[0] else None

    def _pause(self, failure: Outcome) -> bool:
        """Clear up after an attempt and wait out the retry delay. False if a cancel comes first."""
        delays = self.job.spec.retry_delay
        delay = delays[min(self._attempt_number, len(delays)) - 1] if delays else 0
        self._kill(None)
        self.output.note(f"{failure.reason}; trying again" + (f" in {show_duration(delay)}" if delay else ""))
        end = time.monotonic() + delay
        while not (self.job.spec.when != "always" and self.supervisor.is_cancelled()):
            if time.monotonic() >= end:
                if self.supervisor.is_killed(True):
                    raise Interrupted("killed")
                return True
            self._wait(None, min(end - time.monotonic(), 0.5))
        self.output.note("no further attempt: the run was cancelled")
        return False

    def _kill(self, pid: int | None) -> None:
        """All the job's processes. `pid` is the step itself, if it has not been waited for."""

        def meanwhile() -> None:
            self.output.copy()
            with suppress(Fenced):
                self.supervisor.beat()

        self.supervisor.kill_step(meanwhile)
        # A step that became another user can't be killed, and then it still counts as running.
        while pid and not os.waitpid(pid, os.WNOHANG)[0]:
            meanwhile()
            signal.sigtimedwait((_CHILD, _OUTPUT), 0.1)


def _failure(code: int) -> Outcome:
    reason = f"exit {code}" if code > 0 else f"killed by signal {-code} ({signal.strsignal(-code)})"
    code = code if code > 0 else 128 - code
    return Outcome("fail", code, f"{reason}: {_LIKELY_CAUSES[code]}" if code in _LIKELY_CAUSES else reason)
