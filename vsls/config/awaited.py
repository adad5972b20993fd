"""The files that a job waits for."""

from __future__ import annotations

import os
from collections.abc import Iterator
from glob import escape, iglob
from itertools import chain as joined

from vsls.config.environment import Environment
from vsls.config.variables import expand
from vsls.model import Job
from vsls.sharedfs.files import ask_about
from vsls.text import is_glob


def awaited_files(job: Job, environment: Environment, asked: set[str]) -> tuple[list[str], int]:
    """The patterns of `wait_for` that match nothing yet, and for `wait_stable` a fingerprint of the others' files.

    `asked` gathers the folders that we have caught up with, so that many jobs can wait in one at the cost of one.
    """
    faults: list[ValueError] = []
    variables = environment.of(job, faults.append if job.spec.made_later or job.spec.unlisted else None)
    missing, unknown, fingerprint = [], [], 0
    for template in job.spec.wait_for:
        try:
            path = environment.path(template, variables)
        except ValueError as error:  # its variable may come with an env_file that is awaited too
            unknown.append(error)
            continue
        if (folder := os.path.dirname(path)) not in asked:
            ask_about(folder)
            asked.add(folder)
        pattern = os.path.join(escape(environment.root), expand(template.replace("[^", "[!"), variables, as_glob=True))
        # Brackets may be part of the name itself.
        matches = joined(iglob(pattern, recursive=True) if is_glob(template) else (), [path])
        if job.spec.wait_stable:
            stamps = set(filter(None, map(_stamp, joined.from_iterable(map(_with_contents, matches)))))
            fingerprint = hash((fingerprint, sum(stamps)))
        if not (stamps if job.spec.wait_stable else any(map(_stamp, matches))):
            missing.append(_without_secrets(template, variables))
    if unknown and not (missing and faults):
        raise [*faults, *unknown][0]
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
