"""Asking squeue about all our jobs at once, and bringing Slurm and the markers into line. No answer means no news."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from vsls.engine.executors.slurm import commands
from vsls.engine.executors.slurm.backlog import Lane, Ticket
from vsls.engine.executors.slurm.calls import Work
from vsls.engine.executors.slurm.commands import Row
from vsls.engine.executors.slurm.endings import Endings
from vsls.engine.executors.slurm.scripts import Scripts
from vsls.engine.executors.slurm.tickets import Tickets
from vsls.engine.live_run import LiveRun
from vsls.errors import VslsError
from vsls.plan.kills import is_surely_killed
from vsls.state import markers

_QUICKEST, _SLOWEST = 1, 10  # seconds between two calls


class Watcher:
    def __init__(self, live: LiveRun, tickets: Tickets, scripts: Scripts, endings: Endings) -> None:
        self._live, self._tickets, self._scripts, self._endings = live, tickets, scripts, endings
        self._lane_of: dict[str, Lane] = {}  # by script
        self._pause: float = _QUICKEST
        self._last = 0.0

    def follow(self, script: str, lane: Lane) -> None:
        """sbatch is done with it."""
        self._scripts.names.add(script)
        self._lane_of[script], self._pause = lane, _QUICKEST
        self._last = self._last or time.monotonic()

    def work(self) -> Work[None]:
        if not self._is_due():
            return
        # Slurm's answer is older than what we learn meanwhile, so only what held before it is judged.
        live, backlog, began = self._live, self._tickets.backlog, time.monotonic()
        tickets, scripts = list(self._tickets.by_job.values()), set(self._scripts.names)
        running = {ticket for ticket in tickets if ticket.job in live.plan.running}
        sent = {ticket for ticket in tickets if ticket not in backlog}
        inside = {lane: lane.inside for lane in backlog.lanes.values()}
        had_strays, self._tickets.has_strays = self._tickets.has_strays, False
        try:
            everyones = yield from commands.queue(self._scripts.users)
        except VslsError as error:
            live.listener.trouble(str(error))
            self._tickets.has_strays |= had_strays
            return
        finally:
            self._last, self._pause = time.monotonic(), min(self._pause * 1.3, _SLOWEST)
        rows = [row for row in everyones if row.script in scripts]
        self._count(rows, inside)
        # Of two submissions, the one that is further along and not over tells more.
        ranked = sorted(rows, key=lambda row: (not row.is_over, not row.is_unstarted))
        by_token = {self._scripts.token_of(row): row for row in ranked}
        by_id = {row.id: row for row in everyones}
        gone = self._take_in(tickets, by_token, by_id, sent | running)
        if backlog.doubted_at <= began:
            backlog.doubted_at = 0
        if gone:
            live.look_now()  # what Slurm has finished has published all it ever will
            yield from self._judge(gone, running, by_id)
        standing = {ticket.token for ticket in tickets if ticket not in running}
        strays = [row for row in rows if row.is_unstarted and self._scripts.token_of(row) not in standing]
        if strays := strays + self._frozen_and_killed(running, by_token):
            self._tickets.has_strays = True
            if (answer := (yield from commands.cancel(strays))).code != 0:
                live.listener.trouble(answer.errors)

    def _is_due(self) -> bool:
        tickets, backlog = self._tickets, self._tickets.backlog
        has_news = max(backlog.doubted_at, tickets.changed_at) > self._last
        # By the markers, a quarter of those that Slurm had have ended.
        may_refill = len(backlog) and backlog.inside and len(tickets.by_job) - len(backlog) <= backlog.inside * 0.75
        pause = _QUICKEST if has_news or may_refill else self._pause
        return tickets.is_complete and time.monotonic() >= self._last + pause

    def _count(self, rows: Sequence[Row], before: Mapping[Lane, int]) -> None:
        adopted = self._tickets.backlog.adopted
        alive = Counter(self._lane_of.get(row.script, adopted) for row in rows if not row.is_over)
        pending = Counter(self._lane_of.get(row.script, adopted) for row in rows if row.is_unstarted)
        for lane, count in before.items():
            lane.inside, lane.pending = lane.inside - count + alive[lane], pending[lane]

    def _take_in(
        self, tickets: Sequence[Ticket], by_token: Mapping[str, Row], by_id: Mapping[str, Row], sent: Collection[Ticket]
    ) -> dict[Ticket, Row | None]:
        """Returns those that Slurm is not at work on, though it should be."""
        gone: dict[Ticket, Row | None] = {}
        arrays = {slurm_id.partition("_")[0] for slurm_id in by_id}
        for ticket in tickets:
            if not (row := by_token.get(ticket.token) or by_id.get(ticket.id)):  # it may have been renamed
                if ticket in sent:
                    gone[ticket] = None
                    ticket.was_seen |= ticket.id.partition("_")[0] in arrays  # a task that is cancelled leaves no row
                continue
            ticket.id, ticket.reason = row.id, row.explain()
            ticket.was_seen |= not row.is_over or bool(ticket.demands)
            self._tickets.backlog.remove(ticket)
            if row.is_over or (row.is_unstarted and ticket.job in self._live.plan.running):
                gone[ticket] = row
        return gone

    def _judge(
        self, gone: Mapping[Ticket, Row | None], running: Collection[Ticket], by_id: Mapping[str, Row]
    ) -> Work[None]:
        live, tickets = self._live, self._tickets
        for ticket in gone:
            if tickets.by_job.get(ticket.job) is ticket and ticket.job in live.plan.running:
                claim = markers.claim_of(live.chain, ticket.job)
                row = by_id.get(claim.get("slurm", ""))
                ended = row if row and row.is_over else None
                is_missing = ticket in running and (not row or row.is_unstarted)
                if "slurm" in claim and (ended or is_missing):
                    self._endings.add(live.plan.running[ticket.job], claim, ended)
            if live.is_look_due():
                yield ()
        reasons = {
            ticket: reason
            for ticket, row in gone.items()
            if tickets.is_queued(ticket) and (reason := self._endings.why_unstarted(ticket, row)) is not None
        }
        yield from tickets.give_up(reasons)

    def _frozen_and_killed(self, running: Collection[Ticket], by_token: Mapping[str, Row]) -> list[Row]:
        """Their wrappers can't see the marker."""
        live = self._live
        return [
            row
            for ticket in running
            if (row := by_token.get(ticket.token)) and row.state in ("SUSPENDED", "STOPPED")
            if (job := live.plan.running.get(ticket.job)) and is_surely_killed(job, live.tracker.markers)
        ]
