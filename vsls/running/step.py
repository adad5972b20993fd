"""Running one job's step: `only_if`, attempts, the timeout and killing."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple, Protocol

from vsls.disk.commands import shell_command, step_command
from vsls.disk.environment import Environment
from vsls.disk.files import read_bytes
from vsls.disk.markers import now_text
from vsls.errors import Fenced, explain
from vsls.model import Job
from vsls.pure.text import printable, show_duration
from vsls.pure.variables import expand

POKE = signal.SIGUSR1
TERMINATED = "its wrapper got SIGTERM"
_FOREVER = float("inf")
_AWAITED = _CHILD, _TERM, _ = int(signal.SIGCHLD), int(signal.SIGTERM), int(POKE)
_ALL_SIGNALS = tuple(map(int, signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}))
_spawn = partial(os.posix_spawn, setpgroup=0, setsigmask=(), setsigdef=_ALL_SIGNALS)


class Outcome(NamedTuple):
    kind: str  # "end", "skip" or "fail"
    exit: int | None = None
    reason: str | None = None
    attempts: int | None = None


_SUCCESS = Outcome("end", 0)


class Interrupted(Exception):
    """The job was told to stop. The text is the reason."""


class Supervisor(Protocol):
    """What a step needs from its wrapper."""

    def beat(self) -> float:
        """Returns how long it can do without the next call."""

    def is_killed(self, poked: bool) -> bool: ...

    def is_cancelled(self) -> bool: ...

    def kill_step(self, meanwhile: Callable[[], object]) -> None: ...


class Step:
    def __init__(self, job: Job, environment: Environment, log: int, supervisor: Supervisor) -> None:
        self.job = job
        self.environment = environment
        self.log = log
        self.supervisor = supervisor
        self._has_retried = 0

    def run(self) -> Outcome:
        try:
            outcome = self._run()
        except (Interrupted, ValueError, OSError) as error:
            outcome = Outcome("fail", None, explain(error))
        if outcome.kind == "fail" and outcome.reason != f"exit {outcome.exit}":
            self.write(str(outcome.reason))
        return outcome._replace(attempts=self._has_retried + 1) if self._has_retried else outcome

    def write(self, text: str) -> None:
        with suppress(OSError):
            os.write(self.log, f"vsls: {printable(text)}\n".encode(errors="replace"))

    def _run(self) -> Outcome:
        spec = self.job.spec
        variables = self.environment.of(self.job)
        try:
            os.chdir(cwd := self.environment.path(spec.cwd, variables) if spec.cwd else self.environment.root)
        except OSError as error:
            raise ValueError(f"cwd {spec.cwd}: {error.strerror}") from None
        variables["PWD"] = cwd
        if spec.only_if:
            outcome = self._attempt(shell_command(spec.only_if, variables, strict=False), variables)
            if outcome.exit == 1:
                return Outcome("skip", None, "only_if said no")
            if outcome.kind == "fail":
                return outcome._replace(reason=f"only_if: {outcome.reason}")
        if not spec.step and not spec.run:
            return _SUCCESS
        while True:
            outcome = self._attempt(self._command(variables), variables)
            if outcome.kind == "end" or self._has_retried == spec.retries or not self._pause(outcome):
                return outcome
            self._has_retried += 1
            variables["VSLS_ATTEMPT"] = str(self._has_retried + 1)
            self.write(f"attempt {self._has_retried + 1} of {spec.retries + 1} at {now_text()}")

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
        pid = self._spawn(command, variables)
        status = None
        try:
            status = self._wait(pid, timeout or _FOREVER)
        finally:
            if status is None:
                self._kill(pid)
        if status is None:
            return Outcome("fail", None, f"timed out after {show_duration(timeout)}")
        if not status:
            return _SUCCESS
        code = os.waitstatus_to_exitcode(status)
        if code < 0:
            return Outcome("fail", 128 - code, f"killed by signal {-code} ({signal.strsignal(-code)})")
        return Outcome("fail", code, f"exit {code}")

    def _spawn(self, command: list[str], variables: dict[str, str]) -> int:
        outputs = ((os.POSIX_SPAWN_DUP2, self.log, 1), (os.POSIX_SPAWN_DUP2, self.log, 2))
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
        supervisor = self.supervisor
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            received = signal.sigtimedwait(_AWAITED, min(left, supervisor.beat()))
            number = received.si_signo if received else 0
            if number == _TERM:
                raise Interrupted(TERMINATED)
            if pid and (ended := os.waitpid(pid, os.WNOHANG))[0]:
                return ended[1]
            if number != _CHILD and supervisor.is_killed(number == POKE):
                raise Interrupted("killed")
        # We may have been frozen while it ended.
        return ended[1] if pid and (ended := os.waitpid(pid, os.WNOHANG))[0] else None

    def _pause(self, failure: Outcome) -> bool:
        """Wait out the retry delay. False if a cancel comes first."""
        delays = self.job.spec.retry_delay
        delay = delays[min(self._has_retried, len(delays) - 1)] if delays else 0
        self.write(f"{failure.reason}; trying again" + (f" in {show_duration(delay)}" if delay else ""))
        end = time.monotonic() + delay
        while not (self.job.spec.when != "always" and self.supervisor.is_cancelled()):
            if time.monotonic() >= end:
                if self.supervisor.is_killed(True):
                    raise Interrupted("killed")
                return True
            self._wait(None, min(end - time.monotonic(), 0.5))
        self.write("no further attempt: the run was cancelled")
        return False

    def _kill(self, pid: int) -> None:
        def beat() -> None:
            with suppress(Fenced):
                self.supervisor.beat()

        self.supervisor.kill_step(beat)
        # A step that became another user can't be killed, and then it still counts as running.
        while not os.waitpid(pid, os.WNOHANG)[0]:
            beat()
            signal.sigtimedwait([signal.SIGCHLD], 0.1)
