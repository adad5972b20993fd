"""A run's requests folder: jobs to run again, and the bell.

Whoever does something that a job about to start must not miss (cancel, hold, kill, rerun, ending the
run) rings the bell afterwards, which changes this folder's listing for good. A wrapper lists the folder
after its claim. If it differs from what its dispatcher saw before deciding, the wrapper withdraws. So
either the wrapper hears the bell or the ringer sees the claim, and neither has to list a large status/.
"""

from __future__ import annotations

from collections.abc import Iterable

from vsls.disk import records
from vsls.disk.chain import Chain
from vsls.disk.drafts import Drafts
from vsls.disk.files import sync_folder
from vsls.errors import Fenced

_RING, _AGAIN = "ring-", "again-"
Bell = tuple[str, ...]


class Requests:
    def __init__(self, chain: Chain, run_id: str) -> None:
        self._files = chain.files
        self._folder = chain.run(run_id).requests

    def bell(self) -> Bell | None:
        """None once the run is closed."""
        names = self._files.names(self._folder)
        if not names:
            return None if names is None else ()
        return tuple(sorted([name for name in names if name[0] != "."]))

    def ring(self, drafts: Drafts) -> None:
        # Only rings from before ours are removed, so the last one always stays and no listing recurs.
        earlier = self.bell()
        if earlier is None:
            raise Fenced
        drafts.publish(f"{self._folder}/{_RING}{drafts.token()}", b"")
        for name in earlier:
            if name.startswith(_RING):
                drafts.discard(f"{self._folder}/{name}")

    def ask_again(self, drafts: Drafts, jobs: Iterable[str]) -> str:
        name = _AGAIN + drafts.token()
        drafts.publish(f"{self._folder}/{name}", records.encode({"jobs": sorted(jobs)}, drafts), durable=True)
        sync_folder(self._folder)
        return name

    def pending(self, bell: Bell | None) -> dict[str, list[str]]:
        """The jobs that each request in this listing names."""
        paths = {name: f"{self._folder}/{name}" for name in bell or () if name.startswith(_AGAIN)}
        return {name: records.decode(path, self._files.read(path)).get("jobs", []) for name, path in paths.items()}

    def remove(self, drafts: Drafts, names: Iterable[str]) -> None:
        self.ring(drafts)
        for name in names:
            drafts.remove(f"{self._folder}/{name}")
        sync_folder(self._folder)
