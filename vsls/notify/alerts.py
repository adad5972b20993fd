"""The master's side of notifications: it queues events, and starts a process to deliver them."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from zlib import crc32

from vsls.config.tables import Tables
from vsls.errors import DefinitionError
from vsls.host.signals import has_ended
from vsls.model import Run
from vsls.notify import delivery, events
from vsls.notify.outbox import flag_unsent
from vsls.sharedfs.files import NO_SPACE
from vsls.sharedfs.publisher import Publisher
from vsls.state.chain import Chain
from vsls.state.runs import RunState

# Failures that come together are told together: each further message waits longer, until things calm down.
_PAUSES = (0.5, 3, 10, 30, 60)
_ROUND = 60  # between retries, and looks for a due digest


class Alerts:
    def __init__(self, chain: Chain, publisher: Publisher) -> None:
        self.chain, self._publisher = chain, publisher
        self.enabled = chain.files.exists(chain.outbox)
        self.patience = 3.0  # how long `flush` waits before it leaves a delivery to itself
        self._due = self._last = float("inf")
        self._sent = 0
        self._next_round = 0.0
        self._deliveries: list[int] = []
        self._tells_start = False

    def use(self, tables: Tables) -> None:
        """These definitions are good: their notifiers are the ones to tell from now on."""
        if tables.notifiers:
            events.remember(self.chain, self._publisher, tables.notifiers)
        elif self.enabled:
            self.chain.files.remove_tree(self.chain.outbox)
        self.enabled = bool(tables.notifiers)
        if os.path.exists(self.chain.unsent):
            flag_unsent(self.chain)
        self._tells_start = any("start" in table["on"] for table in tables.notifiers.values())

    def tell_start(self, run: Run) -> None:
        if self._tells_start and run.whole:
            with suppress(OSError):  # the run matters more
                events.tell_start(self.chain, self._publisher, run)
                self.send(news=False)

    def collect(self) -> None:
        """Queue what the markers say, before they are moved or removed."""
        if self.enabled:
            events.collect(self.chain, self._publisher)

    def go_back_to(self, earlier: RunState) -> None:
        if self.enabled:
            events.go_back_to(self.chain, self._publisher, earlier)

    def tell(self, kind: str, key: str, text: str, jobs: Sequence[str] = (), once: bool = False) -> None:
        """Queue an event that no marker shows, once for each `key`.

        What the caller itself tells only `once` is sent even if there is no space to remember that.
        """
        if self.enabled:
            try:
                events.tell(self.chain, self._publisher, kind, key, text, jobs)
                self.soon()
            except OSError as error:
                if error.errno not in NO_SPACE or not once:
                    raise
                event = {"kind": kind, "text": f"{text}\nThe chain's disk is full."}
                self._start(lambda: delivery.deliver_unstored(self.chain, event))

    def tell_broken(self, error: DefinitionError, occasion: str = events.BROKEN) -> None:
        with suppress(OSError):
            self.chain.files.create(self.chain.broken, b"`vsls check` says why\n")
        self.tell("fail", f"{occasion} {crc32(str(error).encode(errors='replace'))}", f"no run can start\n{error}")

    def soon(self) -> None:
        now = time.monotonic()
        if now - self._last > 2 * _PAUSES[-1]:
            self._sent = 0
        self._due = min(self._due, now + _PAUSES[min(self._sent, len(_PAUSES) - 1)])

    def send_if_due(self) -> None:
        if not self.enabled:
            return
        now = time.monotonic()
        self._deliveries = [pid for pid in self._deliveries if not has_ended(pid)]
        if now >= self._due:
            self._sent, self._last = self._sent + 1, now
            self.send()
        elif now >= self._next_round and self._due == float("inf") and not self._deliveries:
            self.send(news=False)

    def send(self, news: bool = True, eager: bool = True) -> None:
        """In a process of its own, so that no receiver can delay a job."""
        if self.enabled:
            self._next_round = time.monotonic() + _ROUND
            if news:
                self._due = float("inf")
            self._start(lambda: delivery.deliver(self.chain, news, eager))

    def _start(self, work: Callable[[], None]) -> None:
        try:
            self._deliveries.append(delivery.fork_logged(self.chain, work))
        except OSError:  # no process to be had
            self.soon()

    def flush(self) -> None:
        if self._due < float("inf"):
            self.send()
        deadline = time.monotonic() + self.patience
        while self._deliveries and time.monotonic() < deadline:
            time.sleep(0.005)
            self._deliveries = [pid for pid in self._deliveries if not has_ended(pid)]
