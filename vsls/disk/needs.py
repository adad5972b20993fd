"""What a job needs besides its parents: locks, and files to wait for."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import NamedTuple

from vsls.disk.chain import Chain, RunFolder
from vsls.disk.environment import Environment
from vsls.disk.files import Files
from vsls.disk.locks import Lock
from vsls.model import Job
from vsls.pure.text import is_glob, spell
from vsls.pure.variables import expand


class Need(NamedTuple):
    """One of `places` locks. `label` is what the user wrote."""

    folder: str
    places: int
    label: str
    outside: bool = False  # a lock that other chains share has the drafts of its holders inside it

    def lock(self, chain: Chain, run: RunFolder, place: int = 0) -> Lock:
        if self.outside:
            return Lock(Files(os.path.dirname(self.folder)), self.folder, f"{self.folder}/drafts")
        return Lock(chain.files, f"{self.folder}.{place}", run.drafts)


def needs_of(job: Job, environment: Environment, run: RunFolder) -> list[Need]:
    """In one order for all jobs. Raises ValueError for an unset variable."""
    needs = {}
    variables = environment.of(job) if any("$" in name or "~" in name for name in job.spec.lock) else {}
    for template in job.spec.lock:
        name = expand(template, variables)
        if "/" in name:
            folder = os.path.realpath(os.path.join(environment.root, name)) + ".vsls"
        else:
            folder = f"{run.locks}/lock.{spell(name)}"
        needs[folder] = Need(folder, 1, f"lock {template}", "/" in name)
    if job.spec.parallel and job.item is not None:
        folder = f"{run.locks}/parallel.{job.table}"
        needs[folder] = Need(folder, job.spec.parallel, f"one of {job.spec.parallel} parallel places")
    return sorted(needs.values())


def awaited_files(job: Job, environment: Environment) -> tuple[list[str], list[tuple[str, int, int, int]]]:
    """The patterns of `wait_for` that match nothing yet, and a fingerprint of what the others match."""
    from glob import escape, iglob

    variables = environment.of(job)
    missing, found = [], []
    for template in job.spec.wait_for:
        path = environment.path(template, variables)
        # Opening a folder makes an NFS client ask the server whether it changed.
        with suppress(OSError):
            os.close(os.open(os.path.dirname(path), os.O_RDONLY | os.O_DIRECTORY))
        pattern = os.path.join(escape(environment.root), expand(template, variables, as_glob=True))
        stamps = list(filter(None, map(_stamp, sorted(iglob(pattern)) if is_glob(template) else [path])))
        found += stamps
        if not stamps:
            secret_free = {name: value if name.startswith("VSLS_") else f"${name}" for name, value in variables.items()}
            try:
                missing.append(expand(template, {**secret_free, "HOME": "~"}))
            except ValueError:
                missing.append(template)
    return missing, found


def _stamp(path: str) -> tuple[str, int, int, int] | None:
    try:
        # The same for a file, whose size would else lag by up to a minute.
        if os.path.isfile(path) and os.access(path, os.R_OK):
            os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
        status = os.stat(path)
    except OSError:
        return None
    return path, status.st_size, status.st_mtime_ns, status.st_ctime_ns
