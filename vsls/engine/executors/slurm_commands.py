"""Calling sbatch, squeue and scancel. A job's name in Slurm holds the token of its `JOB_queued`."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

import vsls
from vsls.config.environment import inherited
from vsls.config.variables import expand
from vsls.errors import VslsError
from vsls.model import Job
from vsls.plan.marks import QUEUED, marker_name
from vsls.sharedfs import notes
from vsls.state.chain import Chain
from vsls.state.runs import RunState

STOPPED = {"CANCELLED", "TIMEOUT", "OUT_OF_MEMORY", "DEADLINE", "PREEMPTED"}
_OVER = {*STOPPED, "COMPLETED", "FAILED", "NODE_FAIL", "BOOT_FAIL"}
_PATIENCE = 120
_PREFIX = "vsls-"
Meanwhile = Callable[[], object]


class Row(NamedTuple):
    id: str
    token: str
    state: str
    reason: str

    @property
    def is_over(self) -> bool:
        return self.state in _OVER

    def explain(self) -> str:
        return f"Slurm job {self.id}: {self.state}" + ("" if self.reason in ("", "None") else f" ({self.reason})")


def token_of(chain: Chain, job: str) -> str:
    token = notes.read(chain.files, chain.status, marker_name(job, QUEUED)).get("token", "")
    return token if token.replace("-", "").isalnum() else ""


def submit(job: Job, token: str, root: str, log: str, variables: dict[str, str], meanwhile: Meanwhile) -> str:
    """Returns Slurm's ID for it."""
    wrapper = shlex.join([*_own_command(), "-C", root, "job", "--token", token, job.name])
    # sbatch takes the path for a pattern: % begins a field, unless there is a backslash, which it drops.
    log = log.replace("\\", "\\\\") if "\\" in log else log.replace("%", "%%")
    ours = [f"--job-name={_PREFIX}{token}", "--no-requeue", f"--output={log}", "--open-mode=append"]
    theirs = [word for option in job.spec.slurm or () for word in _words(option, variables)]
    command = ["sbatch", f"--comment={job.name}", *theirs, "--parsable", f"--chdir={root}", *ours]
    return _call(command, meanwhile, f"#!/bin/sh\nexec {wrapper}\n", root).strip()


def queue(meanwhile: Meanwhile) -> list[Row]:
    command = ["squeue", "--noheader", "--all", "--states=all", f"--user={os.getuid()}", "--format=%i|%j|%T|%r"]
    rows = (line.strip().split("|", 3) for line in _call(command, meanwhile).splitlines())
    return [
        Row(row[0], row[1][len(_PREFIX) :], *row[2:]) for row in rows if len(row) == 4 and row[1].startswith(_PREFIX)
    ]


def cancel(tokens: Collection[str], meanwhile: Meanwhile = lambda: None) -> None:
    """Those that have not started. If Slurm refuses, they find when they start that they are not wanted."""
    if wanted := set(tokens):
        with suppress(VslsError):
            if ids := [row.id for row in queue(meanwhile) if row.token in wanted and row.state == "PENDING"]:
                _call(["scancel", "--quiet", "--state=PENDING", *ids], meanwhile)


def _call(command: Sequence[str], meanwhile: Meanwhile, script: str = "", cwd: str = "/") -> str:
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
            meanwhile()
    if process.returncode:
        raise VslsError("; ".join(errors.decode(errors="replace").splitlines()) or f"{command[0]} did not answer")
    return output.decode(errors="replace")


def _own_command() -> list[str]:
    home = os.path.dirname(os.path.dirname(os.path.abspath(vsls.__file__)))
    return [sys.executable, home] if os.path.isfile(home) else [sys.executable, "-m", "vsls"]


def _words(option: str, variables: dict[str, str]) -> list[str]:
    """An option written as "-p short" is two words; a variable's value never is."""
    flag, space, value = option.partition(" ")
    parts = [flag, value.strip()] if space and flag.startswith("-") and "=" not in flag else [option]
    return [expand(part, variables) for part in parts]


def cancel_queued(chain: Chain, state: RunState, spared: Collection[str], meanwhile: Meanwhile = lambda: None) -> None:
    """For those who stop a run without being its master."""
    cancel([token_of(chain, job) for job in state.queued_jobs() if job not in spared], meanwhile)
