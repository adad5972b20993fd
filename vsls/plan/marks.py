"""The names of markers, which are spelled here and nowhere else, and a job's markers as bits."""

from __future__ import annotations

from collections.abc import Iterable

START, END, SKIP, FAIL, LOST, QUEUED, HOLD, KILL, CANCEL = (1 << bit for bit in range(9))
OUTCOME = END | SKIP | FAIL | LOST
KINDS = {
    "start": START,
    "end": END,
    "skip": SKIP,
    "fail": FAIL,
    "lost": LOST,
    "queued": QUEUED,
    "hold": HOLD,
    "kill": KILL,
    "cancel": CANCEL,
}
_ENDINGS = {kind: f"_{word}" for word, kind in KINDS.items()}


def marker_name(job: str, kind: int) -> str:
    return job + _ENDINGS[kind]


MASTER = "master"  # stands for the whole run
MASTER_START, MASTER_END, MASTER_FAIL, MASTER_HOLD, MASTER_KILL, MASTER_CANCEL = (
    marker_name(MASTER, kind) for kind in (START, END, FAIL, HOLD, KILL, CANCEL)
)
CANCELS = frozenset({MASTER_CANCEL, MASTER_KILL, MASTER_END})  # each of these cancels the run


def job_and_kind(marker: str) -> tuple[str, int]:
    """The kind is 0 for a name that is no marker's."""
    job, _, word = marker.rpartition("_")
    return job, KINDS.get(word, 0) if job[:1].isalnum() else 0


def marks_of(markers: Iterable[str]) -> dict[str, int]:
    marks: dict[str, int] = {}
    for job, kind in map(job_and_kind, markers):
        if kind:
            marks[job] = marks.get(job, 0) | kind
    return marks


def jobs_marked(markers: Iterable[str], kind: int) -> set[str]:
    ending = _ENDINGS[kind]
    return {marker.removesuffix(ending) for marker in markers if marker.endswith(ending)}


def is_running(marks: int) -> bool:
    return marks & (START | OUTCOME) == START
