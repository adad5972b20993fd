"""`wait` and `log -f`: following a run from outside."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence

from vsls.errors import Busy
from vsls.model import verdict
from vsls.observe.dates import has_date
from vsls.observe.reader import RunReader
from vsls.plan.graph import select
from vsls.plan.marks import MASTER_CANCEL
from vsls.plan.reasons import public_state
from vsls.plan.rule import SETTLED, State
from vsls.sharedfs.liveness import Liveness
from vsls.state import runs
from vsls.state.chain import Chain
from vsls.state.history import History
from vsls.state.logs import LogReader
from vsls.state.watch import Watch
from vsls.text import show_duration
from vsls.times.pace import Pace

_GOOD = (State.DONE, State.SKIPPED)
_CACHED_FOR = 2.2  # seconds for which a FUSE client may serve a log as it was


def rounds(chain: Chain, timeout: float | None = None) -> Iterator[None]:
    """Yields whenever it is time to look again. Looking takes a small share of the time, however large the run."""
    began, pace = time.monotonic(), Pace(10)
    while True:
        before = time.monotonic()
        yield
        now = time.monotonic()
        pause = max(0.4 if chain.files.shared else min(0.02 + (now - began) / 50, 0.25), pace.pause_after(now - before))
        if timeout is not None and now - began >= timeout:
            raise Busy(f"gave up waiting after {show_duration(timeout)}")
        time.sleep(pause if timeout is None else min(pause, began + timeout - now))


def _calm_rounds(chain: Chain, timeout: float | None, liveness: Liveness) -> Iterator[None]:
    """For a wait that may take hours. On a shared filesystem it leaves out more rounds the longer nothing happens."""
    watch, next_round = Watch(chain.files), 0.0
    last_rounds = time.monotonic() + (math.inf if timeout is None else timeout - 0.5)
    for _ in rounds(chain, timeout):
        if not chain.files.shared or time.monotonic() >= last_rounds:
            yield
        elif time.monotonic() >= next_round:
            next_round = time.monotonic() + watch.pause(liveness.least_lost_after / 10) - 0.1
            if not watch.is_glancing or watch.take_glance([chain.status], liveness.least_lost_after / 4):
                yield


def observe(chain: Chain, run_id: str, liveness: Liveness) -> RunReader | None:
    """None if the run was pruned."""
    state = runs.current(chain)
    state = state if state and state.run.id == run_id else runs.archived(chain, run_id)
    return state and RunReader(chain, state, liveness)


def jobs_result(reader: RunReader, chosen: Sequence[int]) -> tuple[str, str] | None:
    """A result as a run would have it and what to say of it, or None while one of the jobs may still run."""
    states = {reader.plan.states[at] for at in chosen}
    if State.RUNNING in states or (reader.result == "running" and not SETTLED.issuperset(states)):
        return None
    worst = reader.job(next((at for at in chosen if reader.plan.states[at] not in _GOOD), chosen[-1]))
    text = f"{worst.name}: {public_state(worst.state)}" + f" ({worst.reason})" * bool(worst.reason)
    if states.issubset(_GOOD):
        return "ok", text
    if states.issubset((*_GOOD, State.STOPPED)) and reader.plan.cancelled:
        return "timeout" if reader.marker(MASTER_CANCEL).get("reason") == "timeout" else "cancelled", text
    return "failed", text


def await_list(chain: Chain, reader: RunReader, pattern: str, liveness: Liveness) -> RunReader:
    """The run once the items that this may mean are known, or never will be."""
    for _ in rounds(chain):
        unlisted = [at for at in select(reader.plan.jobs, [pattern]) if reader.plan.jobs[at].spec.unlisted]
        if not unlisted or jobs_result(reader, unlisted):
            break
        reader = observe(chain, reader.run.id, liveness) or reader
    return reader


def follow_log(chain: Chain, run_id: str, job: str, liveness: Liveness) -> None:
    log, ended = LogReader(chain.run(run_id).log(job)), 0.0
    for _ in rounds(chain):
        now = observe(chain, run_id, liveness)
        is_over = not now or job not in now.plan.position or jobs_result(now, [now.plan.position[job]])
        ended = (ended or time.monotonic()) if is_over else 0
        is_last = is_over and time.monotonic() >= ended + _CACHED_FOR * chain.files.shared
        if chain.files.exists(log.path):
            log.copy_to(1)
        if is_last:
            return


def wait(chain: Chain, job: str | None, date: str, timeout: float | None) -> tuple[str, str]:
    """The result, and what to say of it."""
    first = None if date else runs.find(chain, None)
    if not date and not first:
        raise Busy("there is no run to wait for; --date waits for one that has not begun")
    is_meant = has_date(chain, date) if date else lambda entry: bool(first and entry.run == first.run.id)
    with chain.liveness(acts=False) as liveness:
        for _ in _calm_rounds(chain, timeout, liveness):
            for entry in filter(is_meant, History(chain, runs.current(chain)).entries()):
                if not entry.run:
                    return "failed", f"the run of {entry.window_end} was {entry.result}"
                reader = observe(chain, entry.run, liveness)
                chosen = select(reader.plan.jobs, [job]) if job and reader else []
                left_out = reader.plan.left_out if job and reader else set()
                # A run of some jobs only says nothing of that date's other work.
                if (
                    date
                    and not entry.whole
                    and not (reader and chosen and left_out.isdisjoint(reader.plan.jobs[at].name for at in chosen))
                ):
                    continue
                if reader and chosen:
                    if answer := jobs_result(reader, chosen):
                        return answer
                elif (result := reader.result if reader else entry.result) != "running":
                    return result, f"run {entry.run}: {verdict(result, entry.whole)}"
                break
            else:
                if first and not observe(chain, first.run.id, liveness):
                    raise Busy(f"run {first.run.id} is gone")
    raise AssertionError("rounds() never ends")
