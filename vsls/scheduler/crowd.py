"""The child processes in which chains are ticked. When many fall due together, a few begin at a time."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import suppress

from vsls.host.signals import fork

_MOST_YOUNG = 8
_YOUNG = 0.25  # seconds; a child that is older leads a run or hangs, and is not waited for


class Crowd:
    def __init__(self) -> None:
        self.children: dict[int, str] = {}  # each with its chain's name
        self._waiting: dict[str, Callable[[], int]] = {}
        self._young: dict[int, float] = {}

    def add(self, name: str, work: Callable[[], int]) -> None:
        self._waiting[name] = work

    def drop_waiting(self) -> None:
        self._waiting.clear()

    def stop(self, number: int) -> None:
        """Each child leads a session, so a signal for us does not reach them by itself."""
        self.drop_waiting()
        for pid in self.children:
            os.kill(pid, number)

    def begin_some(self) -> float:
        """Returns the seconds until more may begin; infinite if none is waiting."""
        now = time.monotonic()
        self._young = {
            pid: since for pid, since in self._young.items() if pid in self.children and now < since + _YOUNG
        }
        with suppress(OSError):  # no process is to be had just now
            while self._waiting and len(self._young) < _MOST_YOUNG:
                name, work = next(iter(self._waiting.items()))
                pid = fork(work, keep=(1, 2))
                self.children[pid], self._young[pid] = name, now
                del self._waiting[name]
        return _YOUNG / 2 if self._waiting else float("inf")

    def reap(self) -> list[tuple[str, int]]:
        """The names and exit codes of those that have ended."""
        ended = ((pid, os.waitpid(pid, os.WNOHANG)) for pid in list(self.children))
        return [(self.children.pop(pid), os.waitstatus_to_exitcode(status)) for pid, (found, status) in ended if found]
