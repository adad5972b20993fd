"""The locks that a job needs: those of `lock`, `flock` and `parallel`."""

from __future__ import annotations

import os
from collections.abc import Mapping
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
    tells_place: bool = False  # as VSLS_PLACE

    def lock(self, chain: Chain, run: RunFolder, place: int = 0) -> Lock:
        if self.outside:
            parent = os.path.dirname(self.folder)
            access = Access.to(parent)
            files = Files(parent, access if access and not access.is_for_root_alone else chain.access)
            return Lock(files, f"{self.folder}/place.{place}" if place else self.folder, f"{self.folder}/drafts")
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


class Needs:
    def __init__(self, environment: Environment, capacity: Mapping[str, int], run: RunFolder) -> None:
        self._environment, self._capacity, self._run = environment, capacity, run

    def of(self, job: Job) -> list[Need]:
        """In one order for all jobs. Raises ValueError for an unset variable."""
        spec = job.spec
        has_variables = any("$" in name or "~" in name for name in (*spec.lock, *spec.flock))
        variables = self._environment.of(job) if has_variables else {}
        needs = [self._of_lock(template, variables) for template in spec.lock]
        if spec.parallel and job.item is not None:
            folder = f"{self._run.locks}/parallel.{job.table}"
            needs.append(Need(folder, spec.parallel, f"one of {spec.parallel} parallel places"))
        paths = {os.path.realpath(self._environment.path(template, variables)): template for template in spec.flock}
        needs += [self._of_flock(template, path, variables) for path, template in paths.items()]
        by_folder = {need.folder: need for need in needs}
        if several := next((need for need in by_folder.values() if need.places > 1), None):
            by_folder[several.folder] = several._replace(tells_place=True)
        return sorted(by_folder.values(), key=lambda need: (bool(need.flock), need))  # scripts are kept waiting last

    def if_known(self, job: Job) -> list[Need]:
        """Empty for a job that will fail, or whose variables are yet to come."""
        with suppress(ValueError):
            return self.of(job) if has_needs(job) else []
        return []

    def _of_lock(self, template: str, variables: Mapping[str, str]) -> Need:
        name = expand(template, variables)
        # A slash that comes with a variable's value may be that of an address, with a password in it.
        is_path = "://" not in name and (name.startswith(("/", "./", "../")) or ("/" in template and "/" in name))
        if is_path:
            folder = os.path.realpath(os.path.join(self._environment.root, name)) + ".vsls"
        else:
            folder = f"{self._run.locks}/lock.{hash_of(name)[:20]}"
        return Need(folder, self._capacity.get(name) or self._capacity.get(template, 1), f"lock {template}", is_path)

    def _of_flock(self, template: str, path: str, variables: Mapping[str, str]) -> Need:
        """Among the run's own jobs a lock of the run decides, so that they wait in order and on any filesystem."""
        # Not by `path`, which may differ from host to host.
        name = os.path.normpath(expand(template, variables)).removeprefix(f"{self._environment.root}/")
        return Need(f"{self._run.locks}/flock.{hash_of(name)[:20]}", 1, f"flock {template}", flock=path)
