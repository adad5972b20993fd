"""Being a container's first process, which inherits every orphan, and whose end kills all others without warning."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress

from vsls.host.processes import own_children
from vsls.host.signals import STOPS

_AWAITED = (*STOPS, signal.SIGCHLD)


def stay_behind(grace: Callable[[], float]) -> None:
    """Returns in a child, which does the work. This process passes signals on, reaps, and ends last."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    if not (worker := os.fork()):
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return
    while (code := _reap().get(worker)) is None:
        received = signal.sigwaitinfo(_AWAITED)
        if received.si_signo in STOPS and received.si_code <= 0:  # a terminal's Ctrl-C has reached the worker too
            os.kill(worker, received.si_signo)
    try:
        _stop_the_rest(grace())
    finally:
        os._exit(code if code >= 0 else 128 - code)


def _stop_the_rest(grace: float) -> None:
    """Each gets one TERM, when it becomes our child. A wrapper passes it on to its step, and kills after `grace`."""
    deadline = time.monotonic() + grace + 1
    warned: set[int] = set()
    while (left := own_children()) and time.monotonic() < deadline:
        for pid in set(left) - warned:
            with suppress(OSError):
                os.kill(pid, signal.SIGTERM)
        warned.update(left)
        signal.sigtimedwait((signal.SIGCHLD,), 0.05)
        _reap()


def _reap() -> dict[int, int]:
    codes = {}
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    return codes
