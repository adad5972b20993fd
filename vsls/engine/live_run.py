"""A run as one loop knows it. The loop's parts share this, and none of them calls another."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import NamedTuple

from vsls.config.environment import Environment
from vsls.config.needs import Needs
from vsls.engine.assignment import RETURNED, Reply
from vsls.engine.listener import Listener
from vsls.host.identity import host_name
from vsls.model import Job, Settings
from vsls.plan import again
from vsls.plan.marks import START, marker_name
from vsls.plan.order import Ranking
from vsls.plan.plan import Plan
from vsls.plan.request import Request
from vsls.plan.rule import OUTCOME_MARKERS, State
from vsls.sharedfs import notes
from vsls.sharedfs.publisher import Publisher
from vsls.state import durations, markers, reserve
from vsls.state.chain import Chain
from vsls.state.requests import Listing
from vsls.state.snapshots import Snapshot
from vsls.state.tracker import Tracker


class Changes(NamedTuple):
    jobs: Sequence[int]  # positions in the plan
    is_everything: bool  # forget what you knew


class LiveRun:
    def __init__(
        self, chain: Chain, snapshot: Snapshot, environment: Environment, publisher: Publisher, listener: Listener
    ) -> None:
        self.chain, self.run, self.environment = chain, snapshot.run, environment
        self.folder = chain.run(snapshot.run.id)
        self.publisher, self.listener = publisher, listener
        self.tracker = Tracker(chain, snapshot)  # has the markers and requests as last seen, and updates the plan
        self.liveness = chain.liveness()
        # Clocks can't be compared, so on another host than the first the run's time starts anew.
        self.began = time.monotonic() - (max(time.time() - snapshot.time, 0) if snapshot.host == host_name() else 0)
        # The jobs that our wrappers have, each with the requests that we had seen when we gave it away.
        self.handed_out: dict[str, Listing | None] = {}
        self.outdated = Request(())  # jobs that ran too early; none starts until the master has asked for these again
        self.expected = durations.expected(chain)
        self._ranking: Ranking | None = None
        self._followed: tuple[Plan | None, object] = None, None
        self._is_stop_announced = False
        self._told: set[str] = set()

    @property
    def plan(self) -> Plan:
        return self.tracker.plan

    @property
    def settings(self) -> Settings:
        return self.tracker.plan.definitions.settings

    @property
    def needs(self) -> Needs:
        return Needs(self.environment, self.settings.capacity, self.folder)

    @property
    def ranking(self) -> Ranking:
        if not self._ranking or self._ranking.plan is not self.plan:
            self._ranking = Ranking(self.plan, self.expected, self.needs.if_known)
        return self._ranking

    @property
    def longest_pause(self) -> float:
        """However quiet it is, our heartbeat has to go on, and so has our watch on those of others."""
        return min(self.settings.lost_after, self.liveness.least_lost_after) / 10

    def is_look_due(self) -> bool:
        return time.monotonic() >= self.tracker.next_look

    def look(self) -> None:
        self.publisher.beat()
        self.tracker.look([marker_name(name, START) for name in self.handed_out], self.longest_pause)

    def look_now(self) -> None:
        self.tracker.look_soon()
        self.look()

    def start_over(self) -> None:
        """After an error, when nobody knows which changes were acted on."""
        self._followed = None, None
        self.tracker.look_soon()

    def take_changes(self) -> Changes | None:
        """The jobs whose state has changed since the last call."""
        if self.plan.stopping != self._is_stop_announced:
            if self.plan.stopping:
                # Before any `always` job goes: a job claimed elsewhere must either show or withdraw.
                self.tracker.requests.announce()
                self.look_now()
            self._is_stop_announced = self.plan.stopping
        plan, (followed, requested) = self.plan, self._followed
        changes, self._followed = plan.take_changes(), (plan, plan.requested)
        if plan is not followed:
            self.find_outdated()
            return Changes(range(len(plan.jobs)), True)
        if plan.requested is not requested or any(again.may_outdate(plan, *change) for change in changes.items()):
            self.find_outdated()
        for at, former in changes.items():
            name, state = plan.jobs[at].name, plan.states[at]
            if name in self._told:
                self._told.remove(name)
            elif state in OUTCOME_MARKERS and name not in self.handed_out and former != State.BUNDLE:
                self.listener.job_ended(name, state, None, "")
        return Changes(list(changes), False) if changes else None

    def find_outdated(self) -> Request:
        before, self.outdated = self.outdated, again.outdated(self.plan, markers.by_hand_test(self.chain))
        if self.outdated.jobs and self.outdated != before:
            self.tracker.look_soon()
        return self.outdated

    def hand_out(self, jobs: Sequence[Job]) -> None:
        """They count as running from now on, though no wrapper has claimed them yet."""
        for job in jobs:
            self.handed_out[job.name] = self.tracker.requests_seen
        self.tracker.add(*[marker_name(job.name, START) for job in jobs])

    def take_back(self, reply: Reply) -> None:
        """Take in a wrapper's word, or look if we can't rely on it."""
        name, kind = reply.job, reply.kind
        # After a new request, a rerun may already have taken the marker away again.
        is_current = self.handed_out.pop(name) == self.tracker.requests_seen
        if kind in OUTCOME_MARKERS:
            self._tell(reply)
        if is_current and kind in OUTCOME_MARKERS:
            self.tracker.add(marker_name(name, OUTCOME_MARKERS[kind]))
        elif is_current and kind == RETURNED:
            self.tracker.retract(marker_name(name, START))
        else:
            self.tracker.look_soon()

    def settle(self, name: str, state: str, reason: str, **details: object) -> None:
        """Give an outcome to a job that no wrapper will."""
        marker = marker_name(name, OUTCOME_MARKERS[state])
        notes.publish(self.publisher, self.chain.status, marker, reason=reason, **details)
        self.publisher.beat()
        self._tell(Reply(name, state, reason))
        self.tracker.add(marker)

    def order(self, marker: str, reason: str) -> None:
        """Cancel or kill the run, even on a full disk."""
        reserve.publish_order(self.chain.files, self.folder, self.publisher, f"{self.chain.status}/{marker}", reason)
        self.tracker.look_soon()

    def _tell(self, reply: Reply) -> None:
        self._told.add(reply.job)
        self.listener.job_ended(reply.job, reply.kind, reply.duration or None, reply.reason)
