"""Whether a kill applies to a running job. Its own `JOB_kill` always does."""

from __future__ import annotations

from collections.abc import Collection

from vsls.model import Job
from vsls.plan.marks import KILL, MASTER_KILL, marker_name


def is_spared(job: Job, began_after_kill: bool) -> bool:
    """`master_kill` is not meant for a job that undoes another, nor for an `always` job that it let start."""
    return job.undoes is not None or (job.spec.when == "always" and began_after_kill)


def markers_that_kill(job: Job, began_after_kill: bool) -> list[str]:
    return [marker_name(job.name, KILL), *[MASTER_KILL] * (not is_spared(job, began_after_kill))]


def is_surely_killed(job: Job, markers: Collection[str]) -> bool:
    """For all but its wrapper, who can't know whether `master_kill` came before the job."""
    return any(marker in markers for marker in markers_that_kill(job, began_after_kill=True))
