"""Signals for a process that waits in select(), and forking from such a process."""

from __future__ import annotations

import os
import select
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr, suppress
from functools import cache

from vsls.errors import Fenced, VslsError, explain

STOPS = (signal.SIGINT, signal.SIGTERM)
_WAKERS = (*STOPS, signal.SIGCHLD)


class Signals:
    """Signals only wake the loop, so that none lands in the middle of the protocol."""

    def __init__(self) -> None:
        self.stops: list[int] = []  # every INT and TERM so far
        self.child_ended = False
        self._readable, writable = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
        for number in _WAKERS:
            signal.signal(number, self._note)
        for number in (signal.SIGHUP, signal.SIGTTOU):
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _WAKERS)

    def wait(self, timeout: float, fds: Sequence[int] = ()) -> bool:
        """True if one of `fds` can be read."""
        readable = select.select((self._readable, *fds), (), (), timeout if timeout > 0 else 0)[0]
        if self._readable in readable:
            os.read(self._readable, 4096)
            return len(readable) > 1
        return bool(readable)

    def _note(self, number: int, _: object) -> None:
        if number in STOPS:
            self.stops.append(number)
        self.child_ended |= number == signal.SIGCHLD


@cache
def signals() -> Signals:
    return Signals()


def fork(work: Callable[[], int | None], keep: Sequence[int] = ()) -> int:
    """Run `work` in a child that leads its own session and has no descriptors but `keep`.

    Its signals are blocked, so that a Ctrl-C meant for the parent can't hit it on the way out of the
    terminal's group. What it has to hear it waits for or unblocks.
    """
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, (*_WAKERS, signal.SIGIO, signal.SIGUSR1, signal.SIGHUP))
    try:
        if pid := os.fork():
            return pid
        code = 1
        try:
            os.setsid()
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # drops one that is pending
            signal.set_wakeup_fd(-1)
            signals.cache_clear()
            _close_all_but(keep)
            code = work() or 0
        except Fenced:
            pass
        except (VslsError, OSError) as error:
            os.write(2, f"vsls: {explain(error)}\n".encode(errors="replace"))
            code = getattr(error, "exit_code", 1)
        except BaseException:
            sys.excepthook(*sys.exc_info())
        finally:
            os._exit(code)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def has_ended(pid: int) -> bool:
    with suppress(ChildProcessError):
        return os.waitpid(pid, os.WNOHANG)[0] != 0
    return True


def log_traceback(fd: int) -> None:
    """Of the exception that is being handled. It closes `fd`."""
    with open(fd, "w", errors="replace") as log, redirect_stderr(log):
        sys.excepthook(*sys.exc_info())


def redirect_output(fd: int) -> None:
    os.dup2(fd, 1)
    os.dup2(fd, 2)
    os.close(fd)


def _close_all_but(keep: Sequence[int]) -> None:
    null = os.open(os.devnull, os.O_RDWR)
    for fd in map(int, os.listdir("/proc/self/fd")):
        if fd < 3 and fd not in keep:
            os.dup2(null, fd)
        elif fd not in keep and fd != null:
            with suppress(OSError):
                os.close(fd)
    os.close(null)
