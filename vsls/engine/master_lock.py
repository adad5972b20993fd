"""Becoming the master, and what one holds as such."""

from __future__ import annotations

import time
from contextlib import suppress

from vsls.engine.listener import Listener
from vsls.errors import Busy, Fenced
from vsls.notify.alerts import Alerts
from vsls.sharedfs.liveness import Liveness, sweep
from vsls.sharedfs.publisher import Publisher
from vsls.state import markers, runs
from vsls.state.chain import Chain
from vsls.text import show_duration


class MasterLock:
    def __init__(self, chain: Chain, lost_after: float, unattended: bool = False) -> None:
        """For an `unattended` master, TERM means that the host goes down and not that the run is unwanted."""
        chain.make_folders()
        self.chain, self.unattended = chain, unattended
        self.liveness = Liveness(chain)
        self.lock = runs.master_lock(chain)
        self.publisher = Publisher(chain.files, chain.drafts, lost_after)
        self.alerts = Alerts(chain)

    def __enter__(self) -> MasterLock:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
        self.liveness.save()
        self.publisher.close()
        self.alerts.flush()

    def try_to_take(self, liveness: Liveness | None = None) -> bool:
        if self.lock.acquire(self.publisher, liveness or self.liveness):
            sweep(self.chain.files, self.chain.drafts)
            return True
        return False

    def take(self, patient: Listener | None = None) -> None:
        """Raises Busy. With a listener to tell, it waits to see whether a silent host is lost."""
        before, deadline = runs.current(self.chain), time.monotonic() + 5
        told = False
        while not self.try_to_take():
            state, holder = runs.current(self.chain), self.lock.holder(self.liveness) or {}
            owner = markers.owner_in(holder)
            remote = owner and not owner.is_here
            if state and remote:
                runs.live_jobs(self.chain, state, self.liveness)  # starts the clock on its jobs as well
            # The last master may be just leaving: its run has ended and no other has begun.
            leaving = state and before and state.result and state.run.id == before.run.id and before.result
            if patient and owner and remote and owner.name not in self.liveness.heard_from and not leaving:
                if not told and (told := time.monotonic() > deadline + 1):
                    patient.notice(f"the master on {owner.host} is silent; waiting {show_duration(owner.lost_after)}")
            elif not leaving or time.monotonic() > deadline:
                what = (
                    f"run {state.run.id} is going" if state and not state.result else "another vsls is starting a run"
                )
                where = f" (pid {owner.pid} on {holder.get('host')})" if owner else ""
                hint = "; if that host is dead, `vsls resume` waits for lost_after and goes on" if remote else ""
                raise Busy(f"{what}{where}{hint * (not patient)}")
            time.sleep(0.02 if leaving else 0.1)
        after = runs.current(self.chain)
        if not patient and (before and before.run.id) != (after and after.run.id) and after:
            raise Busy(f"run {after.run.id} has just run")

    def release(self) -> None:
        # If this fails the lock is free all the same once we are gone.
        with suppress(OSError, Fenced):
            self.lock.release()
