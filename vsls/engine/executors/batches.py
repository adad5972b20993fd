"""Both ends of the pipe between the loop and its wrappers.

A round trip to the loop costs a tenth of a quick job's time. So while jobs are quick, a wrapper gets several and runs
them in order. As soon as one is slow or does not succeed, it returns the rest untouched.
"""

from __future__ import annotations

import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence

from vsls.config.needs import Need, has_needs
from vsls.engine.admission.queue import Admission
from vsls.engine.assignment import RETURNED, Assignment, Reply
from vsls.engine.live_run import LiveRun
from vsls.engine.wrapper import Wrapper, reply_to
from vsls.host.pool import Message, Pool
from vsls.model import Job, Spec
from vsls.plan.plan import Plan
from vsls.plan.rule import OUTCOME_MARKERS, State

_QUICK, _SURELY_SLOW = 0.01, 0.05  # seconds
# With these, a message of replies stays within the size that a pipe writes in one piece.
_LARGEST_BATCH, _LONGEST_REASON = 32, 600


class Batches:
    def __init__(self, live: LiveRun, admission: Admission) -> None:
        self._live, self._admission = live, admission
        self.pool = Pool(lambda messages, send: _Runner(live, send).serve(messages))
        self._given: dict[int, list[str]] = {}  # by pid
        self._pids: dict[str, int] = {}  # by job, until it is answered for
        self._weights: dict[int, int] = {}  # by pid
        self.weight = 0  # of all who are at work
        self._size = 1

    def at_work(self) -> int:
        return len(self._given)

    def give(self, job: Job, assignment: Assignment, slots: int) -> None:
        batch = self._batch_from(job, slots) if self._is_plain(job) else [job]
        jobs = [(job.name, job.table, tuple(job.spec), (), *job[4:]) for job in batch]
        needs = [(tuple(need), place) for need, place in assignment.needs]
        pid = self.pool.give((jobs, needs, *assignment[1:]))
        self._given[pid] = [job.name for job in batch]
        self._pids.update(dict.fromkeys(self._given[pid], pid))
        self._weights[pid] = job.spec.weight
        self.weight += job.spec.weight
        self._live.hand_out(batch)

    def signal(self, name: str, number: int) -> None:
        if name in self._pids:
            os.kill(self._pids[name], number)

    def replies(self) -> Iterator[Reply]:
        messages, deaths = self.pool.receive()
        for pid, (is_idle, results) in messages:
            for at, *rest in results:
                reply = Reply(self._given[pid][at], *rest)
                del self._pids[reply.job]
                if reply.kind in OUTCOME_MARKERS:
                    is_quick = reply.duration < _QUICK and not self._live.chain.files.shared
                    self._size = min(self._size + 1, _LARGEST_BATCH) if is_quick else self._size // 2
                yield reply
            if is_idle:
                self._take_back(pid)
                self.pool.set_idle(pid)
        for pid, has_answered in deaths:
            for name in self._take_back(pid):
                if self._pids.get(name) == pid:
                    del self._pids[name]
                    yield Reply.of_death(name, has_answered)

    def _take_back(self, pid: int) -> Sequence[str]:
        self.weight -= self._weights.pop(pid, 0)
        return self._given.pop(pid, ())

    def _batch_from(self, job: Job, slots: int) -> list[Job]:
        """This job, and others that could not start any sooner in another slot."""
        batch, plan, ready = {job.name: job}, self._live.plan, self._admission.ready
        while len(batch) < self._size and not plan.stopping and not plan.definitions.end_after:
            # With one slot the order is exact, and a child's turn may come before that of the next in line.
            may_take_next = (
                len(ready) >= slots * len(batch) if slots > 1 else not plan.children[plan.position[job.name]]
            )
            if may_take_next and (first := ready.first()) and self._is_plain(first):
                job = first
                ready.pop()
            elif (child := _freed_by(plan, job)) and self._can_follow(child):
                job = child
            else:
                break
            batch[job.name] = job
        return list(batch.values())

    def _can_follow(self, child: Job) -> bool:
        return self._is_plain(child) and self._admission.accepts(child) and self._admission.ready.would_be_first(child)

    def _is_plain(self, job: Job) -> bool:
        """Whether it can go on the same terms as any other, and may well be quick."""
        live, spec = self._live, job.spec
        is_special = has_needs(job) or spec.wait_for or spec.weight > 1 or job.name in live.plan.definitions.attempts
        return not is_special and live.expected.known.get(job.name, 0) < _SURELY_SLOW


def _freed_by(plan: Plan, parent: Job) -> Job | None:
    """A child that is sure to be ready the moment this job has succeeded, unless a marker comes between."""
    children = plan.children[plan.position[parent.name]]
    if len(children) != 1:
        return None
    at, job = children[0], plan.jobs[children[0]]
    is_ordinary = job.spec.when == "success" and at not in plan.rescues and not plan.is_requested(job)
    is_next = plan.states[at] == State.WAITING and plan.pending_parents(at) == 1
    is_unmarked = not plan.marks.get(job.name) and not plan.marks_of_table(job)
    return job if is_ordinary and is_next and is_unmarked else None


class _Runner:
    """In a wrapper's process."""

    def __init__(self, live: LiveRun, send: Callable[[Message], None]) -> None:
        self._live, self._send = live, send
        self._wrapper: Wrapper | None = None
        self._ahead: deque[tuple[int, Message]] = deque()
        self._untold: list[Message] = []
        self._slow_at = 0.0

    def serve(self, messages: Iterator[Message]) -> None:
        try:
            for jobs, needs, *rest in messages:
                self._run(jobs, Assignment([(Need._make(need), place) for need, place in needs], *rest))
        finally:
            if self._wrapper:
                self._wrapper.close()

    def _run(self, jobs: list[Message], assignment: Assignment) -> None:
        live = self._live
        self._ahead.extend(enumerate(jobs))
        while self._ahead:
            at, (name, table, spec, *rest) = self._ahead.popleft()
            self._slow_at = time.monotonic() + _QUICK
            try:
                if not self._wrapper:
                    self._wrapper = Wrapper(live.chain, live.run, live.environment, live.settings.lost_after)
                    self._wrapper.supervisor.on_beat = self._tell_if_slow
                    self._wrapper.supervisor.has_loop = True
                reply = self._wrapper.take(Job(name, table, Spec._make(spec), *rest), assignment)
            except Exception as error:
                reply = reply_to(error, name, live.chain, live.run)
            self._untold.append((at, reply.kind, reply.reason[:_LONGEST_REASON], reply.duration, reply.errno))
            # A successor of our loop could not count our slot.
            if reply.kind != State.DONE or not self._wrapper or self._wrapper.supervisor.is_orphaned():
                break
        self._tell(is_idle=True)

    def _tell_if_slow(self) -> float:
        if self._ahead or self._untold:
            if (left := self._slow_at - time.monotonic()) > 0:
                return left
            self._tell(is_idle=False)
        return float("inf")

    def _tell(self, is_idle: bool) -> None:
        self._send((is_idle, self._untold + [(at, RETURNED) for at, _ in reversed(self._ahead)]))
        self._ahead.clear()
        self._untold.clear()
