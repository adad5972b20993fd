"""Where things are. Each path of a chain is spelled here and nowhere else."""

from __future__ import annotations

import os
from collections.abc import Mapping

from vsls.errors import VslsError
from vsls.sharedfs.access import Access
from vsls.sharedfs.files import Files
from vsls.sharedfs.liveness import Liveness


class Chain:
    def __init__(self, root: str) -> None:
        self.root = root
        self.access = Access.to(root)
        if self.access and self.access.is_for_root_alone:  # a checkout that its user may only read
            self.access = Access.to(f"{root}/.vsls") or self.access
        self.files = Files(root, self.access)
        self.jobs = f"{root}/jobs"
        self.status = f"{root}/status"
        self.runs = f"{root}/runs"
        self.latest = f"{root}/runs/latest"
        self.state = state = f"{root}/.vsls"
        self.drafts = f"{state}/drafts"
        self.master_lock = f"{state}/master"
        self.seen = f"{state}/seen"
        self.brought_back = f"{state}/brought-back"  # names the earlier run whose markers are in status/
        self.history = f"{state}/history"
        self.durations = f"{state}/durations"
        self.schedule = f"{state}/schedule"
        self.faults_log = f"{state}/faults.log"  # of helper processes, which have no terminal
        self.idle = f"{state}/idle"
        self.broken = f"{state}/broken"  # there while ticks can start no run
        self.outbox = f"{state}/outbox"
        self.unsent = f"{state}/unsent"  # there while a message needs help, for those who may not read the outbox
        self.outbox_locks = f"{state}/senders"
        self.serve_locks = f"{state}/serve"
        self.serve_log = f"{state}/serve.log"

    def make_folders(self) -> None:
        if self.access and os.geteuid() not in (0, self.access.owner):
            self._refuse_unless_shared(self.access)
        for folder in (self.status, self.runs, self.state, self.drafts):
            self.files.make_folder(folder)

    def _refuse_unless_shared(self, access: Access) -> None:
        if access.would_lock_owner_out() and os.access(self.root, os.W_OK):
            raise VslsError(
                f"{self.root}: its owner could not use what you would write here; "
                "share it through a group that you both are in (chgrp -R GROUP; chmod -R g+rwX)"
            )
        snapshot = (self.drafts, self.master_lock, self.history, self.schedule, self.outbox, self.latest)
        for folder in (self.status, self.runs, self.state, *snapshot):
            if os.path.isdir(folder) and not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
                raise VslsError(f"{folder}: you may not write here; its owner can share it with chmod -R g+rwX")

    def liveness(self, acts: bool = True) -> Liveness:
        return Liveness(self.files, self.seen, acts)

    def run(self, run_id: str) -> RunFolder:
        return RunFolder(self.root, run_id)


class RunFolder:
    def __init__(self, root: str, run_id: str) -> None:
        self.path = path = f"{root}/runs/{run_id}"
        self.definitions = f"{path}/.definitions"
        self.parameters = f"{path}/.definitions/parameters"
        self.lists = f"{path}/.lists"
        self.scratch = f"{path}/scratch"
        self.report = f"{path}/report.html"
        # Closing the run removes `live`, and with it every way to publish in the run's name.
        self.live = live = f"{path}/.live"
        self.drafts = f"{live}/drafts"
        self.requests = f"{live}/requests"
        self.locks = f"{live}/locks"
        self.submitted = f"{live}/submitted"
        self.places = f"{live}/places"
        self.reserve = f"{live}/reserve"

    def stopped(self, claim: Mapping[str, str]) -> str:
        """There if a shutdown has stopped the job with this claim."""
        return f"{self.live}/stopped.{claim.get('token', '').replace('/', '')}"

    def attempt(self, claim: Mapping[str, str]) -> str:
        """How far the Slurm job with this claim has got."""
        return f"{self.live}/attempt.{claim.get('token', '').replace('/', '')}"

    def log(self, job: str) -> str:
        return f"{self.path}/{job}.log"
