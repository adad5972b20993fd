"""A run as a bystander sees it. Changes nothing, and works for a user who may only read."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from vsls.host.processes import host_name, is_this_host
from vsls.model import Definitions, Job, JobReport, Spec
from vsls.plan.again import Request
from vsls.plan.plan import OUTCOME_MARKERS, Plan, State, marks_of
from vsls.plan.reasons import Reasons, public_state
from vsls.sharedfs.liveness import Liveness
from vsls.state import markers, runs, snapshots
from vsls.state.chain import Chain
from vsls.state.requests import Requests
from vsls.state.runs import RunState
from vsls.text import epoch_of, show_duration, some_of

if TYPE_CHECKING:
    from vsls.config.environment import Environment


def definitions_of(chain: Chain, state: RunState) -> Definitions:
    """If the snapshot can't be read, the jobs that the markers name."""
    if snapshot := snapshots.load(chain, state.run.id):
        return snapshot.definitions
    return Definitions([Job(name, name, Spec(), ()) for name in sorted(marks_of(state.markers)) if name != "master"])


def jobs_of_current_run(chain: Chain) -> Sequence[Job]:
    state = runs.current(chain)
    return definitions_of(chain, state).jobs if state else ()


class Observation:
    def __init__(self, chain: Chain, state: RunState, liveness: Liveness) -> None:
        self.chain, self._liveness = chain, liveness
        self.folder = chain.run(state.run.id)
        self.state, self.result = runs.live_state(chain, state, liveness)
        self.run = self.state.run
        self.master = (runs.master_lock(chain).holder(liveness) if self.result == "running" else None) or {}
        self._needs: dict[str, str] = {}

    @cached_property
    def plan(self) -> Plan:
        requests = Requests(self.chain, self.run.id)
        pending = requests.pending(requests.listing()) if self.result == "running" else {}
        vanished: set[str] = set()
        stopped: set[str] = set()  # by a shutdown: the next master runs them again
        if self.state.folder == self.chain.status and not self.state.result and self.master.get("host") != host_name():
            dead = set(self.state.running_jobs()) - set(runs.live_jobs(self.chain, self.state, self._liveness))
            for job in () if self.master else dead:
                made = runs.attempts_at_shutdown(self.chain, self.run.id, self.marker(f"{job}_start"))
                (vanished if made is None else stopped).add(job)
        if pending or vanished:
            # Markers are read after requests and after owners, or a job that just moved on would be misjudged.
            again = runs.current(self.chain)
            self.state = again if again and again.run.id == self.run.id else self.state
        names = {*self.state.markers, *(f"{job}_lost" for job in vanished)} - {f"{job}_start" for job in stopped}
        if self.state.result not in ("", "cancelled", "timeout"):
            names.discard("master_end")
        definitions = definitions_of(self.chain, self.state)
        return Plan(definitions, names, Request.merged(pending.values()).jobs)

    @cached_property
    def _reasons(self) -> Reasons:
        return Reasons(self.plan)

    def marker(self, name: str) -> dict[str, str]:
        return markers.read(self.chain.files, self.state.folder, name) if name in self.state.markers else {}

    def elapsed(self) -> float | None:
        return self.state.duration if self.result != "running" else _since(self.run.time)

    def report(self, at: int) -> JobReport:
        job, state = self.plan.jobs[at], self.plan.states[at]
        report = JobReport(job.name, public_state(state), self._reasons.of(at), job.table, job.item)
        if state == State.READY:
            return report._replace(reason=self._why_not_started(job))
        if state == State.QUEUED:
            return report._replace(reason="in Slurm's queue")
        if state == State.RUNNING:
            claim = self.marker(f"{job.name}_start")
            host, began = claim.get("host", ""), claim.get("time", "")
            reason = (f"on {host}" if host else "") + (f", Slurm job {claim['slurm']}" if "slurm" in claim else "")
            if job.spec.retry_delay:
                reason += self._retry_note(job)
            return report._replace(reason=reason, host=host, duration=_since(began))
        if state not in OUTCOME_MARKERS:
            return report
        if (name := f"{job.name}_{OUTCOME_MARKERS[state]}") not in self.state.markers:
            return report._replace(reason="its wrapper is gone; the outcome is unknown")
        return markers.report_of(report, self.marker(name))

    def _retry_note(self, job: Job) -> str:
        from vsls.state.logs import last_lines

        last = "".join(last_lines(self.folder.log(job.name), 1)).partition("vsls: ")[2]
        return f", between attempts ({last})" if "; trying again" in last else ""

    def _why_not_started(self, job: Job) -> str:
        spec = job.spec
        if self.result != "running":
            return "ready; `vsls resume` starts it"
        if (
            spec.host
            and spec.slurm is None
            and not (self.master.get("host") == host_name() and is_this_host(spec.host))
        ):
            return f"waiting for a host that matches {some_of(spec.host)} to take it (`vsls join` there)"
        if spec.wait_for or spec.lock or spec.parallel:
            with suppress(OSError, ValueError):
                if reason := self._unmet_need(job):
                    return reason
        if spec.slurm is not None:
            return "about to be handed to Slurm"
        stable = f"its files to stay unchanged for {show_duration(spec.wait_stable)}, then " if spec.wait_stable else ""
        return f"waiting for {stable}a slot"

    def _unmet_need(self, job: Job) -> str:
        from vsls.config.needs import awaited_files, needs_of

        if job.spec.wait_for and (missing := awaited_files(job, self._environment)[0]):
            return f"waiting for file {some_of(missing)}"
        for need in needs_of(job, self._environment, self.folder):
            if need.folder not in self._needs:
                holders = [need.lock(self.chain, self.folder, 0).holder(self._liveness)]
                while all(holders) and len(holders) < need.places:
                    holders.append(need.lock(self.chain, self.folder, len(holders)).holder(self._liveness))
                first = holders[0] or {}
                where = f" of {first.get('chain')}" if need.outside and first.get("chain") != self.chain.root else ""
                held_by = f" (held by {first.get('job')}{where} on {first.get('host')})" if need.places == 1 else ""
                self._needs[need.folder] = f"waiting for {need.label}{held_by}" if all(holders) else ""
            if self._needs[need.folder]:
                return self._needs[need.folder]
        return ""

    @cached_property
    def _environment(self) -> Environment:
        from vsls.config.environment import Environment

        return Environment(self.chain.root, self.run, snapshots.load_parameters(self.chain, self.run) or {})


def _since(iso_time: str) -> float | None:
    """Only for display: the time may be another host's."""
    began = epoch_of(iso_time)
    return None if began is None else max(time.time() - began, 0)
