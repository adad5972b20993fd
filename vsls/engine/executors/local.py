"""Forked wrappers, grown on demand, and the pipes to them. A fork for each job costs more than the job.

So does a round trip to the dispatcher, if the job is quick enough. A wrapper therefore takes a batch, and
runs it in order. As soon as a job is slow or does not succeed, it returns the rest untouched.
"""

from __future__ import annotations

import gc
import marshal
import os
import select
import signal
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from vsls.config.needs import Need
from vsls.engine.step import Crowded
from vsls.engine.wrapper import DIED, REFUSED, RETURNED, Order, Reply, Workplace, Wrapper
from vsls.errors import Fenced, VslsError
from vsls.host.signals import fork, has_ended, signals
from vsls.model import Job, Spec

QUICK = 0.01  # seconds
# With these, a message of replies stays within the size that a pipe writes in one piece.
LARGEST_BATCH, _LONGEST_REASON = 32, 600


class Pool:
    def __init__(self, workplace: Workplace) -> None:
        self.busy: dict[str, int] = {}  # the pid that has each job
        self.batches: dict[int, Sequence[Job]] = {}  # of each pid that is at work
        self.most = max(os.sysconf("SC_OPEN_MAX") - 100, 4)  # each takes a descriptor
        self._workplace = workplace
        self._idle: list[int] = []
        self._orders: dict[int, int] = {}  # the pipe to each pid
        self._proven: set[int] = set()  # those that have answered
        self._retired: list[int] = []
        self._signals = signals()
        self._replies, self._reply_to = os.pipe()
        self._unread = b""

    def give(self, batch: Sequence[Job], order: Order) -> None:
        pid = self._idle.pop() if self._idle else self._grow()
        self.batches[pid] = batch
        for job in batch:
            self.busy[job.name] = pid
        jobs = [(job.name, job.table, tuple(job.spec), job.item, job.file) for job in batch]
        needs = [(tuple(need), place) for need, place in order.needs]
        with suppress(BrokenPipeError):  # its death is reported like any other
            _send(self._orders[pid], (jobs, needs, *order[1:]))

    def wait(self, timeout: float) -> list[Reply]:
        replies = self._read() if self._signals.wait(timeout, (self._replies,)) else []
        if self._signals.child_ended:
            self._signals.child_ended = False
            self._retired = [pid for pid in self._retired if not has_ended(pid)]
            dead = [pid for pid in self._orders if has_ended(pid)]
            while dead and select.select([self._replies], [], [], 0)[0]:
                replies += self._read()
            for pid in dead:
                os.close(self._orders.pop(pid))
                self.batches.pop(pid, None)
            self._idle = [pid for pid in self._idle if pid in self._orders]
            for job in [job for job, pid in self.busy.items() if pid in dead]:
                is_new = self.busy.pop(job) not in self._proven
                replies.append(Reply(job, DIED, "its wrapper died before it could claim the job" * is_new))
            self._proven.difference_update(dead)
        return replies

    def retire_idle(self) -> None:
        """Where processes are scarce, a step needs theirs."""
        while self._idle:
            self._retired.append(pid := self._idle.pop())
            self._proven.discard(pid)
            os.close(self._orders.pop(pid))

    def signal(self, job: str, number: signal.Signals) -> None:
        os.kill(self.busy[job], number)

    def close(self) -> None:
        """Idle wrappers leave at once, busy ones after their job."""
        for fd in (*self._orders.values(), self._reply_to):
            os.close(fd)
        if not self.busy and select.select([self._replies], [], [], 2)[0]:
            for pid in self._orders:
                os.waitpid(pid, 0)
        os.close(self._replies)

    def _read(self) -> list[Reply]:
        messages, self._unread = _split(self._unread + os.read(self._replies, 65536))
        replies = []
        for pid, is_idle, results in messages:
            batch = self.batches[pid]
            self._proven.add(pid)
            for at, kind, reason, duration in results:
                replies.append(Reply(batch[at].name, kind, reason, duration))
                del self.busy[batch[at].name]
            if is_idle:
                del self.batches[pid]
                self._idle.append(pid)
        return replies

    def _grow(self) -> int:
        orders, order_to = os.pipe()
        try:
            pid = fork(lambda: _Worker(self._workplace, self._reply_to).serve(orders), (orders, self._reply_to))
        except OSError:
            os.close(order_to)
            raise
        finally:
            os.close(orders)
        self._orders[pid] = order_to
        return pid


class _Worker:
    """The pool's end in a wrapper process."""

    def __init__(self, workplace: Workplace, replies: int) -> None:
        self._workplace, self._replies, self._pid = workplace, replies, os.getpid()
        self._wrapper: Wrapper | None = None
        self._ahead: deque[tuple[int, tuple[Any, ...]]] = deque()
        self._untold: list[tuple[int, str, str, float]] = []
        self._slow_at = 0.0

    def serve(self, orders: int) -> None:
        gc.freeze()  # else our collector would touch, and so copy, all of the master's memory
        unread = b""
        try:
            while data := os.read(orders, 65536):
                messages, unread = _split(unread + data)
                for jobs, needs, *rest in messages:
                    self._run(jobs, Order([(Need._make(need), place) for need, place in needs], *rest))
        finally:
            if self._wrapper:
                self._wrapper.close()

    def _run(self, jobs: list[tuple[Any, ...]], order: Order) -> None:
        self._ahead.extend(enumerate(jobs))
        while self._ahead:
            at, (name, table, spec, item, file) = self._ahead.popleft()
            self._slow_at = time.monotonic() + QUICK
            try:
                self._wrapper = self._wrapper or Wrapper(self._workplace)
                job = Job(name, table, Spec._make(spec), (), item, file)
                _, kind, reason, duration = self._wrapper.take(job, order, self._while_waiting)
            except Fenced:
                raise
            except (OSError, VslsError, Crowded) as error:
                _, kind, reason, duration = Reply.of_error(name, error)
            except Exception as error:
                kind, reason, duration = REFUSED, self._log_traceback(name, error), 0
            self._untold.append((at, kind, reason[:_LONGEST_REASON], duration))
            # A successor of our dispatcher could not count our slot.
            if kind != "end" or not self._wrapper or self._wrapper.is_orphaned():
                break
        self._tell(is_idle=True)

    def _log_traceback(self, job: str, error: Exception) -> str:
        from traceback import format_exc

        chain, run = self._workplace.chain, self._workplace.run
        with suppress(OSError), open(chain.files.open_log(chain.run(run.id).log(job)), "wb") as log:
            log.write(format_exc().encode(errors="replace"))
        return f"a fault in vsls itself ({type(error).__name__}); the job's log has the details"

    def _while_waiting(self) -> float:
        """Returns how long it can do without the next call."""
        if self._ahead or self._untold:
            if (left := self._slow_at - time.monotonic()) > 0:
                return left
            self._tell(is_idle=False)
        return float("inf")

    def _tell(self, is_idle: bool) -> None:
        returned = [(at, RETURNED, "", 0.0) for at, _ in reversed(self._ahead)]
        with suppress(BrokenPipeError):  # the markers tell a successor
            _send(self._replies, (self._pid, is_idle, self._untold + returned))
        self._ahead.clear()
        self._untold.clear()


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
