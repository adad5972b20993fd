"""The lock that makes a process the master of a chain, and what it holds as such."""

from __future__ import annotations

import signal
import time
from contextlib import suppress

from vsls.engine.listener import Listener
from vsls.errors import Busy, Fenced, VslsError
from vsls.host.identity import Owner
from vsls.model import Run
from vsls.notify.alerts import Alerts
from vsls.sharedfs import notes
from vsls.sharedfs.fencing import sweep
from vsls.sharedfs.liveness import Liveness
from vsls.sharedfs.publisher import Publisher
from vsls.state import runs
from vsls.state.chain import Chain
from vsls.state.runs import RunState
from vsls.text import show_duration


class MasterLock:
    def __init__(self, chain: Chain, lost_after: float, unattended: bool = False) -> None:
        """For an `unattended` master, TERM means that the host goes down and not that the run is unwanted."""
        chain.make_folders()
        self.chain, self._is_unattended = chain, unattended
        self.liveness = chain.liveness()
        self.publisher = Publisher(chain.files, chain.drafts, lost_after)
        self.alerts = Alerts(chain, self.publisher)
        self.is_ours = False
        self._lock = runs.master_lock(chain)

    def __enter__(self) -> MasterLock:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
        self.liveness.save()
        self.publisher.close()
        self.alerts.flush()

    def try_to_take(self, liveness: Liveness | None = None) -> bool:
        if self._lock.acquire(self.publisher, liveness or self.liveness):
            self.is_ours = True
            sweep(self.chain.files, self.chain.drafts)
            return True
        return False

    def take(self, patient: Listener | None = None) -> None:
        """Raises Busy. With a listener to tell, it waits to see whether a silent host is lost."""
        before, deadline = runs.current(self.chain), time.monotonic() + 5
        has_told = False
        while not self.try_to_take():
            state = runs.current(self.chain)
            owner = self.watch_holder(state)
            is_remote = owner and not owner.is_here
            # The last master may be just leaving: its run has ended and no other has begun.
            is_leaving = state and before and state.result and state.run.id == before.run.id and before.result
            if patient and owner and not self.answers(owner) and not is_leaving:
                if not has_told and (has_told := time.monotonic() > deadline + 1):
                    patient.notice(f"the master on {owner.host} is silent; waiting {show_duration(owner.lost_after)}")
            elif not is_leaving or time.monotonic() > deadline:
                is_going = state and not state.result
                what = f"run {state.run.id} is going" if state and is_going else "another vsls is starting a run"
                where = f" (pid {owner.pid} on {owner.host})" if owner else ""
                hint = "; if that host is dead, `vsls resume` waits for lost_after and goes on" if is_remote else ""
                raise Busy(f"{what}{where}{hint * (not patient)}")
            time.sleep(0.02 if is_leaving else 0.1)
        after = runs.current(self.chain)
        if not patient and (before and before.run.id) != (after and after.run.id) and after:
            raise Busy(f"run {after.run.id} has just run")

    def watch_holder(self, state: RunState | None = None) -> Owner | None:
        """Who has the lock. If that is another host, its jobs in `state` are watched from now on as well."""
        owner = notes.owner_in(self._lock.holder(self.liveness))
        if state and owner and not owner.is_here:
            runs.live_jobs(self.chain, state, self.liveness)
        return owner

    def answers(self, owner: Owner) -> bool:
        return owner.is_here or owner.name in self.liveness.heard_from

    def leave_if_shutdown(self, number: int, run: Run) -> None:
        if number == signal.SIGTERM and self._is_unattended:
            raise VslsError(f"stopped by SIGTERM; the next tick, or `vsls resume`, carries on run {run.id}")

    def release(self) -> None:
        self.is_ours = False
        # If this fails the lock is free all the same once we are gone.
        with suppress(OSError, Fenced):
            self._lock.release()
