"""The Slurm allocation that this process may be running in."""

from __future__ import annotations

import os
from collections.abc import Mapping

from vsls.model import USUAL_SLOTS

# These say how to reach Slurm or what its user prefers. The other SLURM_ variables describe one job.
_NOT_OF_A_JOB = ("CONF", "JWT", "SACK_", "CLUSTERS", "HINT", "DEBUG_FLAGS", "TIME_FORMAT", "EXIT_")


def default_slots() -> int:
    """In an allocation, its CPUs on this node, shared among the tasks that srun has started here."""
    cpus = os.environ.get("SLURM_CPUS_ON_NODE", "")
    tasks = os.environ.get("SLURM_GTIDS", "").count(",") + 1
    return max(int(cpus) // tasks, 1) if cpus.isdecimal() else USUAL_SLOTS


def job_id() -> str:
    """As squeue shows it."""
    array, task = os.environ.get("SLURM_ARRAY_JOB_ID"), os.environ.get("SLURM_ARRAY_TASK_ID")
    return f"{array}_{task}" if array and task else os.environ.get("SLURM_JOB_ID", "unknown")


def as_outside(variables: Mapping[str, str]) -> dict[str, str]:
    """sbatch passes its variables on, and an srun in the new job would take our allocation's for its own."""
    if "SLURM_JOB_ID" not in variables:
        return dict(variables)
    return {
        name: value
        for name, value in variables.items()
        if not name.startswith("SLURM_") or name.removeprefix("SLURM_").startswith(_NOT_OF_A_JOB)
    }
