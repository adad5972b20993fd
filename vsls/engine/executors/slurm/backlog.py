"""The jobs that Slurm has yet to accept, and how many of them to offer it next."""

from __future__ import annotations

import time
from collections import defaultdict
from itertools import islice

from vsls.config.slurm import Demands
from vsls.model import MOST_IN_SLURM

_LONGEST_PAUSE = 30
_LONG = 60  # seconds, after which a limit may have changed, and a small batch is better than none


class Ticket:
    def __init__(self, job: str, token: str, demands: Demands | None) -> None:
        """There are no `demands` for one that is adopted from an earlier master."""
        self.job, self.token, self.demands = job, token, demands
        self.id = self.reason = ""
        self.accepted_at = 0.0  # if it was from this master
        self.was_seen = False  # in the queue


class Ceiling:
    """How many of our jobs Slurm takes at once. It only says yes or no, so the number is found by halving."""

    def __init__(self) -> None:
        self._fits, self._too_many, self._since = 0, 2 * MOST_IN_SLURM + 1, 0.0

    def guess(self) -> int:
        if time.monotonic() > self._since + _LONG:
            self._too_many, self._since = min(self._too_many, MOST_IN_SLURM) * 2 + 1, time.monotonic()
        return max((self._fits + self._too_many) // 2, 1)

    def accepted(self, total: int) -> None:
        self._fits = max(self._fits, total)
        if total >= self._too_many:  # room was made
            self._too_many = 2 * MOST_IN_SLURM + 1

    def refused(self, inside: int, offered: int) -> None:
        self._too_many, self._since = inside + offered, time.monotonic()
        if self._fits >= self._too_many:
            self._fits = inside


class Lane:
    """The jobs for one partition, QOS and account. Limits go by those, so one lane's refusal stops no other."""

    def __init__(self) -> None:
        self.waiting: dict[Demands, dict[Ticket, None]] = {}
        self.ceiling = Ceiling()
        self.inside = self.pending = 0  # by the last squeue; the first also counts what was accepted since
        self.size = 0  # of `waiting`
        self.refusal = ""
        self.is_shut = False  # then one job is enough to find out when it opens
        self._pause = self._paused_until = self._last_accepted = 0.0

    def accepted(self, count: int) -> None:
        self.inside += count
        self.ceiling.accepted(self.inside)
        self._pause, self._last_accepted, self.is_shut = 0, time.monotonic(), False

    def refused(self, why: str, count: int, is_limit: bool) -> None:
        self.refusal, self.is_shut = why, not is_limit or count == 1
        if is_limit:
            self.ceiling.refused(self.inside, count)
        if self.is_shut:
            self._pause = min(self._pause * 2 or 1, _LONGEST_PAUSE)
            self._paused_until = time.monotonic() + self._pause

    def batch(self, room: int, most: int, has_more: bool) -> tuple[Demands, int] | None:
        """Until a quarter of the room is free it waits for more, unless the cluster would go idle."""
        now, most = time.monotonic(), min(most, self.ceiling.guess())
        room = min(room, most - self.inside)
        if not self.waiting or room <= 0 or now < self._paused_until:
            return None
        demands, tickets = next(iter(self.waiting.items()))
        is_last = not has_more and len(tickets) <= room
        is_worth_a_call = is_last or room >= most / 4 or not self.pending or now > self._last_accepted + _LONG
        return (demands, 1 if self.is_shut else room) if is_worth_a_call else None


class Backlog:
    def __init__(self) -> None:
        self.lanes: dict[tuple[str, ...], Lane] = defaultdict(Lane)
        self.adopted = self.lanes[()]  # it only counts them
        self.doubted_at = 0.0  # nothing is offered until a squeue that began later has answered
        self._lane_of: dict[Ticket, Lane] = {}

    def __contains__(self, ticket: Ticket) -> bool:
        return ticket in self._lane_of

    def __len__(self) -> int:
        return len(self._lane_of)

    @property
    def refused(self) -> int:
        return sum(lane.size for lane in self.lanes.values() if lane.refusal)

    def lane_for(self, demands: Demands) -> Lane:
        return self.lanes[tuple(map(demands.value, ("partition", "qos", "account")))]

    @property
    def inside(self) -> int:
        return sum(lane.inside for lane in self.lanes.values())

    def doubt(self) -> None:
        """We don't know what Slurm has."""
        self.doubted_at = time.monotonic()

    def add(self, ticket: Ticket) -> None:
        assert ticket.demands
        lane = self._lane_of[ticket] = self.lane_for(ticket.demands)
        lane.waiting.setdefault(ticket.demands, {})[ticket] = None
        lane.size += 1

    def remove(self, ticket: Ticket) -> None:
        if ticket.demands and (lane := self._lane_of.pop(ticket, None)):
            del lane.waiting[ticket.demands][ticket]
            lane.size -= 1
            if not lane.waiting[ticket.demands]:
                del lane.waiting[ticket.demands]
            if not lane.waiting:
                lane.refusal = ""

    def next_batch(self, most: int, has_more: bool) -> tuple[Lane, Demands, list[Ticket]] | None:
        """`most` is `slurm_queue`, and `has_more` says that it keeps other ready jobs waiting."""
        room = most - self.inside
        for lane in self.lanes.values() if self._lane_of and not self.doubted_at else ():
            if batch := lane.batch(room, most, has_more):
                demands, count = batch
                return lane, demands, list(islice(lane.waiting[demands], min(count, 1000)))
        return None

    def why_in(self, ticket: Ticket) -> str:
        """Empty if it is not in the backlog."""
        if not (lane := self._lane_of.get(ticket)):
            return ""
        return f"waiting for Slurm to take it: {lane.refusal}" if lane.refusal else "about to be handed to Slurm"
