"""What a wrapper is told, and what it answers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from vsls.config.needs import Need
from vsls.engine.patience import Patience
from vsls.model import Job
from vsls.plan.marks import MASTER_KILL, START, marker_name
from vsls.state.chain import Chain
from vsls.state.requests import Listing
from vsls.state.tracker import Tracker

# Why a job has no outcome. These pass by themselves,
WITHDRAWN, RETURNED, LOCKED = "withdrawn", "returned", "locked"
# these may, and this one does not.
TROUBLE, DIED, REFUSED = "trouble", "died", "refused"
_LEAST_TRIES = 3


class Assignment(NamedTuple):
    """The terms on which a wrapper is given a job."""

    needs: Sequence[tuple[Need, int]]  # each with the place that is likely free
    requests_seen: Listing  # as they were before the markers that made the job ready
    after_kill: bool  # `master_kill` was there already
    grace: float
    attempts: int  # made before a shutdown

    @classmethod
    def of(cls, job: Job, tracker: Tracker, needs: Sequence[tuple[Need, int]]) -> Assignment:
        definitions, after_kill = tracker.plan.definitions, MASTER_KILL in tracker.markers
        attempts = definitions.attempts.get(job.name, 0)
        return cls(needs, tracker.requests_seen or (), after_kill, definitions.settings.grace, attempts)


class Reply(NamedTuple):
    job: str
    kind: str  # the job's new state, or why it has no outcome
    reason: str = ""
    duration: float = 0
    errno: int | None = None  # of trouble

    @classmethod
    def of_death(cls, job: str, has_answered_before: bool) -> Reply:
        return cls(job, DIED, "" if has_answered_before else "its wrapper died before it could claim the job")


class Setbacks:
    """When to give up on a job that wrappers can't get started."""

    def __init__(self, chain: Chain, lost_after: float) -> None:
        self._chain = chain
        self._seconds = lost_after if chain.files.shared else 0  # a server may come back
        self._patience: dict[str, Patience] = defaultdict(Patience)

    def is_final(self, reply: Reply) -> bool:
        claim = f"{self._chain.status}/{marker_name(reply.job, START)}"
        if reply.kind == TROUBLE or (reply.kind == DIED and reply.reason and not self._chain.files.exists(claim)):
            if self._patience[reply.job].allows(reply.errno, self._seconds, _LEAST_TRIES):
                return False
            del self._patience[reply.job]
            return True
        self._patience.pop(reply.job, None)
        return reply.kind == REFUSED
