"""Starting one command of a job, and waiting until it ends, times out or is to be killed."""

from __future__ import annotations

import errno
import os
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from vsls.engine.output import Output
from vsls.engine.patience import NO_PROCESS
from vsls.engine.supervisor import Supervisor
from vsls.errors import Fenced
from vsls.host.usage import Meter
from vsls.plan.rule import State
from vsls.sharedfs.files import read_bytes
from vsls.text import show_duration

LOOK_FOR_KILL = signal.SIGUSR1  # from the loop, which has seen a marker
KILLED, TERMINATED = "killed", "stopped by SIGTERM, as at a shutdown"
_AWAITED = _CHILD, _TERM, _, _OUTPUT = int(signal.SIGCHLD), int(signal.SIGTERM), int(LOOK_FOR_KILL), int(signal.SIGIO)
_ALL_SIGNALS = tuple(map(int, signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}))
_BY_SHUTDOWN = (128 + signal.SIGTERM, 128 + signal.SIGHUP)
_LIKELY_CAUSES = {
    128 + signal.SIGKILL: "killed from outside, perhaps for using too much memory",
    128 + signal.SIGPIPE: "a command wrote to a closed pipe, as before `| head`; pipefail counts that as failure",
}
_spawn = partial(os.posix_spawn, setpgroup=0, setsigmask=(), setsigdef=_ALL_SIGNALS)


class Outcome(NamedTuple):
    state: str
    exit: int | None = None
    reason: str | None = None
    attempts: int | None = None


SUCCESS = Outcome(State.DONE, 0)


class Interrupted(Exception):
    """The job was told to stop. The text is the reason."""


class NoProcess(Exception):
    """No process could be had, and the step has not begun."""

    errno = errno.EAGAIN


class Spawner:
    def __init__(self, output: Output, supervisor: Supervisor, inherited: Sequence[int]) -> None:
        """`inherited` are descriptors for the command to keep open."""
        self.output, self.supervisor, self._inherited = output, supervisor, inherited
        self.meter = Meter()

    def run(self, command: list[str], variables: dict[str, str], timeout: float, is_first: bool) -> Outcome:
        self.supervisor.beat()
        pid = self._spawn_when_possible(command, variables, is_first)
        status = None
        try:
            self.output.guard()
            status = self.wait(self.meter.began + (timeout or float("inf")) - time.monotonic(), pid)
        finally:
            if status is None:
                self.meter.look(pid)
                self.kill(pid)
        if status is None:
            return Outcome(State.FAILED, None, f"timed out after {show_duration(timeout)}")
        if not status:
            return SUCCESS
        outcome = _failure(os.waitstatus_to_exitcode(status))
        # The TERM of a shutdown, or Slurm's, may reach the step a moment before it reaches us.
        if signal.sigtimedwait((_TERM,), 1 if outcome.exit in _BY_SHUTDOWN else 0):
            self.kill()
            raise Interrupted(TERMINATED)
        return outcome

    def wait(self, seconds: float, pid: int = 0) -> int | None:
        """The wait status of `pid`, or None if the time is up first."""
        supervisor, meter, now = self.supervisor, self.meter, time.monotonic()
        deadline, next_look, copied = now + seconds, now + 0.25, 0
        while now < deadline:
            if pid and now >= meter.next_look:
                meter.look(pid)
                supervisor.show(meter.usage)
            pause = min(deadline - now, supervisor.beat(), meter.next_look - now if pid else 1)
            if copied:  # a trickle is left to gather for a moment, and a flood is not waited for
                received = signal.sigtimedwait(_AWAITED[:-1], 0 if copied > 32768 else min(pause, 0.0005))
            else:
                received = signal.sigtimedwait(_AWAITED, pause)
            number, now = received.si_signo if received else 0, time.monotonic()
            if number == _TERM:
                raise Interrupted(TERMINATED)
            if number == _CHILD and (status := self._status_of(pid)) is not None:
                return status
            copied = self.output.copy() or 0
            if number == LOOK_FOR_KILL or now >= next_look:
                next_look = now + 0.25
                if (status := self._status_of(pid)) is not None:
                    return status
                if supervisor.is_killed() if number == LOOK_FOR_KILL else supervisor.has_word_of_kill():
                    raise Interrupted(KILLED)
        return self._status_of(pid)  # we may have been frozen while it ended

    def kill(self, pid: int = 0) -> None:
        """All the job's processes. `pid` is the command itself, if it has not been waited for."""

        def meanwhile() -> None:
            self.output.copy()
            with suppress(Fenced):
                self.supervisor.beat()

        self.supervisor.kill_job(meanwhile)
        # A step that became another user can't be killed, and then it still counts as running.
        while pid and self._status_of(pid) is None:
            meanwhile()
            signal.sigtimedwait((_CHILD, _OUTPUT), 0.1)

    def _spawn_when_possible(self, command: list[str], variables: dict[str, str], is_first: bool) -> int:
        while True:
            try:
                self.meter.begin()
                return self._spawn(command, variables)
            except OSError as error:
                if error.errno not in NO_PROCESS:
                    raise
                if is_first:  # the loop can make room
                    raise NoProcess(f"cannot start a process: {error.strerror}") from None
            self.wait(0.3)

    def _spawn(self, command: list[str], variables: dict[str, str]) -> int:
        files = [(os.POSIX_SPAWN_DUP2, self.output.writer, 1), (os.POSIX_SPAWN_DUP2, self.output.writer, 2)]
        # Above 9, where a script's own redirections don't replace them.
        files += [(os.POSIX_SPAWN_DUP2, fd, max(self._inherited) + 10 + fd) for fd in self._inherited]
        try:
            return _spawn(command[0], command, variables, file_actions=files)
        except PermissionError:
            # A compiled step without the exec bit, or on a noexec mount, runs from a copy in memory.
            if not hasattr(os, "memfd_create"):
                raise
            with open(os.memfd_create("step"), "wb") as copy:
                copy.write(read_bytes(command[0]))
                copy.flush()
                return _spawn(f"/proc/self/fd/{copy.fileno()}", command, variables, file_actions=files)

    def _status_of(self, pid: int) -> int | None:
        if not pid or not (ended := os.wait4(pid, os.WNOHANG))[0]:
            return None
        self.meter.end(ended[2])
        return ended[1]


def _failure(code: int) -> Outcome:
    reason = f"exit {code}" if code > 0 else f"killed by signal {-code} ({signal.strsignal(-code)})"
    code = code if code > 0 else 128 - code
    return Outcome(State.FAILED, code, f"{reason}: {_LIKELY_CAUSES[code]}" if code in _LIKELY_CAUSES else reason)
