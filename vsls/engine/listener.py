"""How running code tells whoever is watching. This one tells nobody."""

from __future__ import annotations

from collections.abc import Collection

from vsls.model import Run
from vsls.plan.plan import Plan


class Listener:
    def run_began(self, run: Run, how: str) -> None:
        """`how` is "started", "resumed", "carried on" or "joined"."""

    def job_ended(self, name: str, state: str, duration: float | None, reason: str) -> None:
        pass

    def progress(self, plan: Plan, running: Collection[str]) -> None:
        """Called a few times a second."""

    def notice(self, text: str) -> None:
        pass

    def problem(self, text: str) -> None:
        """For whoever reads only what went wrong."""

    def run_ended(self, run: Run, result: str) -> None:
        pass
