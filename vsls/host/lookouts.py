"""Calls that may hang, as on a file server that is away, made so that none holds up another."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any, Generic, TypeVar

T = TypeVar("T")
_STALL = 0.05  # seconds without an answer, after which more threads take up the remaining calls


class lazy(Generic[T]):
    """As cached_property, which before Python 3.12 makes all objects of a class wait for the one that hangs."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: object, _: object) -> T:
        value = instance.__dict__[self._compute.__name__] = self._compute(instance)
        return value


class Lookouts(Generic[T]):
    def __init__(self) -> None:
        self.unanswered: dict[str, float] = {}  # since when
        self._calls: deque[tuple[str, Callable[[], T]]] = deque()
        self._answers: SimpleQueue[tuple[str, T | Exception]] = SimpleQueue()

    def ask(self, calls: Mapping[str, Callable[[], T]], patience: float) -> Iterator[tuple[str, T | Exception]]:
        """Yields what each call returns or raises, also late answers to earlier ones, until none comes for a while."""
        for name, call in calls.items():
            if name not in self.unanswered:
                self.unanswered[name] = time.monotonic()
                self._calls.append((name, call))
        threads, deadline = self._add_threads(1), time.monotonic() + patience
        while self.unanswered and (self._calls or time.monotonic() < deadline + _STALL):
            used = time.process_time()
            try:
                name, answer = self._answers.get(timeout=_STALL)
                del self.unanswered[name]
                yield name, answer
            except Empty:
                if time.process_time() - used < _STALL / 10:  # else a call is only large, and threads would not help
                    threads += self._add_threads(threads)
                    continue
            deadline = time.monotonic() + patience

    def _add_threads(self, count: int) -> int:
        try:
            for _ in range(count := min(count, len(self._calls))):
                Thread(target=self._work, daemon=True).start()
        except RuntimeError:  # none is to be had
            self._work()
        return count

    def _work(self) -> None:
        with suppress(IndexError):
            while True:
                name, call = self._calls.popleft()
                try:
                    self._answers.put((name, call()))
                except Exception as error:
                    self._answers.put((name, error))
