"""A plan that follows the disk."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable

from vsls.errors import Fenced
from vsls.plan.again import Request
from vsls.plan.plan import Plan
from vsls.state import markers, snapshots
from vsls.state.chain import Chain
from vsls.state.requests import Bell, Requests
from vsls.state.snapshots import Snapshot
from vsls.times.pace import Pace


class View:
    """The bell is always read before the markers: a wrapper that finds it unchanged can rely on them."""

    def __init__(self, chain: Chain, snapshot: Snapshot) -> None:
        self.chain = chain
        self.snapshot = snapshot
        self.requests = Requests(chain, snapshot.run.id)
        self.pending: dict[str, Request] = {}
        self.bell: Bell | None = None
        self.markers: set[str] = set()
        self.plan = Plan(snapshot.definitions, ())
        self.next_look = 0.0
        self._next_listing = self._next_bell = 0.0
        self._pace = Pace(8 if chain.files.shared else 40)
        self._stamps: list[int] = []

    def outdate(self) -> None:
        self.next_look = self._next_listing = self._next_bell = 0

    def look(self, assumed: Iterable[str] = ()) -> None:
        """Catch up with what others did, as far as is due. `assumed` markers count as there."""
        began, shared = time.monotonic(), self.chain.files.shared
        if began >= self._next_bell:
            self._listen()
            self._next_bell = began + (1.5 if shared else 0)
        if began >= self._next_listing and not self._is_untouched():
            listed = set(self.chain.files.names(self.chain.status) or ())
            listed.update(assumed)
            self.plan.update(listed - self.markers, self.markers - listed)
            self.markers = listed
            self._next_listing = began + self._pace.pause_after(time.monotonic() - began)
        self.next_look = time.monotonic() + (0.4 if shared else 0.1)

    def note(self, *names: str) -> None:
        """Take in markers that we know of first hand."""
        self.markers.update(names)
        self.plan.update(names)

    def is_by_hand(self, marker: str) -> bool:
        return markers.is_by_hand(self.chain.files, self.chain.status, marker)

    def retract(self, marker: str) -> None:
        """Take back one that was only assumed."""
        self.markers.discard(marker)
        self.plan.update((), (marker,))

    def _listen(self) -> None:
        bell = self.requests.listing()
        if bell is None:
            raise Fenced
        if bell == self.bell:
            return
        run_id = self.snapshot.run.id
        pending = self.requests.pending(bell)
        requested = Request.merged(pending.values()).jobs
        newer = snapshots.record_of(self.chain, run_id).generation() > self.snapshot.generation
        if newer and (snapshot := snapshots.load(self.chain, run_id)):
            self.snapshot, self.plan = snapshot, Plan(snapshot.definitions, self.markers, requested)
        elif requested != set(self.plan.requested):
            self.plan.request(requested)
        self.bell, self.pending, self._next_listing = bell, pending, 0

    def _is_untouched(self) -> bool:
        """Spares an idle run the listing. A change may share its timestamp with one listing, but not with two."""
        if self.chain.files.shared:
            return False
        stamp = os.stat(self.chain.status).st_ctime_ns
        if self._next_listing and self._stamps == [stamp, stamp] and time.time() - stamp / 1e9 > 2.5:
            return True
        self._stamps = [*self._stamps[-1:], stamp]
        return False
