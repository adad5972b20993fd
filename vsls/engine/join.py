"""`join`: a loop without the master's duties, until the master is lost and the lock falls to this host."""

from __future__ import annotations

import time

from vsls.engine import launch
from vsls.engine.claims import Claims
from vsls.engine.executors.lists import ListExecutor
from vsls.engine.executors.local import LocalExecutor
from vsls.engine.listener import Listener
from vsls.engine.live_run import LiveRun
from vsls.engine.loop import Loop
from vsls.engine.master import Master, kill_on_signal
from vsls.engine.master_lock import MasterLock
from vsls.engine.stored_run import load_run
from vsls.errors import Busy, Fenced
from vsls.plan.marks import MASTER_END
from vsls.sharedfs.publisher import Publisher
from vsls.state import runs
from vsls.state.chain import Chain


def join(chain: Chain, listener: Listener, slots: int = 0) -> str | None:
    """The run's result, or None if this host left before the end."""
    state = runs.current(chain)
    if not state or state.result:
        raise Busy("there is no live run to join")
    snapshot, environment = load_run(chain, state)
    lost_after = snapshot.definitions.settings.lost_after
    with MasterLock(chain, lost_after, unattended=True) as lock:
        try:
            publisher = Publisher(chain.files, chain.run(state.run.id).drafts, lost_after)
            live = LiveRun(chain, snapshot, environment, publisher, listener)
            local = LocalExecutor(live, slots)
            listener.run_began(state.run, "joined")
            has_lock = _Member(lock, live, local).work()
            publisher.close()
            if has_lock:
                listener.notice("the master is lost; this host takes over")
                live.publisher = lock.publisher
                return launch.conclude(lock, state.run, launch.run_to_end(Master(lock, live), live, local), listener)
        except Fenced:
            ended = runs.find(chain, state.run.id)
            if not ended or ended.result in ("", "interrupted"):
                raise
    ended = runs.find(chain, state.run.id)
    if not ended or not ended.result:
        return None
    listener.run_ended(state.run, ended.result)
    return ended.result


class _Member:
    def __init__(self, lock: MasterLock, live: LiveRun, local: LocalExecutor) -> None:
        self._lock, self._live, self._local = lock, live, local
        self._claims = Claims(live)
        self._has_lock = False
        self._last_look = self._next_try = 0.0

    def work(self) -> bool:
        """True if it ends with the master lock in our hands."""
        try:
            Loop(self._live, [ListExecutor(self._live, leads=False), self._local]).run(
                self._is_finished, self._on_signal
            )
        finally:
            if not self._has_lock:
                self._local.close()
        return self._has_lock

    def _on_signal(self, number: int, is_repeated: bool) -> None:
        if is_repeated:
            kill_on_signal(self._lock, self._live, number)
        else:
            self._local.admission.is_open = False
            self._live.listener.notice(
                "leaving the run once the jobs here have ended; Ctrl-C again kills the whole run"
            )

    def _is_finished(self) -> bool:
        if self._live.tracker.next_look != self._last_look:
            self._after_look()
            self._last_look = self._live.tracker.next_look
        return self._has_lock or not (self._local.admission.is_open or self._live.handed_out)

    def _after_look(self) -> None:
        live, admission = self._live, self._local.admission
        # Fencing a dead wrapper of this host tells the master at once what it would have to wait for.
        self._claims.forget([death.job for death in self._claims.deaths(everywhere=False)])
        if MASTER_END in live.tracker.markers and self._is_over():
            admission.is_open = False
        if admission.is_open and time.monotonic() >= self._next_try:
            self._next_try = time.monotonic() + min(live.longest_pause, max(live.tracker.watch.quiet / 5, 2))
            if self._lock.is_ours or self._lock.try_to_take(live.liveness):
                admission.is_open = self._has_lock = not self._is_over()
                if not self._has_lock:
                    self._lock.release()

    def _is_over(self) -> bool:
        return not runs.unfinished(self._live.chain, self._live.run.id)
