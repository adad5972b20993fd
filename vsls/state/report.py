"""A run as those see it who only look."""

from __future__ import annotations

from typing import NamedTuple

from vsls.model import Run
from vsls.plan.plan import Plan


class RunReport(NamedTuple):
    run: Run
    result: str  # or "running"
    host: str  # of its master
    elapsed: float | None
    plan: Plan  # as the markers were at that moment
    is_current: bool  # its markers are in status/
