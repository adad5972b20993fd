"""What each job is expected to take. It is one file, so reading it costs the same after any number of runs.

It only orders jobs. If it is stale, damaged or out of reach, nothing worse follows than a longer night.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from vsls.plan.expected import Expected, learned
from vsls.plan.marks import END, MASTER, jobs_marked, marker_name, marks_of
from vsls.sharedfs import notes, records
from vsls.sharedfs.publisher import Publisher
from vsls.state.chain import Chain
from vsls.state.runs import RunState


def expected(chain: Chain, last: RunState | None = None) -> Expected:
    """With the `last` run, what the next will go by."""
    stored = _read(chain)
    with suppress(OSError):
        stored = _after(chain, stored, last, lambda: None) if last else stored
    return Expected(stored.get("seconds", {}))


def add_run(chain: Chain, publisher: Publisher, state: RunState) -> None:
    """For the master, as it closes a run."""
    with suppress(OSError):
        if (value := _after(chain, stored := _read(chain), state, publisher.beat)) is not stored:
            publisher.replace(chain.durations, records.encode(value, publisher))


def _read(chain: Chain) -> records.Value:
    with suppress(OSError):
        return records.decode(chain.durations, chain.files.read(chain.durations))
    return {}


def _after(chain: Chain, stored: records.Value, state: RunState, between: Callable[[], object]) -> records.Value:
    if state.run.id <= stored.get("run", ""):
        return stored
    took = {}
    for job in jobs_marked(state.markers, END) - {MASTER}:
        between()
        if (seconds := notes.duration_in(notes.read(chain.files, state.folder, marker_name(job, END)))) is not None:
            took[job] = max(seconds, 0.001)
    is_complete = state.result == "ok" and state.run.whole
    return {
        "run": state.run.id,
        "seconds": learned(stored.get("seconds", {}), took, marks_of(state.markers), is_complete),
    }
