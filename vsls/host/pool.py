"""Forked workers, grown on demand, and the pipes to them. A fork for each job would cost more than the job."""

from __future__ import annotations

import gc
import marshal
import os
import select
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from vsls.host.signals import fork, has_ended, signals

Message = tuple[Any, ...]  # of what marshal takes
MOST_WORKERS = max(os.sysconf("SC_OPEN_MAX") - 100, 4)  # each takes a descriptor


class Pool:
    def __init__(self, work: Callable[[Iterator[Message], Callable[[Message], None]], None]) -> None:
        """`work` runs in each worker. It gets the messages for it, and a way to answer."""
        self._work = work
        self._pipes: dict[int, int] = {}  # to each pid
        self._idle: list[int] = []
        self._answered: set[int] = set()
        self._retired: list[int] = []
        self._signals = signals()
        self.descriptor, self._answer_to = os.pipe()
        os.set_blocking(self.descriptor, False)
        self._unread = b""

    def give(self, message: Message) -> int:
        """Returns the worker's pid. It gets nothing more until `set_idle`."""
        pid = self._idle.pop() if self._idle else self._grow()
        _send(self._pipes[pid], message)
        return pid

    def set_idle(self, pid: int) -> None:
        if pid in self._pipes:
            self._idle.append(pid)

    def receive(self) -> tuple[list[Message], list[tuple[int, bool]]]:
        """(pid, message) for each answer; and for each worker that has died, whether it had ever answered."""
        dead = []
        if self._signals.child_ended:
            self._signals.child_ended = False
            self._retired = [pid for pid in self._retired if not has_ended(pid)]
            dead = [pid for pid in self._pipes if has_ended(pid)]
        with suppress(BlockingIOError):
            self._unread += os.read(self.descriptor, 65536)
            while dead:  # their last words may be further behind
                self._unread += os.read(self.descriptor, 65536)
        messages, self._unread = _split(self._unread)
        self._answered.update(pid for pid, _ in messages)
        deaths = [(pid, pid in self._answered) for pid in dead]
        for pid in dead:
            self._let_go(pid)
        return messages, deaths

    def retire_idle(self) -> None:
        """Where processes are scarce, a step needs theirs."""
        while self._idle:
            self._retired.append(self._idle[-1])
            self._let_go(self._idle[-1])

    def close(self) -> None:
        """Idle workers leave at once, busy ones after their job."""
        for fd in (*self._pipes.values(), self._answer_to):
            os.close(fd)
        if len(self._idle) == len(self._pipes) and select.select([self.descriptor], [], [], 2)[0]:
            for pid in self._pipes:
                os.waitpid(pid, 0)
        os.close(self.descriptor)

    def _let_go(self, pid: int) -> None:
        os.close(self._pipes.pop(pid))
        self._answered.discard(pid)
        if pid in self._idle:
            self._idle.remove(pid)

    def _grow(self) -> int:
        reader, writer = os.pipe()
        try:
            pid = fork(lambda: self._serve(reader), (reader, self._answer_to))
        except OSError:
            os.close(writer)
            raise
        finally:
            os.close(reader)
        self._pipes[pid] = writer
        return pid

    def _serve(self, reader: int) -> None:
        gc.freeze()  # else our collector would touch, and so copy, all of the parent's memory
        pid = os.getpid()
        self._work(_messages_from(reader), lambda message: _send(self._answer_to, (pid, message)))


def _send(fd: int, message: Message) -> None:
    data = marshal.dumps(message)
    data = len(data).to_bytes(4, "big") + data
    with suppress(BrokenPipeError):  # a death shows in other ways
        while data:
            data = data[os.write(fd, data) :]


def _messages_from(fd: int) -> Iterator[Message]:
    unread = b""
    while data := os.read(fd, 65536):
        messages, unread = _split(unread + data)
        yield from messages


def _split(data: bytes) -> tuple[list[Message], bytes]:
    """The whole messages, and the rest."""
    messages, start = [], 0
    while (end := start + 4 + int.from_bytes(data[start : start + 4], "big")) <= len(data):
        messages.append(marshal.loads(data[start + 4 : end]))
        start = end
    return messages, data[start:]
