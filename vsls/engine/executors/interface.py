"""What the loop asks of a place where jobs run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from vsls.engine.admission.queue import Admission
from vsls.engine.claims import Death


class Executor(Protocol):
    admission: Admission  # the loop keeps it filled with the ready jobs that are for this executor
    descriptors: Sequence[int]  # the loop wakes when one of these can be read

    def submit(self) -> None:
        """Take as many jobs from `admission` as there is room for."""

    def poll(self) -> Sequence[Death]:
        """Take in what has become of them, without waiting. Returns those that died and left no outcome."""

    def cancel(self) -> None:
        """Stop what the markers no longer want."""

    def make_room(self, number: int | None) -> None:
        """The loop has met this errno. Give up what can be spared."""

    def close(self) -> None: ...
