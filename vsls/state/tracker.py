"""A plan that follows the disk."""

from __future__ import annotations

import time
from collections.abc import Iterable

from vsls.errors import Fenced
from vsls.plan.plan import Plan
from vsls.plan.request import Request
from vsls.plan.rule import State
from vsls.sharedfs.files import SCRATCH
from vsls.state import snapshots
from vsls.state.chain import Chain
from vsls.state.lists import StoredLists
from vsls.state.requests import Listing, Requests
from vsls.state.snapshots import Snapshot
from vsls.state.watch import Watch
from vsls.times.pace import Pace


class Tracker:
    """The requests are always listed before the markers: a wrapper that finds them unchanged can rely on those."""

    def __init__(self, chain: Chain, snapshot: Snapshot) -> None:
        self._chain = chain
        self.snapshot = snapshot
        self.requests = Requests(chain, snapshot.run.id)
        self.requests_seen: Listing | None = None
        self.pending: dict[str, Request] = {}
        self.markers: set[str] = set()
        self.plan = Plan(snapshot.definitions, ())  # replaced when `resume` or `rerun` stores new definitions
        self.next_look = self._next_markers = self._next_requests = 0.0
        self.watch = Watch(chain.files)
        self._pace = Pace(8 if chain.files.shared else 40)

    def look_soon(self) -> None:
        self.next_look = self._next_markers = self._next_requests = 0
        self.watch.wake()

    def look(self, assumed: Iterable[str] = (), longest_pause: float = 0) -> None:
        """Catch up with what others did, as far as is due. `assumed` markers count as there."""
        began, shared, is_glancing = time.monotonic(), self._chain.files.shared, self.watch.is_glancing
        if not is_glancing or self.watch.take_glance(self._watched_folders()):
            if is_glancing or began >= self._next_requests:
                self._read_requests()
                self._next_requests = began + (1.5 if shared else 0)
            if is_glancing or began >= self._next_markers:
                self._read_markers(assumed)
                self._next_markers = began + self._pace.pause_after(time.monotonic() - began)
        self.next_look = time.monotonic() + (self.watch.pause(longest_pause) if shared else 0.1)

    def add(self, *markers: str) -> None:
        """Take in markers that we know of first hand."""
        self.markers.update(markers)
        self.watch.wake()
        self.plan.update(markers)

    def retract(self, marker: str) -> None:
        """Take back one that was only assumed."""
        self.markers.discard(marker)
        self.plan.update((), (marker,))

    @property
    def stored_lists(self) -> StoredLists:
        return StoredLists(self._chain, self.snapshot.run.id, self.snapshot.definitions.editions)

    def _watched_folders(self) -> list[str]:
        run = self._chain.run(self.snapshot.run.id)
        has_lists_to_come = len(self.plan.graph.lists) < len(self.plan.definitions.recipes)
        return [run.requests, self._chain.status, *[run.lists] * has_lists_to_come]

    def _read_markers(self, assumed: Iterable[str]) -> None:
        listed = {*(self._chain.files.names(self._chain.status) or ()), *assumed}
        added, removed = listed - self.markers, self.markers - listed
        self.plan.update(added, removed)
        self.markers = listed
        if has_news := any(not name.startswith(SCRATCH) for name in added | removed):
            self.watch.wake()
        self._read_lists(has_news or not self._next_markers)

    def _read_lists(self, has_news: bool) -> None:
        """After the markers, so that no item's claim is seen without its list."""
        plan = self.plan
        missing = [table for table in plan.definitions.recipes if table not in plan.graph.lists]
        if has_news or any(plan.state_of(table) == State.READY for table in missing):
            for table, made in self.stored_lists.read(missing):
                plan.add_list(table, made)

    def _read_requests(self) -> None:
        listing = self.requests.listing()
        if listing is None:
            raise Fenced
        if listing == self.requests_seen:
            return
        run_id = self.snapshot.run.id
        pending = self.requests.pending(listing)
        requested = Request.merged(pending.values()).waiting
        is_newer = snapshots.generation_of(self._chain, run_id) > self.snapshot.generation
        if is_newer and (snapshot := snapshots.load(self._chain, run_id)):
            self.snapshot, self.plan = snapshot, Plan(snapshot.definitions, self.markers, requested)
        elif requested != set(self.plan.requested):
            self.plan.request(requested)
        self.requests_seen, self.pending, self._next_markers = listing, pending, 0
        self.watch.wake()
