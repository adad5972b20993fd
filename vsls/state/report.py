"""A run and a chain as those see them who only look."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from vsls.model import Entry, Run, Unsent
from vsls.plan.plan import Plan


class RunReport(NamedTuple):
    run: Run
    result: str  # or "running"
    host: str  # of its master
    elapsed: float | None
    plan: Plan  # as the markers were at that moment
    is_current: bool  # its markers are in status/


class Health(NamedTuple):
    report: RunReport | None  # of the current or last run
    last_whole: Entry | None  # of the newest window, and not still running
    last_ok: float | None  # when the newest window that has succeeded did so
    passed: Entry | None  # the latest scheduled time, if it was missed or skipped and has had no run since
    held: Sequence[str]
    faults: Sequence[str]
    unsent: Sequence[Unsent]
    is_forbidden: bool  # this user may not read the job files, so the faults may be none
    is_late: bool
    next: str = ""
    overdue: str = ""  # the latest scheduled time, if no tick has come for it
