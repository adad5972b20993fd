"""Offering the backlog to sbatch, one array at a time."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence

from vsls.config.slurm import Demands
from vsls.engine.executors.slurm import commands
from vsls.engine.executors.slurm.backlog import Lane, Ticket
from vsls.engine.executors.slurm.calls import Work
from vsls.engine.executors.slurm.commands import LASTING, LIMITED, UNCLEAR
from vsls.engine.executors.slurm.scripts import Scripts, script_for
from vsls.engine.executors.slurm.tickets import Tickets
from vsls.engine.executors.slurm.watcher import Watcher
from vsls.engine.live_run import LiveRun


class Sender:
    def __init__(self, live: LiveRun, tickets: Tickets, scripts: Scripts, watcher: Watcher) -> None:
        self._live, self._tickets, self._scripts, self._watcher = live, tickets, scripts, watcher
        self._largest = 0  # array that this cluster takes; asked for when it first matters
        self._allowed: dict[Demands, int] = {}  # half of an array that was refused, for whatever reason
        self.has_more = False  # `slurm_queue` keeps ready jobs waiting
        self.is_filling = False  # more tickets are coming at once

    def work(self) -> Work[None]:
        live, backlog = self._live, self._tickets.backlog
        while not self.is_filling and (batch := backlog.next_batch(live.settings.slurm_queue, self.has_more)):
            lane, demands, tickets = batch
            if len(tickets) > 1 and not self._largest:
                self._largest = yield from commands.largest_array(live.chain.root)
                continue
            largest = min(self._largest or 1, self._allowed.get(demands, len(tickets)))
            for ticket in tickets[:largest]:
                if not self._tickets.is_queued(ticket):
                    self._tickets.forget(ticket)
                    break
            else:
                yield from self._offer(lane, demands, tickets[:largest])

    def _offer(self, lane: Lane, demands: Demands, tickets: Sequence[Ticket]) -> Work[None]:
        live, scripts = self._live, self._scripts
        name = scripts.new_name(live.publisher)
        path = f"{scripts.folder}/{name}"
        # An array has one pattern for its output, and Slurm's own messages belong in each job's log.
        for task, ticket in enumerate(tickets):
            os.symlink(os.path.relpath(live.folder.log(ticket.job), scripts.folder), f"{path}.{task}")
            if live.is_look_due():
                yield ()
        if not all(map(self._tickets.is_queued, tickets)):
            yield from self._discard(path, len(tickets))
            return
        script = script_for(live.chain.root, demands, [(ticket.token, ticket.job) for ticket in tickets])
        live.publisher.publish(path, script)
        label = f"{demands.table if len(tickets) > 1 else tickets[0].job}:vsls-{name}"
        try:
            answer = yield from commands.submit(path, label, len(tickets), demands.options, live.chain.root)
        finally:
            self._watcher.follow(name, lane)
        if answer.code == 0:
            self._accepted(lane, tickets, commands.id_in(answer))
            return
        kind = commands.kind_of_refusal(answer)
        may_be_in = kind == UNCLEAR or answer.code is None
        if may_be_in:
            self._tickets.backlog.doubt()
            self._tickets.has_strays = True
        if kind == LASTING:
            yield from self._refused_for_good(lane, demands, len(tickets), answer.errors)
        else:
            live.listener.trouble(answer.errors)
            lane.refused(answer.errors, len(tickets), kind == LIMITED)
        if not may_be_in:
            yield from self._discard(path, len(tickets))

    def _accepted(self, lane: Lane, tickets: Sequence[Ticket], slurm_id: str) -> None:
        lane.accepted(len(tickets))
        for task, ticket in enumerate(tickets):
            ticket.accepted_at = time.monotonic()
            if slurm_id:
                ticket.id = f"{slurm_id}_{task}" if len(tickets) > 1 else slurm_id
                ticket.reason = f"Slurm job {ticket.id}"
            self._tickets.backlog.remove(ticket)
        self._tickets.has_strays |= not all(map(self._tickets.is_queued, tickets))

    def _refused_for_good(self, lane: Lane, demands: Demands, count: int, why: str) -> Work[None]:
        if count > 1:  # it may be the array that is refused
            self._allowed[demands] = count // 2
        else:
            self._allowed.pop(demands, None)
            yield from self._tickets.give_up(dict.fromkeys(lane.waiting.get(demands, ()), why))

    def _discard(self, path: str, tasks: int) -> Work[None]:
        for file in (path, *(f"{path}.{task}" for task in range(tasks))):
            self._live.publisher.discard(file)
            if self._live.is_look_due():
                yield ()
