"""Jobs on Slurm.

The master publishes `JOB_queued` and submits `vsls job`, named by that marker's token. It claims on the
compute node like any wrapper, and only while the token stands, so submitting twice is harmless. One
`squeue` for all jobs finds those that Slurm killed or dropped. A `squeue` that fails says nothing.
"""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import vsls
from vsls.config.environment import inherited
from vsls.config.variables import expand
from vsls.errors import VslsError
from vsls.model import Job
from vsls.plan.plan import OUTCOME, QUEUED, START, State, marks_of
from vsls.sharedfs.liveness import fence_owner
from vsls.sharedfs.publisher import Publisher
from vsls.state import markers, snapshots
from vsls.state.chain import Chain
from vsls.state.runs import RunState

if TYPE_CHECKING:
    from vsls.engine.master import Master

_STOPPED = {"CANCELLED", "TIMEOUT", "OUT_OF_MEMORY", "DEADLINE", "PREEMPTED"}
_OVER = {*_STOPPED, "COMPLETED", "FAILED", "NODE_FAIL", "BOOT_FAIL"}
_PATIENCE = 120
_SLOWEST_POLL = 10


class Row(NamedTuple):
    id: str
    name: str
    state: str
    reason: str

    def explain(self) -> str:
        return f"Slurm job {self.id}: {self.state}" + ("" if self.reason in ("", "None") else f" ({self.reason})")


def _call(command: Sequence[str], publisher: Publisher | None, script: str = "", cwd: str = "/") -> str:
    # These variables would filter what the two commands see.
    variables = {name: value for name, value in inherited().items() if not name.startswith(("SQUEUE_", "SCANCEL_"))}
    pipe, deadline, unsent = subprocess.PIPE, time.monotonic() + _PATIENCE, os.fsencode(script) or None
    try:
        process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, env=variables, cwd=cwd, start_new_session=True
        )
    except OSError as error:
        raise VslsError(f"{command[0]}: {error.strerror}") from None
    while True:
        try:
            output, errors = process.communicate(unsent, timeout=0.2)
            break
        except subprocess.TimeoutExpired:
            unsent = None
            if time.monotonic() > deadline:
                process.kill()
            if publisher:
                publisher.beat()
    if process.returncode:
        raise VslsError("; ".join(errors.decode(errors="replace").splitlines()) or f"{command[0]} did not answer")
    return output.decode(errors="replace")


def _queue(publisher: Publisher | None) -> list[Row]:
    command = ["squeue", "--noheader", "--all", "--states=all", f"--user={os.getuid()}", "--format=%i|%j|%T|%r"]
    rows = (line.strip().split("|", 3) for line in _call(command, publisher).splitlines())
    return [Row(*row) for row in rows if len(row) == 4 and row[1].startswith("vsls-")]


def _slurm_name(token: str) -> str:
    return f"vsls-{token}"


def _cancel(tokens: Sequence[str], publisher: Publisher | None) -> None:
    names = set(map(_slurm_name, tokens))
    if ids := [row.id for row in _queue(publisher) if row.name in names and row.state == "PENDING"]:
        _call(["scancel", "--quiet", "--state=PENDING", *ids], publisher)


def cancel_pending(chain: Chain, state: RunState, publisher: Publisher | None, spare_always: bool = False) -> None:
    snapshot = snapshots.load(chain, state.run.id) if spare_always else None
    spared = {job.name for job in snapshot.definitions.jobs if job.spec.when == "always"} if snapshot else set()
    jobs = [job for job, marks in marks_of(state.markers).items() if marks & (QUEUED | START | OUTCOME) == QUEUED]
    if tokens := [_token(chain, job) for job in jobs if job not in spared]:
        _cancel(tokens, publisher)


def _token(chain: Chain, job: str) -> str:
    token = markers.read(chain.files, chain.status, f"{job}_queued").get("token", "")
    return token if token.replace("-", "").isalnum() else ""


def _own_command() -> list[str]:
    home = os.path.dirname(os.path.dirname(os.path.abspath(vsls.__file__)))
    return [sys.executable, home] if os.path.isfile(home) else [sys.executable, "-m", "vsls"]


class Slurm:
    def __init__(self, master: Master) -> None:
        self.master, self.chain = master, master.chain
        self._to_submit: deque[Job] = deque()
        self._to_recall: dict[str, None] = {}
        self._handed: dict[str, Job] = {}  # queued or running
        self._tokens: dict[str, str] = {}
        self._pause, self._next_poll = 1.0, 0.0

    def enqueue(self, job: Job) -> None:
        self._to_submit.append(job)
        self.master.view.next_look = 0

    def changed(self, job: Job, state: str) -> None:
        if state in (State.QUEUED, State.RUNNING):
            self._handed[job.name] = job
        else:
            self._handed.pop(job.name, None)
            token = self._tokens.pop(job.name, "")
            if state == State.TO_RECALL:
                self._to_recall[job.name] = None
            elif token and not self.master.plan.marks.get(job.name, 0) & START:
                with suppress(VslsError):  # settled by hand while it was in the queue
                    _cancel([token], self.master.publisher)

    def tend(self) -> None:
        if self._to_recall:
            self._recall()
        # A little at a time, so that a cancel is seen in the midst of thousands.
        deadline = time.monotonic() + 0.3
        while self._to_submit and not self.master.outdated.jobs and time.monotonic() < deadline:
            job = self._to_submit.popleft()
            if job.name in self.master.plan.position and self.master.admit(job) is not None:
                markers.publish(self.master.publisher, self.chain.status, f"{job.name}_queued")
                self.master.view.note(f"{job.name}_queued")
                self._submit(job)
        if self._to_submit and not self.master.outdated.jobs:
            self.master.view.next_look = 0
        if self._handed and time.monotonic() >= self._next_poll:
            self._poll()
            self._pause = min(self._pause * 1.3, _SLOWEST_POLL)
            self._next_poll = time.monotonic() + self._pause

    def _submit(self, job: Job) -> None:
        master, chain = self.master, self.chain
        token = self._tokens[job.name] = _token(chain, job.name)
        wrapper = shlex.join([*_own_command(), "-C", chain.root, "job", "--token", token, job.name])
        # sbatch takes the path for a pattern: % begins a field, unless there is a backslash, which it drops.
        log = master.folder.log(job.name)
        log = log.replace("\\", "\\\\") if "\\" in log else log.replace("%", "%%")
        ours = [f"--job-name={_slurm_name(token)}", "--no-requeue", f"--output={log}", "--open-mode=append"]
        try:
            variables = master.environment.of(job)
            theirs = [word for option in job.spec.slurm or () for word in _words(option, variables)]
            command = ["sbatch", f"--comment={job.name}", *theirs, "--parsable", f"--chdir={chain.root}", *ours]
            answer = _call(command, master.publisher, f"#!/bin/sh\nexec {wrapper}\n", chain.root)
        except (VslsError, ValueError) as error:
            master.publish(job.name, "fail", str(error))
            master.view.requests.announce()  # in case it was accepted after all
            master.view.outdate()
            return
        markers.publish(master.publisher, master.folder.submitted, token, slurm=answer.strip())
        self._pause = 1
        self._next_poll = min(self._next_poll, time.monotonic() + 1)

    def _recall(self) -> None:
        """Take jobs out of the queue that may not start now. They are submitted anew when they may."""
        master, plan = self.master, self.master.plan
        jobs = [
            job
            for job in self._to_recall
            if job in plan.position and plan.states[plan.position[job]] == State.TO_RECALL
        ]
        tokens = [_token(self.chain, job) for job in jobs]
        for job in jobs:
            master.publisher.remove(f"{self.chain.status}/{job}_queued")
        self._to_recall.clear()
        master.view.requests.announce()
        with suppress(VslsError):  # without their token they end as soon as they start
            _cancel(tokens, master.publisher)
        master.look()

    def _poll(self) -> None:
        master = self.master
        try:
            rows = _queue(master.publisher)
        except VslsError as error:
            master.warn(str(error))
            return
        by_id = {row.id: row for row in rows}
        by_name = {row.name: row for row in sorted(rows, key=lambda row: row.state not in _OVER)}
        gone: dict[str, Row | None] = {}
        for name in self._handed:
            if not self._tokens.get(name):
                self._tokens[name] = _token(self.chain, name)
            row = by_name.get(_slurm_name(self._tokens[name]))
            if not row or row.state in _OVER:
                gone[name] = row
        if not gone:
            return
        master.look()  # what Slurm has finished has published all it ever will
        verdicts = {}
        for name, row in gone.items():
            state = master.plan.states[master.plan.position[name]] if name in master.plan.position else ""
            if state == State.QUEUED:
                self._settle_unstarted(self._handed[name], row)
            elif state == State.RUNNING and (slurm_id := (claim := master.claims.read(name)).get("slurm")):
                row = by_id.get(slurm_id)
                if not row or row.state in _OVER:
                    fence_owner(markers.owner_in(claim), self.chain.files, master.folder.drafts)
                    reason = row.explain() if row else f"Slurm no longer knows job {slurm_id}"
                    verdicts[name] = "fail" if row and row.state in _STOPPED else "lost", reason
        if verdicts:
            master.settle_dead(verdicts)

    def _settle_unstarted(self, job: Job, row: Row | None) -> None:
        master, token = self.master, self._tokens[job.name]
        if row or (token and self.chain.files.exists(f"{master.folder.submitted}/{token}")):
            master.publish(job.name, "fail", (row.explain() if row else "Slurm dropped it") + " before it started")
        else:  # a master died between the marker and sbatch
            self._to_recall.pop(job.name, None)
            master.publisher.remove(f"{self.chain.status}/{job.name}_queued")
            master.view.requests.announce()
            master.view.outdate()


def _words(option: str, variables: dict[str, str]) -> list[str]:
    """An option written as "-p short" is two words; a variable's value never is."""
    flag, space, value = option.partition(" ")
    parts = [flag, value.strip()] if space and flag.startswith("-") and "=" not in flag else [option]
    return [expand(part, variables) for part in parts]
