"""The master: the dispatcher that holds the master lock, and so alone may judge, clear and end."""

from __future__ import annotations

import signal
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from vsls.config.environment import Environment
from vsls.engine import lifecycle
from vsls.engine.listener import Listener
from vsls.engine.loop import Dispatcher
from vsls.engine.master_lock import MasterLock
from vsls.engine.step import TERMINATED
from vsls.errors import VslsError, explain
from vsls.host.processes import host_name, kill_leftovers
from vsls.model import Definitions, Job
from vsls.plan.again import CLEARED, MOST_LOSSES, Request, before_clearing
from vsls.plan.plan import END, FAILURES, SKIP, START, State
from vsls.plan.reasons import Reasons
from vsls.sharedfs.files import NO_SPACE, sync_folder
from vsls.state import markers, reserve, runs, snapshots
from vsls.state.snapshots import Snapshot
from vsls.text import show_duration

if TYPE_CHECKING:
    from vsls.engine.executors.slurm import Slurm


class Master(Dispatcher):
    def __init__(
        self, master_lock: MasterLock, snapshot: Snapshot, environment: Environment, listener: Listener, slots: int = 0
    ) -> None:
        super().__init__(master_lock.chain, snapshot, environment, master_lock.publisher, listener, slots)
        self.master_lock, self.alerts = master_lock, master_lock.alerts
        self.slurm: Slurm | None = None
        self._cancelled_for = ""  # a full disk may keep the marker from saying it
        self._told_late = False
        # A successor on another host can't compare clocks, so there the run's time starts anew.
        spent = max(time.time() - snapshot.time, 0) if snapshot.host == host_name() else 0
        self._began = time.monotonic() - spent

    def lead(self) -> str:
        """Run until nothing more can, end the run and return its result."""
        self.loop()
        return self.finish()

    def finish(self) -> str:
        for error in runs.prune(self.chain, self.run.id, self.settings, self.publisher.beat):
            self.listener.notice(f"cannot prune an old run: {explain(error)}")
        if self.plan.cancelled:
            cancel = markers.read(self.chain.files, self.chain.status, "master_cancel")
            reason = cancel.get("reason", self._cancelled_for)
            result = reason if reason in ("timeout", "interrupted") else "cancelled"
        elif any(state in self.plan.states for state in FAILURES):
            result = "failed"
        else:
            result = "cancelled" if self.plan.definitions.only_asked and State.STOPPED in self.plan.states else "ok"
        while True:
            try:
                lifecycle.end(self.master_lock, self.run, self.view.markers, result)
                return result
            except OSError as error:
                if error.errno not in NO_SPACE:
                    raise
                if not reserve.draw_on(self.folder):
                    self._wait_for_space(error)

    def _wait_for_space(self, error: OSError) -> None:
        self.warn(explain(error))
        self.publisher.beat()
        stops = len(self.signals.stops)
        self.signals.wait(0.5)
        if len(self.signals.stops) > stops:
            raise error

    def is_finished(self) -> bool:
        if self.plan.unsettled or self.pool.busy or self.view.pending:
            return False
        self.look()
        return not (self.plan.unsettled or self.view.pending or self.find_outdated())

    def interrupt(self, number: int, again: bool) -> None:
        if number == signal.SIGTERM and self.master_lock.unattended:
            raise VslsError(f"stopped by SIGTERM; the next tick, or `vsls resume`, carries on run {self.run.id}")
        if "master_kill" in self.view.markers:
            self.listener.notice("jobs that clean up still run; `vsls kill JOB` stops one")
            return
        self.order("master_kill" if again else "master_cancel", signal.Signals(number).name)
        self.alerts.soon()
        self.listener.notice("killing all jobs" if again else "cancelled: running jobs finish; Ctrl-C again kills them")

    def order(self, marker: str, reason: str) -> None:
        reserve.publish_order(self.chain.files, self.folder, self.publisher, f"{self.chain.status}/{marker}", reason)
        self._cancelled_for = self._cancelled_for or reason
        self.view.outdate()

    def wants(self, job: Job) -> bool:
        return job.spec.slurm is not None or super().wants(job)

    def hands_over(self, job: Job) -> bool:
        self._slurm().enqueue(job)
        return True

    def changed(self, job: Job, state: str) -> None:
        if state in (State.TO_SKIP, State.TO_FAIL):
            reason = Reasons(self.plan).of(self.plan.position[job.name])
            self.publish(job.name, "skip" if state == State.TO_SKIP else "fail", reason)
        elif state in FAILURES:
            self.alerts.soon()
        if job.spec.slurm is not None or state in (State.QUEUED, State.TO_RECALL):
            self._slurm().changed(job, state)
        super().changed(job, state)

    def tend(self) -> None:
        if self.plan.cancelled and "master_cancel" not in self.view.markers:
            self.order("master_cancel", "master_end or master_kill")
        if self.slurm:
            self.slurm.tend()
        elsewhere = [job for name, job in self.running.items() if name not in self.pool.busy]
        if dead := list(self.claims.dead(elsewhere, self.plan, self.publisher, everywhere=True)):
            self.settle_dead({job.name: ("lost", "") for job in dead})
        if self.view.pending:
            self._apply_requests()
        self.alerts.tend()

    def settle_dead(self, verdicts: dict[str, tuple[str, str]]) -> None:
        """Give an outcome to jobs whose owners are fenced, unless they published one just before."""
        self.look()
        definitions, again = self.plan.definitions, []
        losses, attempts = dict(definitions.losses), dict(definitions.attempts)
        for name, (kind, reason) in verdicts.items():
            killed = self.claims.killed.get(name)
            claim, at = self.claims.forget(name), self.plan.position.get(name)
            if at is None or self.plan.states[at] != State.RUNNING or claim != self.claims.read(name):
                continue
            job, owner = self.plan.jobs[at], markers.owner_in(claim or {})
            made = runs.attempts_at_shutdown(self.chain, self.run.id, claim or {})
            was_stopped = made is not None
            if not reason and (was_stopped or (owner and owner.is_here)) and self.plan.is_killed(job):
                killed = "killed"
            may_run = kind == "lost" and not killed and (not self.plan.stopping or job.spec.when == "always")
            if may_run and made is not None and made <= job.spec.retries:
                attempts[name] = made
            elif may_run and job.spec.rerun_lost and losses.get(name, 0) < MOST_LOSSES:
                losses[name] = losses.get(name, 0) + 1
            else:
                known = killed or TERMINATED * was_stopped
                self.publish(name, "fail" if known else kind, known or reason or lifecycle.why_lost(owner))
                continue
            again.append((at, "stopped by SIGTERM" if was_stopped else "lost"))
        names = [self.plan.jobs[at].name for at, _ in again]
        request = Request(names, set(definitions.alone).intersection(names))
        if again and self._store(before_clearing(self.plan, request)._replace(losses=losses, attempts=attempts)):
            for at, how in again:
                self.listener.notice(f"{self.plan.jobs[at].name} was {how} and runs again")
            self._clear([at for at, _ in again], ("queued", "start"))
            self.view.requests.announce()
            self.look()

    def watch_the_clock(self) -> None:
        settings, spent = self.settings, time.monotonic() - self._began
        if settings.timeout and spent > settings.timeout and not self.plan.cancelled:
            self.order("master_cancel", "timeout")
            self.listener.notice(f"the run timed out after {show_duration(settings.timeout)}; running jobs finish")
            self.alerts.soon()
            self.look()
        if settings.late and spent > settings.late and not self._told_late:
            self._told_late = True
            text = f"run {self.run.id} is late: still going after {show_duration(settings.late)}"
            self.listener.notice(text)
            self.alerts.tell(
                self.publisher, "late", f"late {self.run.id}", text, self.plan.named(State.RUNNING), once=True
            )

    def ask_again(self, request: Request) -> None:
        self.view.requests.ask_again(self.publisher, request)
        self.look()

    def _apply_requests(self) -> None:
        """Clear the markers of the jobs to run again. A successor can repeat all of it, so the requests go last."""
        if all(map(self._must_wait, self.view.pending.values())):
            return
        self.look()
        plan, requests = self.plan, self.view.requests
        due = {name: request for name, request in self.view.pending.items() if not self._must_wait(request)}
        whole = Request.merged(due.values())
        if due and self._store(before_clearing(plan, whole)):
            self.alerts.collect(self.publisher)
            self._clear([plan.position[name] for name in whole.jobs if name in plan.position], CLEARED)
            requests.remove(self.publisher, due)
        self.look()

    def _must_wait(self, request: Request) -> bool:
        plan = self.plan
        states = (plan.states[plan.position[name]] for name in request.jobs if name in plan.position)
        is_out = not {State.RUNNING, State.TO_RECALL}.isdisjoint(states)
        return is_out or not self.pool.busy.keys().isdisjoint(request.jobs)

    def _store(self, definitions: Definitions) -> bool:
        """False if a `rerun` has stored newer ones, which the next look brings."""
        if all(new == old or not (new or old) for new, old in zip(definitions, self.plan.definitions)):
            return True
        if snapshots.amend(self.chain, self.publisher, self.view.snapshot, definitions):
            return True
        self.view.requests.announce()
        return False

    def _clear(self, positions: list[int], kinds: Sequence[str]) -> None:
        """Parents first: while an undo job's markers stand, they show that nothing is owed."""
        plan, status = self.plan, self.chain.status
        names = [plan.jobs[at].name for at in sorted(positions)]
        owners = []
        for name in names:
            if plan.marks.get(name, 0) & (START | END | SKIP) == START:
                owners.append(markers.owner_in(markers.read(self.chain.files, status, f"{name}_start")))
                self.publisher.beat()
        kill_leftovers(list(filter(None, owners)), self.settings.grace, self.publisher.beat)
        for marker in (f"{name}_{kind}" for name in names for kind in kinds):
            if marker in self.view.markers:
                self.publisher.remove(f"{status}/{marker}")
                self.publisher.beat()
        sync_folder(status)

    def _slurm(self) -> Slurm:
        if not self.slurm:
            from vsls.engine.executors.slurm import Slurm

            self.slurm = Slurm(self)
        return self.slurm
