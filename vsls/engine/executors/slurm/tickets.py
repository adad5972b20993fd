"""The jobs that are on their way through Slurm: one ticket for each `JOB_queued`."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import islice

from vsls.config.slurm import Demands, demands_of
from vsls.engine.executors.slurm.backlog import Backlog, Ticket
from vsls.engine.executors.slurm.calls import Work
from vsls.engine.executors.slurm.scripts import standing_token
from vsls.engine.live_run import LiveRun
from vsls.model import Job
from vsls.plan.marks import OUTCOME, QUEUED, START, marker_name
from vsls.plan.rule import State
from vsls.sharedfs import notes
from vsls.state.slurm_queue import save_places

_AT_A_TIME = 100


class Tickets:
    def __init__(self, live: LiveRun) -> None:
        self._live = live
        self.by_job: dict[str, Ticket] = {}
        self.backlog = Backlog()
        self.is_complete = False  # each job that is queued or runs there has one
        self.has_strays = False  # Slurm may have a job of ours that nobody wants any more
        self.changed_at = 0.0  # when markers were last withdrawn
        self._shown: Mapping[str, tuple[str, str]] = {}
        self._next_showing = 0.0

    @property
    def room(self) -> int:
        return self._live.settings.slurm_queue - len(self.by_job)

    def issue(self, job: Job) -> bool:
        """False if enough others wait already where Slurm refuses them."""
        live = self._live
        try:
            demands = self._demands_of(job)
        except ValueError as error:
            live.settle(job.name, State.FAILED, str(error))
            return True
        if self.room <= 0 and self.backlog.lane_for(demands).refusal:
            return False
        content, marker = notes.content(live.publisher), marker_name(job.name, QUEUED)
        is_ours = live.publisher.publish(f"{live.chain.status}/{marker}", content)
        live.tracker.add(marker)
        self._drop(job.name)
        if is_ours:  # else it is adopted
            self.by_job[job.name] = Ticket(job.name, notes.parse(content)["token"], demands)
            self.backlog.add(self.by_job[job.name])
        return True

    def is_queued(self, ticket: Ticket) -> bool:
        return self.by_job.get(ticket.job) is ticket and ticket.job in self._live.plan.queued

    def forget(self, ticket: Ticket) -> None:
        """Its job has moved on. Should it come back, it is adopted."""
        self._drop(ticket.job)
        self.is_complete = False

    def follow_plan(self) -> None:
        """After a look. What there is no time for is left to the next."""
        live, plan = self._live, self._live.plan
        gone = self.by_job.keys() - plan.queued.keys() - plan.running.keys()
        for name in gone:
            self._drop(name)
        # These have had an outcome without starting, perhaps by hand.
        unstarted = [name for name in gone if plan.marks.get(name, 0) & (QUEUED | START) == QUEUED]
        if unwanted := list(dict.fromkeys([*plan.to_recall, *unstarted])):
            self.withdraw(self._while_there_is_time(unwanted))
            plan = live.plan
        # An edit may have taken `slurm` from a job that runs there.
        running = [
            name for name, job in plan.running.items() if job.spec.slurm is not None or plan.marks[name] & QUEUED
        ]
        unknown = [name for name in (*plan.queued, *running) if name not in self.by_job]
        for name in self._while_there_is_time(unknown):
            self.by_job[name] = Ticket(name, standing_token(live.chain, name), None)
            self.backlog.doubt()
        self.is_complete = not plan.to_recall and all(map(self.by_job.__contains__, unknown))

    def withdraw(self, names: Iterable[str]) -> None:
        """After this, each job has either been claimed, or can't be by any task that Slurm has now."""
        live = self._live
        for name in names:
            live.publisher.remove(f"{live.chain.status}/{marker_name(name, QUEUED)}")
            self._drop(name)
        self.has_strays, self.changed_at = True, time.monotonic()
        live.tracker.requests.announce()
        live.look_now()

    def give_up(self, reasons: Mapping[Ticket, str]) -> Work[None]:
        """Fail these jobs, unless they have started after all. One without a reason is submitted anew."""
        live, tickets = self._live, iter(reasons)
        while some := list(islice(tickets, _AT_A_TIME)):
            queued = list(filter(self.is_queued, some))
            self.withdraw([ticket.job for ticket in queued])
            for ticket in queued:
                if reasons[ticket] and not live.plan.marks.get(ticket.job, 0) & (START | OUTCOME):
                    live.settle(ticket.job, State.FAILED, reasons[ticket])
            yield ()

    def show(self) -> None:
        """For `status`, which asks Slurm nothing."""
        live = self._live
        if time.monotonic() >= self._next_showing:
            self._next_showing = time.monotonic() + 0.5
            tickets = [ticket for name, ticket in self.by_job.items() if name in live.plan.queued]
            places = {ticket.job: (ticket.id, self.backlog.why_in(ticket) or ticket.reason) for ticket in tickets}
            if not places.items() <= self._shown.items():
                with suppress(OSError):
                    save_places(live.chain, live.run.id, live.publisher, places)
                    self._shown = places

    def _demands_of(self, job: Job) -> Demands:
        live = self._live
        attempt = live.plan.definitions.attempts.get(job.name, 0) + 1
        return demands_of(job, live.environment, live.environment.of(job, attempt=attempt))

    def _drop(self, name: str) -> None:
        if ticket := self.by_job.pop(name, None):
            self.backlog.remove(ticket)
            if not self._live.plan.marks.get(name, 0) & START:
                self.has_strays, self.changed_at = True, time.monotonic()

    def _while_there_is_time(self, names: Iterable[str]) -> Iterable[str]:
        for name in names:
            yield name
            if self._live.is_look_due():
                return
