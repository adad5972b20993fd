"""A run as a bystander sees it. Changes nothing, and works for a user who may only read."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from vsls.config.awaited import awaited_files
from vsls.config.environment import Environment
from vsls.config.needs import Need, Needs, has_needs
from vsls.errors import Busy
from vsls.host.identity import host_name, is_this_host
from vsls.host.lookouts import lazy
from vsls.model import Entry, Job, JobReport
from vsls.plan.marks import FAIL, LOST, MASTER_CANCEL, MASTER_END, QUEUED, START, marker_name
from vsls.plan.plan import Plan
from vsls.plan.reasons import NOT_YET_KNOWN, Reasons, public_state
from vsls.plan.request import Request
from vsls.plan.rule import OUTCOME_MARKERS, State
from vsls.sharedfs import notes
from vsls.sharedfs.liveness import Liveness
from vsls.state import markers, runs, snapshots
from vsls.state.chain import Chain
from vsls.state.history import History
from vsls.state.logs import last_lines
from vsls.state.report import RunReport
from vsls.state.requests import Requests
from vsls.state.runs import RunState
from vsls.state.slurm_queue import attempt_of, load_places
from vsls.text import epoch_of, show_duration, some_of


class RunReader:
    def __init__(self, chain: Chain, state: RunState, liveness: Liveness) -> None:
        self.chain, self._liveness = chain, liveness
        self.folder = chain.run(state.run.id)
        self.state, self.result = runs.live_state(chain, state, liveness)
        self.run = self.state.run
        self.master = (runs.master_lock(chain).holder(liveness) if self.result == "running" else None) or {}
        self._taken: dict[str, str] = {}
        self._asked: set[str] = set()
        self._failed_attempts: dict[str, str] = {}  # on Slurm, with no master to make the next

    @lazy
    def plan(self) -> Plan:
        requests = Requests(self.chain, self.run.id)
        pending = requests.pending(requests.listing()) if self.result == "running" else {}
        vanished: set[str] = set()
        stopped: set[str] = set()  # by a shutdown, or between attempts on Slurm: the next master goes on
        if self.state.folder == self.chain.status and not self.state.result and self.master.get("host") != host_name():
            dead = set(self.state.running_jobs()) - set(runs.live_jobs(self.chain, self.state, self._liveness))
            for job in () if self.master else dead:
                claim = self.marker(marker_name(job, START))
                is_left = runs.attempts_at_shutdown(self.chain, self.run.id, claim) is not None
                if failure := attempt_of(self.chain, self.run.id, claim).get("reason"):
                    self._failed_attempts[job] = failure
                (stopped if is_left or failure else vanished).add(job)
        if pending or vanished:
            # Markers are read after requests and after owners, or a job that just moved on would be misjudged.
            again = runs.current(self.chain)
            self.state = again if again and again.run.id == self.run.id else self.state
        names = {*self.state.markers, *(marker_name(job, LOST) for job in vanished)}
        names -= {marker_name(job, kind) for job in stopped for kind in (START, QUEUED)}
        if self.state.result not in ("", "cancelled", "timeout"):
            names.discard(MASTER_END)
        definitions = runs.definitions_of(self.chain, self.state)
        return Plan(definitions, names, Request.merged(pending.values()).waiting)

    @lazy
    def _reasons(self) -> Reasons:
        return Reasons(self.plan)

    @lazy
    def _places(self) -> Mapping[str, Sequence[str]]:
        with suppress(OSError):
            return load_places(self.chain, self.run.id)
        return {}

    def marker(self, name: str) -> dict[str, str]:
        return notes.read(self.chain.files, self.state.folder, name) if name in self.state.markers else {}

    def report(self) -> RunReport:
        plan = self.plan  # which may read the state anew
        elapsed = self.state.duration if self.result != "running" else _since(self.run.time)
        host, is_current = self.master.get("host", self.run.host), self.state.folder == self.chain.status
        return RunReport(self.run, self.result, host, elapsed, plan, is_current)

    def jobs(self, positions: Iterable[int] | None = None) -> dict[int, JobReport]:
        """By default all. Each may cost a read."""
        everything = (at for at in self.plan.graph.order() if self.plan.jobs[at].table)
        return {at: self.job(at) for at in (everything if positions is None else positions)}

    def job(self, at: int) -> JobReport:
        report = self._report_of(at)
        if self.plan.jobs[at].spec.unlisted and report.state in (State.WAITING, State.HELD):
            return report._replace(reason=f"{NOT_YET_KNOWN}; {report.reason}")
        return report

    def _report_of(self, at: int) -> JobReport:
        job, state = self.plan.jobs[at], self.plan.states[at]
        report = JobReport(job.name, public_state(state), self._reasons.of(at), job.table, job.item)
        if failure := self._failed_attempts.get(job.name):
            return report._replace(reason=f"an attempt failed ({failure}); the next needs a master")
        if state == State.READY:
            return report._replace(reason=self._why_not_started(job))
        if state == State.QUEUED:
            slurm_id, reason = self._places.get(job.name, ("", ""))
            age = ", as its master last saw" * (self.result != "running")
            return report._replace(reason=(reason or "in Slurm's queue") + age, slurm=slurm_id)
        if state == State.RUNNING:
            claim = self.marker(marker_name(job.name, START))
            host, began = claim.get("host", ""), claim.get("time", "")
            reason = (f"on {host}" if host else "") + (f", Slurm job {claim['slurm']}" if "slurm" in claim else "")
            if job.spec.retry_delay:
                reason += self._retry_note(job)
            cpu, memory = markers.usage_so_far(self.chain, self.folder, claim) or (None, None)
            report = report._replace(reason=reason, host=host, duration=_since(began), slurm=claim.get("slurm", ""))
            return report._replace(cpu=cpu, memory=memory)
        if state not in OUTCOME_MARKERS:
            return report
        if (name := marker_name(job.name, OUTCOME_MARKERS[state])) not in self.state.markers:
            return report._replace(reason="its wrapper is gone; the outcome is unknown")
        claim = self.marker(marker_name(job.name, START)) if self.plan.marks[job.name] & QUEUED else {}
        return markers.report_of(report, self.marker(name))._replace(slurm=claim.get("slurm", ""))

    def began(self, at: int, report: JobReport) -> float | None:
        """For a job that has done nothing but wait for a file, the end of that wait so far."""
        job, state = self.plan.jobs[at], self.plan.states[at]
        if report.duration is not None:
            return epoch_of(self.marker(marker_name(job.name, START)).get("time", ""))
        if not job.spec.wait_for or self.plan.marks.get(job.name, 0) & START:
            return None
        if state == State.READY and self.result == "running":
            return time.time()
        if state == State.STOPPED and not self.plan.upstream(at):
            return epoch_of(self.marker(MASTER_CANCEL).get("time", ""))
        return epoch_of(self.marker(marker_name(job.name, FAIL)).get("time", ""))

    def last_night(self) -> Entry | None:
        """The newest whole run, if this one hides it by being partial or for an earlier window."""
        run = self.run
        is_for_now = run.cause == "schedule" or (not run.on_schedule and run.window_end[:16] == run.time[:16])
        with suppress(OSError):
            is_hiding = not (run.whole and is_for_now) or os.path.exists(self.chain.brought_back)
            if self.state.folder == self.chain.status and is_hiding:
                return History(self.chain, self.state, self.result).last_night()
        return None

    def _retry_note(self, job: Job) -> str:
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
        if spec.wait_for or has_needs(job):
            with suppress(OSError, ValueError):
                if reason := self._unmet_need(job):
                    return reason
        if spec.slurm is not None:
            most = self.plan.definitions.settings.slurm_queue
            is_full = len(self.plan.queued) + len(self.plan.running) >= most
            return f"waiting for room in Slurm (slurm_queue = {most})" if is_full else "about to be handed to Slurm"
        stable = f"its files to stay unchanged for {show_duration(spec.wait_stable)}, then " if spec.wait_stable else ""
        slots = "a slot" if spec.weight == 1 else f"slots (weight = {spec.weight})"
        return f"waiting for {stable}{'its list to be made' if spec.unlisted else slots}"

    def _unmet_need(self, job: Job) -> str:
        if job.spec.wait_for and (missing := awaited_files(job, self._environment, self._asked)[0]):
            return f"waiting for file {some_of(missing)}"
        for need in self.needs.of(job):
            if need.folder not in self._taken:
                self._taken[need.folder] = self._why_taken(need)
            if self._taken[need.folder]:
                return self._taken[need.folder]
        return ""

    def _why_taken(self, need: Need) -> str:
        """Empty if it is free."""
        holder = None
        for place in range(need.places):
            if not (holder := need.lock(self.chain, self.folder, place).holder(self._liveness)):
                break
        if need.has_outsider(self.chain):
            return f"waiting for {need.label} (held outside this run)"
        if not holder or need.places > 1:
            return f"waiting for {need.label}" if holder else ""
        where = f" of {holder.get('chain')}" if need.outside and holder.get("chain") != self.chain.root else ""
        return f"waiting for {need.label} (held by {holder.get('job')}{where} on {holder.get('host')})"

    @lazy
    def needs(self) -> Needs:
        return Needs(self._environment, self.plan.definitions.settings.capacity, self.folder)

    @lazy
    def _environment(self) -> Environment:
        return Environment(self.chain.root, self.run, snapshots.load_parameters(self.chain, self.run) or {})


def read_run(chain: Chain, run_id: str | None, liveness: Liveness) -> RunReader:
    """By default the current or last one."""
    state = runs.find(chain, run_id)
    if not state:
        raise Busy("no run yet; `vsls start` begins one")
    return RunReader(chain, state, liveness)


def _since(iso_time: str) -> float | None:
    """Only for display: the time may be another host's."""
    began = epoch_of(iso_time)
    return None if began is None else max(time.time() - began, 0)
