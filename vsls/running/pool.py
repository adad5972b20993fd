"""Forked wrappers, grown on demand, and the pipes to them. A fork for each job costs more than the job."""

from __future__ import annotations

import gc
import marshal
import os
import select
import signal
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from vsls.disk.needs import Need
from vsls.errors import Fenced, VslsError, explain
from vsls.model import Job, Spec
from vsls.running.signals import fork, has_ended, signals
from vsls.running.wrapper import DIED, REFUSED, TROUBLE, Order, Reply, Wrapper

_LONGEST_REASON = 800  # a reply stays within the size that a pipe writes in one piece


class Pool:
    def __init__(self, make_wrapper: Callable[[], Wrapper]) -> None:
        self.busy: dict[str, int] = {}  # the pid that has each job
        self._make_wrapper = make_wrapper
        self._idle: list[int] = []
        self._orders: dict[int, int] = {}  # the pipe to each pid
        self._signals = signals()
        self._replies, self._reply_to = os.pipe()
        self._unread = b""

    def give(self, order: Order) -> None:
        pid = self._idle.pop() if self._idle else self._grow()
        job = order.job
        needs = [(tuple(need), place) for need, place in order.needs]
        self.busy[job.name] = pid
        with suppress(BrokenPipeError):  # its death is reported like any other
            _send(self._orders[pid], (job.name, job.table, tuple(job.spec), job.item, job.file, needs, *order[2:]))

    def wait(self, timeout: float) -> list[Reply]:
        replies = self._read() if self._signals.wait(timeout, (self._replies,)) else []
        if self._signals.child_ended:
            self._signals.child_ended = False
            dead = [pid for pid in self._orders if has_ended(pid)]
            while dead and select.select([self._replies], [], [], 0)[0]:
                replies += self._read()
            for pid in dead:
                os.close(self._orders.pop(pid))
            self._idle = [pid for pid in self._idle if pid in self._orders]
            for job in [job for job, pid in self.busy.items() if pid in dead]:
                del self.busy[job]
                replies.append(Reply(job, DIED))
        return replies

    def signal(self, job: str, number: signal.Signals) -> None:
        os.kill(self.busy[job], number)

    def close(self) -> None:
        """Idle wrappers leave at once, busy ones after their job."""
        for fd in (*self._orders.values(), self._reply_to):
            os.close(fd)
        if not self.busy and select.select([self._replies], [], [], 2)[0]:
            for pid in self._orders:
                has_ended(pid)
        os.close(self._replies)

    def _read(self) -> list[Reply]:
        messages, self._unread = _split(self._unread + os.read(self._replies, 65536))
        replies = [Reply._make(message) for message in messages]
        for reply in replies:
            self._idle.append(self.busy.pop(reply.job))
        return replies

    def _grow(self) -> int:
        gc.freeze()  # else a child's collector would touch, and so copy, all of the master's memory
        orders, order_to = os.pipe()
        try:
            pid = fork(lambda: self._work(orders), keep=(orders, self._reply_to))
        except OSError:
            os.close(order_to)
            raise
        finally:
            os.close(orders)
        self._orders[pid] = order_to
        return pid

    def _work(self, orders: int) -> None:
        gc.enable()
        wrapper = None
        try:
            for order in _orders_from(orders):
                try:
                    wrapper = wrapper or self._make_wrapper()
                    reply = wrapper.take(order)
                except (OSError, VslsError) as error:
                    if isinstance(error, Fenced):
                        raise
                    reply = Reply(order.job.name, TROUBLE if isinstance(error, OSError) else REFUSED, explain(error))
                _send(self._reply_to, (reply.job, reply.kind, reply.reason[:_LONGEST_REASON], reply.duration))
        except BrokenPipeError:
            pass
        finally:
            if wrapper:
                wrapper.drafts.close()


def _orders_from(fd: int) -> Iterator[Order]:
    unread = b""
    while data := os.read(fd, 65536):
        messages, unread = _split(unread + data)
        for name, table, spec, item, file, needs, *rest in messages:
            job = Job(name, table, Spec._make(spec), (), item, file)
            yield Order(job, [(Need._make(need), place) for need, place in needs], *rest)


def _send(fd: int, message: tuple[Any, ...]) -> None:
    data = marshal.dumps(message)
    data = len(data).to_bytes(4, "big") + data
    while data:
        data = data[os.write(fd, data) :]


def _split(data: bytes) -> tuple[list[tuple[Any, ...]], bytes]:
    """The whole messages, and the rest."""
    messages, start = [], 0
    while (end := start + 4 + int.from_bytes(data[start : start + 4], "big")) <= len(data):
        messages.append(marshal.loads(data[start + 4 : end]))
        start = end
    return messages, data[start:]
