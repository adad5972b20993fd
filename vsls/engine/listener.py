"""How running code tells whoever is watching. This one tells nobody."""

from __future__ import annotations

from vsls.model import Run
from vsls.plan.plan import Plan


class Listener:
    _last_trouble = ""

    def run_began(self, run: Run, how: str) -> None:
        """`how` is "started", "resumed", "carried on" or "joined"."""

    def job_ended(self, name: str, state: str, duration: float | None, reason: str) -> None:
        pass

    def progress(self, plan: Plan) -> None:
        """Called a few times a second."""

    def notice(self, text: str) -> None:
        pass

    def trouble(self, text: str) -> None:
        """An error that is waited out. Its cause is told once."""
        if (cause := text.rpartition(": ")[2]) != self._last_trouble:
            self._last_trouble = cause
            self.notice(f"{text}; trying again until it works")

    def problem(self, text: str) -> None:
        """For whoever reads only what went wrong."""

    def run_ended(self, run: Run, result: str) -> None:
        pass
