"""What only the holder of the master lock does: it judges jobs, clears them for a rerun, and ends the run."""

from __future__ import annotations

import signal
import time
from collections.abc import Sequence

from vsls.engine import clearing, lifecycle, losses
from vsls.engine.claims import Claims, Death
from vsls.engine.live_run import Changes, LiveRun
from vsls.engine.master_lock import MasterLock
from vsls.engine.patience import Patience
from vsls.errors import explain
from vsls.host.signals import signals
from vsls.plan.marks import MASTER_CANCEL, MASTER_END, MASTER_KILL
from vsls.plan.reasons import Reasons
from vsls.plan.request import Request
from vsls.plan.rule import FAILURES, State
from vsls.sharedfs import notes
from vsls.state import reserve, run_folders
from vsls.text import show_duration


class Master:
    def __init__(self, lock: MasterLock, live: LiveRun) -> None:
        self._lock, self._live, self._alerts = lock, live, lock.alerts
        self._claims = Claims(live)
        self._cancelled_for = ""  # a full disk may keep the marker from saying it
        self._has_told_late = self._has_new_plan = False

    def update(self, changes: Changes) -> None:
        plan = self._live.plan
        self._has_new_plan |= changes.is_everything
        for at in changes.jobs:
            state = plan.states[at]
            if state in (State.TO_SKIP, State.TO_FAIL):
                outcome = State.SKIPPED if state == State.TO_SKIP else State.FAILED
                self._live.settle(plan.jobs[at].name, outcome, Reasons(plan).of(at))
            elif state == State.STOPPED and plan.cancelled and plan.jobs[at].name in plan.definitions.attempts:
                self._live.settle(plan.jobs[at].name, State.FAILED, "the run was cancelled before its next attempt")
            elif state in FAILURES:
                self._alerts.soon()

    def after_look(self) -> None:
        if self._live.plan.cancelled and MASTER_CANCEL not in self._live.tracker.markers:
            self.cancel(f"{MASTER_END} or {MASTER_KILL}")
        if deaths := self._claims.deaths(everywhere=True):
            self.settle_dead(deaths)
        if self._has_new_plan:
            clearing.clear_dropped_items(self._live, self._alerts)
            self._has_new_plan = False
        cleared = clearing.apply_requests(self._live, self._alerts)
        self._claims.forget(cleared)
        self._alerts.send_if_due()

    def settle_dead(self, deaths: Sequence[Death]) -> None:
        losses.settle(self._live, deaths)
        self._claims.forget(death.job for death in deaths)

    def ask_again(self, request: Request) -> None:
        """Only the master does, or a job could be asked for twice."""
        self._live.tracker.requests.ask_again(self._live.publisher, request)
        self._live.look_now()

    def cancel(self, reason: str) -> None:
        self._live.order(MASTER_CANCEL, reason)
        self._cancelled_for = self._cancelled_for or reason

    def on_signal(self, number: int, is_repeated: bool) -> None:
        if is_repeated or MASTER_KILL in self._live.tracker.markers:
            kill_on_signal(self._lock, self._live, number)
        else:
            self._lock.leave_if_shutdown(number, self._live.run)
            self.cancel(signal.Signals(number).name)
            self._alerts.soon()
            self._live.listener.notice("cancelled: running jobs finish; Ctrl-C again kills them")

    def watch_the_clock(self) -> None:
        """It comes first after a look, so that a full disk, which stops the rest, does not stop this."""
        live, settings, spent = self._live, self._live.settings, time.monotonic() - self._live.began
        if settings.timeout and spent > settings.timeout and not live.plan.cancelled:
            self.cancel("timeout")
            live.listener.notice(f"the run timed out after {show_duration(settings.timeout)}; running jobs finish")
            self._alerts.soon()
            live.look_now()
        if settings.late and spent > settings.late and not self._has_told_late:
            self._has_told_late = True
            text = f"run {live.run.id} is late: still going after {show_duration(settings.late)}"
            live.listener.notice(text)
            self._alerts.tell("late", f"late {live.run.id}", text, live.plan.named(State.RUNNING), once=True)

    def is_finished(self) -> bool:
        live = self._live
        if live.plan.unsettled or live.handed_out or live.tracker.pending:
            return False
        clearing.clear_dropped_items(live, self._alerts)
        live.look_now()
        return not (live.plan.unsettled or live.tracker.pending or live.find_outdated().jobs)

    def finish(self) -> str:
        """End the run, and return its result."""
        live = self._live
        for error in run_folders.prune(live.chain, live.run.id, live.settings, live.publisher.beat):
            live.listener.notice(f"cannot prune an old run: {explain(error)}")
        result, stops = self._result(), len(signals().stops)
        while True:
            try:
                lifecycle.end(self._lock, live.run, live.tracker.markers, result)
                return result
            except OSError as error:
                if not Patience().allows(error.errno, 0) or len(signals().stops) > stops:
                    raise
                if not reserve.draw_on(live.folder):
                    live.listener.trouble(explain(error))
                    live.publisher.beat()
                    signals().wait(0.5)

    def _result(self) -> str:
        chain, plan = self._live.chain, self._live.plan
        if plan.cancelled:
            reason = notes.read(chain.files, chain.status, MASTER_CANCEL).get("reason", self._cancelled_for)
            return reason if reason in ("timeout", "interrupted") else "cancelled"
        if any(state in plan.states for state in FAILURES):
            return "failed"
        # A `rerun` in a cancelled run starts no other job, so the run stays cancelled.
        return "cancelled" if plan.definitions.only_asked and State.STOPPED in plan.states else "ok"


def kill_on_signal(lock: MasterLock, live: LiveRun, number: int) -> None:
    """A second INT or TERM kills the run, on a host that has joined as well."""
    lock.leave_if_shutdown(number, live.run)
    if MASTER_KILL in live.tracker.markers:
        live.listener.notice("jobs that clean up still run; `vsls kill JOB` stops one")
    else:
        live.order(MASTER_KILL, signal.Signals(number).name)
        lock.alerts.soon()
        live.listener.notice("killing all jobs")
