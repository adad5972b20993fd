"""A run's requests folder: jobs to run again, and word that something has changed.

Whoever does something that a job about to start must not miss (cancel, hold, kill, rerun, ending the run) announces it
afterwards, which changes this folder's listing for good. A wrapper lists the folder after its claim, and withdraws if
that differs from what its loop saw before deciding. So either the wrapper sees the change or its author sees the
claim, and no wrapper has to list a large status/.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress

from vsls.errors import Fenced
from vsls.plan.request import Request
from vsls.sharedfs import records
from vsls.sharedfs.files import sync_folder
from vsls.sharedfs.publisher import Publisher
from vsls.state import reserve
from vsls.state.chain import Chain

_NEWS, _AGAIN = "ring-", "again-"
Listing = tuple[str, ...]


class Requests:
    def __init__(self, chain: Chain, run_id: str) -> None:
        self._files = chain.files
        self._run = chain.run(run_id)
        self._folder = self._run.requests

    def listing(self) -> Listing | None:
        """None once the run is closed."""
        names = self._files.names(self._folder)
        return None if names is None else tuple(sorted([name for name in names if name[0] != "."]))

    def announce(self) -> None:
        # Only files from before ours are removed, so the last one always stays and no listing recurs.
        earlier = self.listing()
        try:
            reserve.squeeze_in(self._files, self._run, f"{self._folder}/{_NEWS}{os.urandom(8).hex()}", b"\n")
        except OSError:
            if self.listing() is None:
                raise Fenced from None
            raise
        for name in earlier or ():
            if name.startswith(_NEWS):
                with suppress(OSError):
                    os.unlink(f"{self._folder}/{name}")

    def ask_again(self, publisher: Publisher, request: Request) -> str:
        name, value = _AGAIN + publisher.token(), {key: sorted(names) for key, names in request._asdict().items()}
        publisher.publish(f"{self._folder}/{name}", records.encode(value, publisher), durable=True)
        sync_folder(self._folder)
        return name

    def pending(self, listing: Listing | None) -> dict[str, Request]:
        """The requests in this listing, by name."""
        found = {}
        for name in listing or ():
            if name.startswith(_AGAIN):
                value = records.decode(path := f"{self._folder}/{name}", self._files.read(path))
                jobs: list[str] = value.get("jobs", [])
                found[name] = Request(jobs, value.get("alone", jobs), value.get("anew", ()))
        return found

    def remove(self, publisher: Publisher, names: Iterable[str]) -> None:
        self.announce()
        for name in names:
            publisher.remove(f"{self._folder}/{name}")
        sync_folder(self._folder)
