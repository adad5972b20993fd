"""The master's side of notifications. A chain without notifiers imports nothing beyond this."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from vsls.host.signals import fork, has_ended
from vsls.sharedfs.files import NO_SPACE
from vsls.sharedfs.publisher import Publisher
from vsls.state.chain import Chain

if TYPE_CHECKING:
    from vsls.config.tables import Tables

# Failures that come together are told together: each further message waits longer, until things calm down.
_PAUSES = (0.5, 3, 10, 30, 60)
_ROUND = 60  # between retries, and looks for a due digest


class Alerts:
    def __init__(self, chain: Chain) -> None:
        self.chain = chain
        self.enabled = chain.files.exists(chain.outbox)
        self.patience = 3.0  # how long `flush` waits before it leaves the courier to itself
        self._due = self._last = float("inf")
        self._sent = 0
        self._next_round = 0.0
        self._deliveries: list[int] = []

    def use(self, publisher: Publisher, tables: Tables) -> None:
        """These definitions are good: their notifiers are the ones to tell from now on."""
        if tables.notifiers:
            from vsls.notify import events

            events.remember(self.chain, publisher, tables.notifiers)
        elif self.enabled:
            self.chain.files.remove_tree(self.chain.outbox)
        self.enabled = bool(tables.notifiers)

    def collect(self, publisher: Publisher) -> None:
        """Queue what the markers say, before they are moved or removed."""
        if self.enabled:
            from vsls.notify import events

            events.collect(self.chain, publisher)

    def tell(
        self, publisher: Publisher, kind: str, key: str, text: str, jobs: Sequence[str] = (), once: bool = False
    ) -> None:
        """Queue an event that no marker shows, once for each `key`.

        What the caller itself tells only `once` is sent even if there is no space to remember that.
        """
        if self.enabled:
            from vsls.notify import delivery, events

            try:
                events.tell(self.chain, publisher, kind, key, text, jobs)
                self.soon()
            except OSError as error:
                if error.errno not in NO_SPACE or not once:
                    raise
                event = {"kind": kind, "text": f"{text}\nThe chain's disk is full."}
                self._start(lambda: delivery.deliver_unstored(self.chain, event))

    def soon(self) -> None:
        now = time.monotonic()
        if now - self._last > 2 * _PAUSES[-1]:
            self._sent = 0
        self._due = min(self._due, now + _PAUSES[min(self._sent, len(_PAUSES) - 1)])

    def tend(self) -> None:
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
            from vsls.notify import delivery

            self._next_round = time.monotonic() + _ROUND
            if news:
                self._due = float("inf")
            self._start(lambda: delivery.deliver(self.chain, news, eager))

    def _start(self, work: Callable[[], None]) -> None:
        try:
            self._deliveries.append(fork(work))
        except OSError:  # no process to be had
            self.soon()

    def flush(self) -> None:
        if self._due < float("inf"):
            self.send()
        deadline = time.monotonic() + self.patience
        while self._deliveries and time.monotonic() < deadline:
            time.sleep(0.005)
            self._deliveries = [pid for pid in self._deliveries if not has_ended(pid)]
