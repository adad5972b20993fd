"""Runs as the disk shows them: the one in status/, and earlier ones in their folders."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from vsls.errors import UsageError
from vsls.model import FORMAT, RESULTS, Definitions, Entry, Job, Run, Spec
from vsls.plan.growth import GrowingGraph
from vsls.plan.marks import (
    CANCELS,
    END,
    FAIL,
    HOLD,
    LOST,
    MASTER,
    MASTER_END,
    MASTER_START,
    QUEUED,
    SKIP,
    START,
    is_running,
    jobs_marked,
    marker_name,
    marks_of,
)
from vsls.sharedfs import notes, records
from vsls.sharedfs.liveness import Liveness
from vsls.sharedfs.locks import Lock
from vsls.sharedfs.publisher import Publisher
from vsls.state import snapshots
from vsls.state.chain import Chain, RunFolder
from vsls.text import epoch_of, printable

RUN_ID = r"[0-9]{8}T[0-9]{6}\.[0-9]{3}Z"


class RunState(NamedTuple):
    run: Run
    folder: str  # where its markers are
    markers: Collection[str]
    result: str  # empty until the run is over
    duration: float | None = None

    def running_jobs(self) -> list[str]:
        return sorted(name for name, marks in marks_of(self.markers).items() if is_running(marks) and name != MASTER)

    def failed_jobs(self) -> list[str]:
        failed = jobs_marked(self.markers, FAIL) | jobs_marked(self.markers, LOST)
        return sorted(job for job in failed - {MASTER} if not self._has(job, END, SKIP))

    def queued_jobs(self) -> list[str]:
        return sorted(
            job for job in jobs_marked(self.markers, QUEUED) if not self._has(job, START, END, SKIP, FAIL, LOST)
        )

    def is_cancelled(self) -> bool:
        return self.result in ("cancelled", "timeout") or (not self.result and not CANCELS.isdisjoint(self.markers))

    def _has(self, job: str, *kinds: int) -> bool:
        return any(marker_name(job, kind) in self.markers for kind in kinds)

    def entry(self, result: str = "") -> Entry:
        run, failed = self.run, self.failed_jobs()[:10]
        window = run.window_start, run.window_end
        return Entry(run.id, result or self.result, *window, run.time, self.duration, run.whole, failed)


def master_lock(chain: Chain) -> Lock:
    return Lock(chain.files, chain.master_lock, chain.drafts)


def current(chain: Chain) -> RunState | None:
    """The run whose markers are in status/."""
    return _read(chain, chain.status)


def unfinished(chain: Chain, run_id: str = "") -> RunState | None:
    """The current run, if it is not over and is the one with this ID."""
    state = current(chain)
    return state if state and not state.result and run_id in ("", state.run.id) else None


def find(chain: Chain, run_id: str | None) -> RunState | None:
    """The run with this id or the only one that begins so; by default the current or last one."""
    state = current(chain)
    if run_id in (None, "latest"):
        return state or next(filter(None, (archived(chain, id) for id in reversed(stored_ids(chain)))), None)
    matches = [stored for stored in stored_ids(chain) if stored.startswith(str(run_id))]
    if len(matches) == 1 and (found := state if state and state.run.id == matches[0] else archived(chain, matches[0])):
        return found
    problem = "several runs begin with" if len(matches) > 1 else "no logs or markers are kept of a run"
    raise UsageError(f'{problem} "{printable(str(run_id))}"; `vsls history` lists the runs')


def archived(chain: Chain, run_id: str) -> RunState | None:
    state = _read(chain, chain.run(run_id).path, run_id)
    return state and state._replace(result=state.result or "interrupted")


def _read(chain: Chain, folder: str, run_id: str = "") -> RunState | None:
    while MASTER_START in (names := set(chain.files.names(folder) or ())):
        start = chain.files.read(f"{folder}/{MASTER_START}")
        end = notes.read(chain.files, folder, MASTER_END) if MASTER_END in names else {}
        # A new run may have come between the listing and the reading.
        if start is None or (end and start != chain.files.read(f"{folder}/{MASTER_START}")):
            continue
        run = _run_from(chain, notes.parse(start), run_id)
        result = end.get("result", "")
        return run and RunState(run, folder, names, result if result in RESULTS else "", notes.duration_in(end))
    return None


def _run_from(chain: Chain, fields: dict[str, str], run_id: str) -> Run | None:
    records.check_format(f"{chain.status}/{MASTER_START}", fields.get("format"))
    if "token" in fields and re.fullmatch(RUN_ID, fields.get("run", "")):
        texts = (fields.get(key, "") for key in ("run", "time", "host", "cause", "window_start", "window_end", "since"))
        flags = (fields.get(key) == "yes" for key in ("whole", "on_schedule"))
        slots, parameters = (notes.count_in(fields, key) for key in ("slots", "parameters"))
        return Run._make((*texts, *flags, slots or 0, parameters, fields.get("local") == "yes"))
    # The marker is damaged, but the snapshot has a copy.
    run_id = run_id or brought_back_id(chain) or latest_id(chain)
    snapshot = snapshots.load(chain, run_id) if run_id else None
    return snapshot.run if snapshot else Run(run_id, whole=False) if run_id else None


def definitions_of(chain: Chain, state: RunState) -> Definitions:
    """If the snapshot can't be read, the jobs that the markers name."""
    if snapshot := snapshots.load(chain, state.run.id):
        return snapshot.definitions
    return Definitions([Job(name, name, Spec(), ()) for name in sorted(marks_of(state.markers)) if name != MASTER])


def current_jobs(chain: Chain) -> Sequence[Job]:
    state = current(chain)
    return GrowingGraph(definitions_of(chain, state)).jobs if state else ()


def start_content(publisher: Publisher, run: Run) -> bytes:
    window = {key: getattr(run, key) or None for key in ("cause", "window_start", "window_end", "since", "slots")}
    flags = {key: "yes" if getattr(run, key) else "no" for key in ("whole", "on_schedule")}
    local = "yes" if run.local else None
    return notes.content(
        publisher, run=run.id, format=FORMAT, **window, **flags, parameters=run.parameters, local=local
    )


def live_state(chain: Chain, state: RunState, liveness: Liveness) -> tuple[RunState, str]:
    """The run, read anew if need be, and "running" or its result."""
    if state.result:
        return state, state.result
    if master_lock(chain).holder(liveness):
        return state, "running"
    # Its master may have ended it between our two reads.
    again = current(chain)
    state = again if again and again.run.id == state.run.id else archived(chain, state.run.id) or state
    return state, state.result or ("cancelled" if MASTER_END in state.markers else "interrupted")


def live_jobs(chain: Chain, state: RunState, liveness: Liveness) -> dict[str, dict[str, str]]:
    """The claims of the jobs that may still be running."""
    drafts = chain.run(state.run.id).drafts
    claims = {job: notes.read(chain.files, state.folder, marker_name(job, START)) for job in state.running_jobs()}
    return {
        job: claim for job, claim in claims.items() if not liveness.is_dead(notes.owner_in(claim), chain.files, drafts)
    }


def note_shutdown(folder: RunFolder, publisher: Publisher, claim: notes.Note, attempts: int) -> None:
    """A wrapper's word that TERM has stopped its job, which may run again."""
    publisher.publish(folder.stopped(claim), notes.lines({"attempts": attempts}).encode(), durable=True)


def attempts_at_shutdown(chain: Chain, run_id: str, claim: notes.Note) -> int | None:
    """None unless the job's wrapper has left that word."""
    return notes.count_in(notes.parse(chain.files.read(chain.run(run_id).stopped(claim))), "attempts")


def holds(chain: Chain, state: RunState | None = None) -> set[str]:
    """The names that are held. A current `state` spares a listing."""
    names = state.markers if state and state.folder == chain.status else chain.files.listing(chain.status)
    return jobs_marked(names, HOLD)


def stored_ids(chain: Chain) -> list[str]:
    return sorted(filter(re.compile(RUN_ID).fullmatch, chain.files.listing(chain.runs)))


def latest_id(chain: Chain) -> str:
    with suppress(OSError):
        if not chain.files.shared and re.fullmatch(RUN_ID, target := os.readlink(chain.latest)):
            return target
    return max(stored_ids(chain), default="")


def brought_back_id(chain: Chain) -> str:
    """Empty unless the markers in status/ were copied back from a run's folder."""
    run_id = notes.parse(chain.files.read(chain.brought_back)).get("run", "")
    return run_id if re.fullmatch(RUN_ID, run_id) else ""


def new_id(after: str) -> str:
    """The time in UTC, or just after the last run if the clock was set back."""
    milliseconds = max(int(time.time() * 1000), round(time_of_id(after) * 1000) + 1 if after else 0)
    return time.strftime(f"%Y%m%dT%H%M%S.{milliseconds % 1000:03}Z", time.gmtime(milliseconds // 1000))


def time_of_id(run_id: str) -> float:
    return epoch_of(re.sub(r"(....)(..)(..)T(..)(..)(.*)Z", r"\1-\2-\3T\4:\5:\6+00:00", run_id)) or 0
