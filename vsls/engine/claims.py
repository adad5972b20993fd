"""Watching the running jobs that are not in our own wrappers."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator

from vsls.host.processes import Owner, host_name
from vsls.model import Job
from vsls.plan.plan import Plan
from vsls.sharedfs.liveness import Liveness, fence_owner
from vsls.sharedfs.publisher import Publisher, beat_for
from vsls.state import markers
from vsls.state.chain import Chain, RunFolder
from vsls.text import epoch_of, show_duration

Claim = dict[str, str]


class Claims:
    def __init__(self, chain: Chain, folder: RunFolder, liveness: Liveness) -> None:
        self._chain, self._folder, self._liveness = chain, folder, liveness
        self._claims: dict[str, Claim] = {}
        self._next_check: dict[str, float] = {}
        self.killed: dict[str, str] = {}  # why we killed a step that had outlived its wrapper

    def read(self, name: str) -> Claim:
        """Remembered while the job runs."""
        if name not in self._claims:
            self._claims[name] = markers.read(self._chain.files, self._chain.status, f"{name}_start")
        return self._claims[name]

    def forget(self, name: str) -> Claim | None:
        self._next_check.pop(name, None)
        self.killed.pop(name, None)
        claim = self._claims.pop(name, None)
        if claim and (owner := markers.owner_in(claim)):
            self._liveness.forget(owner)
        return claim

    def is_here(self, name: str) -> bool:
        """Whether the job takes one of this host's slots."""
        claim = self.read(name)
        return claim.get("host") == host_name() and "slurm" not in claim

    def dead(self, jobs: Iterable[Job], plan: Plan, publisher: Publisher, everywhere: bool) -> Iterator[Job]:
        """Those whose owner is dead, and now fenced. Slurm's jobs are Slurm's to judge."""
        files = self._chain.files
        for job in jobs:
            publisher.beat()
            # Most jobs of other hosts are over before it would pay to read their claim.
            if time.monotonic() < self._next_check.setdefault(job.name, time.monotonic() + 0.3 * files.shared):
                continue
            claim = self.read(job.name)
            owner = markers.owner_in(claim)
            if "slurm" in claim or not (everywhere or (owner and owner.is_here)):
                continue
            if self._liveness.is_dead(owner, files, self._folder.drafts):
                fence_owner(owner, files, self._folder.drafts)
                yield job
            elif owner and owner.is_here and not owner.process_lives():
                self._mind_orphan(job, claim, owner, plan, publisher)

    def _mind_orphan(self, job: Job, claim: Claim, owner: Owner, plan: Plan, publisher: Publisher) -> None:
        """Stand in for the dead wrapper of a step that still runs."""
        beat_for(self._chain.files, f"{self._folder.drafts}/{owner.name}")
        self._next_check[job.name] = time.monotonic() + min(owner.lost_after / 5, 0.5)
        spec = job.spec
        allowed = (spec.timeout + max(spec.retry_delay, default=0)) * (spec.retries + 1)
        if plan.is_killed(job):
            self.killed[job.name] = "killed"
        elif spec.timeout and time.time() - (epoch_of(claim.get("time", "")) or time.time()) > allowed:
            self.killed[job.name] = f"timed out after {show_duration(spec.timeout)}"
        if job.name in self.killed:
            owner.kill_step(plan.definitions.settings.grace, publisher.beat)
