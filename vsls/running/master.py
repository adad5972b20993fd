"""The master: the dispatcher that holds the master lock, and so alone may judge, clear and end."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from vsls.disk import markers, runs
from vsls.disk.environment import Environment
from vsls.disk.files import sync_folder
from vsls.disk.processes import host_name
from vsls.disk.snapshot import Snapshot
from vsls.errors import explain
from vsls.model import Job
from vsls.pure.again import CLEARED, with_undone
from vsls.pure.plan import FAILURES, KILL, State
from vsls.pure.reasons import Reasons
from vsls.pure.text import show_duration
from vsls.running import lifecycle
from vsls.running.dispatcher import Dispatcher
from vsls.running.listener import Listener
from vsls.running.mastery import Mastery

if TYPE_CHECKING:
    from vsls.running.slurm import Slurm

MOST_LOSSES = 3  # of a `rerun_lost` job, in case it is the job that brings its wrapper down


class Master(Dispatcher):
    def __init__(
        self, mastery: Mastery, kept: Snapshot, environment: Environment, listener: Listener, slots: int = 0
    ) -> None:
        super().__init__(mastery.chain, kept, environment, mastery.drafts, listener, slots)
        self.mastery, self.alerts = mastery, mastery.alerts
        self.slurm: Slurm | None = None
        self._losses: Counter[str] = Counter()
        self._told_late = False
        # A successor on another host can't compare clocks, so there the run's time starts anew.
        spent = max(time.time() - kept.time, 0) if kept.host == host_name() else 0
        self._began = time.monotonic() - spent

    def lead(self) -> str:
        """Run until nothing more can, end the run and return its result."""
        self.loop()
        return self.finish()

    def finish(self) -> str:
        for error in runs.prune(self.chain, self.run.id, self.settings, self.drafts.beat):
            self.listener.notice(f"cannot prune an old run: {explain(error)}")
        if self.plan.cancelled:
            cancel = markers.read(self.chain.files, self.chain.status, "master_cancel")
            result = "timeout" if cancel.get("reason") == "timeout" else "cancelled"
        elif any(state in self.plan.states for state in FAILURES):
            result = "failed"
        else:
            result = "cancelled" if self.plan.definitions.only_asked and State.STOPPED in self.plan.states else "ok"
        lifecycle.end(self.mastery, self.run, self.view.markers, result)
        return result

    def is_finished(self) -> bool:
        if self.plan.unsettled or self.pool.busy or self.view.pending:
            return False
        self.look()
        return not (self.plan.unsettled or self.view.pending)

    def interrupt(self, again: bool) -> None:
        if "master_kill" in self.view.markers:
            self.listener.notice('jobs with when = "always" still run; `vsls kill JOB` stops one')
            return
        for marker in ("master_cancel", "master_kill") if again else ("master_cancel",):
            markers.publish(self.drafts, self.chain.status, marker, reason="signal")
        self.view.outdate()
        self.listener.notice("killing all jobs" if again else "cancelled: running jobs finish; Ctrl-C again kills them")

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
        self._mind_the_clock()
        if self.plan.cancelled and "master_cancel" not in self.view.markers:
            markers.publish(self.drafts, self.chain.status, "master_cancel", reason="master_end or master_kill")
        if self.slurm:
            self.slurm.tend()
        elsewhere = [job for name, job in self.running.items() if name not in self.pool.busy]
        if dead := list(self.claims.dead(elsewhere, self.plan, self.drafts, everywhere=True)):
            self.settle_dead({job.name: ("lost", "") for job in dead})
        if self.view.pending:
            self._apply_requests()
        self.alerts.tend()

    def settle_dead(self, verdicts: dict[str, tuple[str, str]]) -> None:
        """Give an outcome to jobs whose owners are fenced, unless they published one just before."""
        self.look()
        for name, (kind, reason) in verdicts.items():
            killed = self.claims.killed.get(name)
            claim, at = self.claims.forget(name), self.plan.position.get(name)
            if at is None or self.plan.states[at] != State.RUNNING or claim != self.claims.read(name):
                continue
            owner = markers.owner_in(claim or {})
            if not reason and owner and owner.is_here and self.plan.marks[name] & KILL:
                killed = "killed"
            self._losses[name] += 1
            again = self.plan.jobs[at].spec.rerun_lost and self._losses[name] <= MOST_LOSSES and not self.plan.stopping
            if killed:
                self.publish(name, "fail", killed)
            elif kind == "lost" and again:
                self.listener.notice(f"{name} was lost and runs again")
                for marker in (f"{name}_queued", f"{name}_start"):
                    self.drafts.remove(f"{self.chain.status}/{marker}")
                self.view.outdate()
            else:
                self.publish(name, kind, reason or lifecycle.why_lost(owner))

    def _mind_the_clock(self) -> None:
        settings, spent = self.settings, time.monotonic() - self._began
        if settings.timeout and spent > settings.timeout and not self.plan.cancelled:
            markers.publish(self.drafts, self.chain.status, "master_cancel", reason="timeout")
            self.listener.notice(f"the run timed out after {show_duration(settings.timeout)}; running jobs finish")
            self.alerts.soon()
            self.look()
        if settings.late and spent > settings.late and not self._told_late:
            self._told_late = True
            text = f"run {self.run.id} is late: still going after {show_duration(settings.late)}"
            self.listener.notice(text)
            self.alerts.tell(self.drafts, "late", f"late {self.run.id}", text, sorted(self.running))

    def repeat_cleanups(self, jobs: Sequence[str]) -> None:
        self.view.requests.ask_again(self.drafts, jobs)
        self.look()

    def _apply_requests(self) -> None:
        """Clear the markers of the jobs to run again. A successor can repeat all of it, so the requests go last."""
        if all(map(self._must_wait, self.view.pending.values())):
            return
        self.look()
        plan, requests = self.plan, self.view.requests
        due = {request: jobs for request, jobs in self.view.pending.items() if not self._must_wait(jobs)}
        chosen = {plan.position[name] for jobs in due.values() for name in jobs if name in plan.position}
        if (whole := with_undone(plan, chosen)) != chosen:
            requests.ask_again(self.drafts, [plan.jobs[at].name for at in whole])
        else:
            self.alerts.collect(self.drafts)
            for marker in (f"{plan.jobs[at].name}_{kind}" for kind in CLEARED for at in sorted(chosen)):
                if marker in self.view.markers:
                    self.drafts.remove(f"{self.chain.status}/{marker}")
                    self.drafts.beat()
            sync_folder(self.chain.status)
        requests.remove(self.drafts, due)
        self.look()

    def _must_wait(self, jobs: Sequence[str]) -> bool:
        plan = self.plan
        states = (plan.states[plan.position[name]] for name in jobs if name in plan.position)
        is_out = not {State.RUNNING, State.TO_RECALL}.isdisjoint(states)
        return is_out or not self.pool.busy.keys().isdisjoint(jobs)

    def _slurm(self) -> Slurm:
        if not self.slurm:
            from vsls.running.slurm import Slurm

            self.slurm = Slurm(self)
        return self.slurm
