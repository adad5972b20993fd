"""What a job needs besides its parents: locks, and files to wait for."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain as joined
from typing import NamedTuple

from vsls.config.environment import Environment
from vsls.config.variables import expand
from vsls.model import Job
from vsls.sharedfs.access import Access
from vsls.sharedfs.files import Files
from vsls.sharedfs.locks import Lock
from vsls.state.chain import Chain, RunFolder
from vsls.text import hash_of, is_glob


class Need(NamedTuple):
    """One of `places` locks. `label` is what the user wrote."""

    folder: str
    places: int
    label: str
    outside: bool = False  # a lock that other chains share has the drafts of its holders inside it

    def lock(self, chain: Chain, run: RunFolder, place: int = 0) -> Lock:
        if self.outside:
            parent = os.path.dirname(self.folder)
            access = Access.to(parent)
            files = Files(parent, access if access and not access.is_for_root_alone else chain.access)
            return Lock(files, self.folder, f"{self.folder}/drafts")
        return Lock(chain.files, f"{self.folder}.{place}", run.drafts)


def needs_of(job: Job, environment: Environment, run: RunFolder) -> list[Need]:
    """In one order for all jobs. Raises ValueError for an unset variable."""
    needs = {}
    variables = environment.of(job) if any("$" in name or "~" in name for name in job.spec.lock) else {}
    for template in job.spec.lock:
        name = expand(template, variables)
        # A slash that comes with a variable's value may be that of an address, with a password in it.
        is_path = "://" not in name and (name.startswith(("/", "./", "../")) or ("/" in template and "/" in name))
        if is_path:
            folder = os.path.realpath(os.path.join(environment.root, name)) + ".vsls"
        else:
            folder = f"{run.locks}/lock.{hash_of(name)[:20]}"
        needs[folder] = Need(folder, 1, f"lock {template}", is_path)
    if job.spec.parallel and job.item is not None:
        folder = f"{run.locks}/parallel.{job.table}"
        needs[folder] = Need(folder, job.spec.parallel, f"one of {job.spec.parallel} parallel places")
    return sorted(needs.values())


def awaited_files(job: Job, environment: Environment) -> tuple[list[str], int]:
    """The patterns of `wait_for` that match nothing yet, and for `wait_stable` a fingerprint of the others' files."""
    from glob import escape, iglob

    variables = environment.of(job)
    missing, fingerprint = [], 0
    for template in job.spec.wait_for:
        path = environment.path(template, variables)
        # Opening a folder makes an NFS client ask the server whether it changed.
        with suppress(OSError):
            os.close(os.open(os.path.dirname(path), os.O_RDONLY | os.O_DIRECTORY))
        pattern = os.path.join(escape(environment.root), expand(template.replace("[^", "[!"), variables, as_glob=True))
        # Brackets may be part of the name itself.
        matches = joined(iglob(pattern, recursive=True) if is_glob(template) else (), [path])
        if job.spec.wait_stable:
            stamps = set(filter(None, map(_stamp, joined.from_iterable(map(_with_contents, matches)))))
            fingerprint = hash((fingerprint, sum(stamps)))
        if not (stamps if job.spec.wait_stable else any(map(_stamp, matches))):
            missing.append(_without_secrets(template, variables))
    return missing, fingerprint


def _without_secrets(template: str, variables: dict[str, str]) -> str:
    shown = {name: value if name.startswith("VSLS_") else f"${name}" for name, value in variables.items()}
    try:
        return expand(template, {**shown, "HOME": "~"})
    except ValueError:
        return template


def _with_contents(path: str) -> Iterator[str]:
    yield path
    seen = set()
    for folder, folders, files in os.walk(path, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:  # links may lead in a circle
            folders.clear()
        seen.add(real)
        yield from (f"{folder}/{name}" for name in (*folders, *files))


def _stamp(path: str) -> int | None:
    try:
        # The same for a file, whose size would else lag by up to a minute.
        if os.path.isfile(path) and os.access(path, os.R_OK):
            os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
        status = os.stat(path)
    except OSError:
        return None
    return hash((path, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
