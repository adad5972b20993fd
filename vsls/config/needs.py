"""The locks that a job needs: those of `lock`, `flock` and `parallel`."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import NamedTuple

from vsls.config.environment import Environment
from vsls.config.variables import expand
from vsls.host import flocks
from vsls.model import Job
from vsls.sharedfs.access import Access
from vsls.sharedfs.files import Files
from vsls.sharedfs.liveness import Liveness
from vsls.sharedfs.locks import Lock
from vsls.state.chain import Chain, RunFolder
from vsls.text import hash_of


class Need(NamedTuple):
    """One of `places` locks. `label` is what the user wrote."""

    folder: str
    places: int
    label: str
    outside: bool = False  # a lock that other chains share has the drafts of its holders inside it
    flock: str = ""  # a file that its holder has to lock as well

    def lock(self, chain: Chain, run: RunFolder, place: int = 0) -> Lock:
        if self.outside:
            parent = os.path.dirname(self.folder)
            access = Access.to(parent)
            files = Files(parent, access if access and not access.is_for_root_alone else chain.access)
            return Lock(files, self.folder, f"{self.folder}/drafts")
        return Lock(chain.files, f"{self.folder}.{place}", run.drafts)

    def is_free(self, chain: Chain, run: RunFolder, liveness: Liveness) -> bool:
        """For one who is about to take it. True if in doubt, since a wrapper will say what is wrong."""
        with suppress(OSError):
            if all(self.lock(chain, run, place).clear(liveness) is None for place in range(self.places)):
                return False
            if self.flock:
                self.note_outsider(chain, is_held := not flocks.is_free(self.flock))
                return not is_held
        return True

    def note_outsider(self, chain: Chain, is_held: bool) -> None:
        """For `status`, which may not try the flock: a script's `flock -n` would fail in that instant."""
        with suppress(OSError):
            if is_held:
                chain.files.create(self._outsider_note, b"")
            else:
                os.unlink(self._outsider_note)

    def has_outsider(self, chain: Chain) -> bool:
        return bool(self.flock) and chain.files.exists(self._outsider_note)

    @property
    def _outsider_note(self) -> str:
        return f"{self.folder}.outsider"


def has_needs(job: Job) -> bool:
    return bool(job.spec.lock or job.spec.flock or job.spec.parallel)


def needs_of(job: Job, environment: Environment, run: RunFolder) -> list[Need]:
    """In one order for all jobs. Raises ValueError for an unset variable."""
    needs = {}
    has_variables = any("$" in name or "~" in name for name in (*job.spec.lock, *job.spec.flock))
    variables = environment.of(job) if has_variables else {}
    for template in job.spec.lock:
        name = expand(template, variables)
        # A slash that comes with a variable's value may be that of an address, with a password in it.
        is_path = "://" not in name and (name.startswith(("/", "./", "../")) or ("/" in template and "/" in name))
        if is_path:
            folder = os.path.realpath(os.path.join(environment.root, name)) + ".vsls"
        else:
            folder = f"{run.locks}/lock.{hash_of(name)[:20]}"
        needs[folder] = Need(folder, 1, f"lock {template}", is_path)
    # Among the run's own jobs a lock of the run decides, so that they wait in order and on any filesystem.
    for path, template in {os.path.realpath(environment.path(one, variables)): one for one in job.spec.flock}.items():
        # Not by `path`, which may differ from host to host.
        name = os.path.normpath(expand(template, variables)).removeprefix(f"{environment.root}/")
        folder = f"{run.locks}/flock.{hash_of(name)[:20]}"
        needs[folder] = Need(folder, 1, f"flock {template}", flock=path)
    if job.spec.parallel and job.item is not None:
        folder = f"{run.locks}/parallel.{job.table}"
        needs[folder] = Need(folder, job.spec.parallel, f"one of {job.spec.parallel} parallel places")
    return sorted(needs.values(), key=lambda need: (bool(need.flock), need))  # scripts are kept waiting last
