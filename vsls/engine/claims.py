"""Watching the running jobs that are not in our own wrappers, for those whose wrapper has died."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from vsls.engine.live_run import LiveRun
from vsls.engine.spawner import KILLED
from vsls.host.identity import Owner
from vsls.host.processes import kill_job
from vsls.model import Job
from vsls.plan.kills import is_surely_killed
from vsls.plan.rule import State
from vsls.sharedfs import notes
from vsls.sharedfs.fencing import fence_owner
from vsls.sharedfs.heartbeat import beat_for
from vsls.state import markers
from vsls.text import epoch_of, show_duration


class Death(NamedTuple):
    """A job whose wrapper is fenced, and can publish no outcome any more."""

    job: str
    claim: notes.Note
    state: str = State.LOST
    reason: str = ""  # if more is known than that the wrapper is gone
    spent: int = 0  # its attempts so far, if it is to get another
    details: Mapping[str, object] = {}  # for its outcome's marker


class Claims:
    def __init__(self, live: LiveRun) -> None:
        self._live = live
        self._claims: dict[str, notes.Note] = {}
        self._next_check: dict[str, float] = {}
        self._killed: dict[str, str] = {}  # why we killed a step that had outlived its wrapper

    def deaths(self, everywhere: bool) -> list[Death]:
        """On this host, or on all. Slurm's jobs are Slurm's to judge."""
        live, files, drafts = self._live, self._live.chain.files, self._live.folder.drafts
        elsewhere = {name: job for name, job in live.plan.running.items() if name not in live.handed_out}
        self.forget(self._next_check.keys() - elsewhere.keys())
        deaths = []
        for name, job in elsewhere.items():
            live.publisher.beat()
            # Most jobs of other hosts are over before it would pay to read their claim.
            if time.monotonic() < self._next_check.setdefault(name, time.monotonic() + 0.3 * files.shared):
                continue
            if name not in self._claims:
                self._claims[name] = markers.claim_of(live.chain, name)
            owner = notes.owner_in(claim := self._claims[name])
            if "slurm" in claim or not (everywhere or (owner and owner.is_here)):
                continue
            if live.liveness.is_dead(owner, files, drafts):
                fence_owner(owner, files, drafts)
                killed = self._killed.get(name, "")
                deaths.append(Death(name, claim, State.FAILED if killed else State.LOST, killed))
            elif owner and owner.is_here and not owner.process_lives():
                self._mind_orphan(job, claim, owner)
        return deaths

    def forget(self, names: Iterable[str]) -> None:
        """These jobs may be claimed anew."""
        for name in names:
            self._next_check.pop(name, None)
            self._killed.pop(name, None)
            if owner := notes.owner_in(self._claims.pop(name, None)):
                self._live.liveness.forget(owner)

    def _mind_orphan(self, job: Job, claim: notes.Note, owner: Owner) -> None:
        """Stand in for the dead wrapper of a step that still runs."""
        live, spec = self._live, job.spec
        beat_for(live.chain.files, f"{live.folder.drafts}/{owner.name}")
        self._next_check[job.name] = time.monotonic() + min(owner.lost_after / 5, 0.5)
        allowed = (spec.timeout + max(spec.retry_delay, default=0)) * (spec.retries + 1)
        if is_surely_killed(job, live.tracker.markers):
            self._killed[job.name] = KILLED
        elif spec.timeout and time.time() - (epoch_of(claim.get("time", "")) or time.time()) > allowed:
            self._killed[job.name] = f"timed out after {show_duration(spec.timeout)}"
        if job.name in self._killed:
            kill_job(owner, live.settings.grace, live.publisher.beat)
