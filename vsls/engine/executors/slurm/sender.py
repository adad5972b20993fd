"""Offering the backlog to sbatch, one array at a time."""

from __future__ import annotations

import os
from collections.abc import Sequence

from vsls.config.slurm import Demands
from vsls.engine.executors.slurm import commands
from vsls.engine.executors.slurm.backlog import Lane, Ticket
from vsls.engine.executors.slurm.calls import Answer, Work
from vsls.engine.executors.slurm.commands import LASTING, LIMITED
from vsls.engine.executors.slurm.scripts import Scripts, script_for
from vsls.engine.executors.slurm.tickets import Tickets
from vsls.engine.executors.slurm.watcher import Watcher
from vsls.engine.live_run import LiveRun


class Sender:
    def __init__(self, live: LiveRun, tickets: Tickets, scripts: Scripts, watcher: Watcher) -> None:
        self._live, self._tickets, self._scripts, self._watcher = live, tickets, scripts, watcher
        self._largest = 0  # array that this cluster takes; asked for when it first matters
        self._refused: dict[Demands, int] = {}  # the smallest array that was refused, for whatever reason
        self.has_more = False  # `slurm_queue` keeps ready jobs waiting
        self.is_filling = False  # more tickets are coming at once

    def work(self) -> Work[None]:
        live, backlog = self._live, self._tickets.backlog
        while not self.is_filling and (batch := backlog.next_batch(live.settings.slurm_queue, self.has_more)):
            lane, demands, tickets = batch
            if len(tickets) > 1 and not self._largest:
                self._largest = yield from commands.largest_array(live.chain.root)
                continue
            largest = min(self._largest or 1, self._refused.get(demands, 2 * len(tickets)) // 2)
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
        else:
            yield from self._not_accepted(lane, demands, tickets, answer)

    def _accepted(self, lane: Lane, tickets: Sequence[Ticket], slurm_id: str) -> None:
        lane.accepted(len(tickets))
        for task, ticket in enumerate(tickets):
            ticket.id, ticket.is_accepted = slurm_id + f"_{task}" * (len(tickets) > 1 and bool(slurm_id)), True
            ticket.reason = f"Slurm job {ticket.id}" if slurm_id else ""
            self._tickets.backlog.remove(ticket)
        self._tickets.has_strays |= not all(map(self._tickets.is_queued, tickets))

    def _not_accepted(self, lane: Lane, demands: Demands, tickets: Sequence[Ticket], answer: Answer) -> Work[None]:
        kind = commands.kind_of_refusal(answer)
        if kind == LASTING and len(tickets) > 1:  # it may be the array that is refused
            self._refused[demands] = len(tickets)
        elif kind == LASTING:
            self._refused.pop(demands, None)
            yield from self._tickets.give_up(dict.fromkeys(lane.waiting.get(demands, ()), answer.errors))
        else:
            lane.refusal = answer.errors
            self._live.listener.trouble(answer.errors)
            if kind == LIMITED:
                lane.ceiling.refused(lane.inside, len(tickets))
            if kind != LIMITED or len(tickets) == 1:
                lane.pause()
            if kind != LIMITED or answer.code is None:  # it may have been accepted all the same
                self._tickets.backlog.doubt()
                self._tickets.has_strays = True
