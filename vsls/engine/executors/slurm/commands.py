"""What we say to Slurm, and what its answers mean. All of it holds from Slurm 20.11 on."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from vsls.engine.executors.slurm.calls import Answer, Work, call
from vsls.errors import VslsError

LIMITED, BUSY, UNCLEAR, LASTING = "limited", "busy", "unclear", "lasting"  # why sbatch has failed
_LIMIT = r"Submit\w*Job|temporarily (unavailable|disabled)|retrying|Unable to create job record|MaxJobCount"
_POLICY, _NAMED_POLICY = "violates accounting/QOS policy", r"\b(QOS|Assoc|Max)[A-Z]\w+"
_BUSY = (
    r"(?i)standby mode|rate limit|partition not available|nodes are busy|ports are in use"
    r"|submissions disabled|try again"
)
_UNCLEAR = (
    r"(?i)Unable to contact|munge|timed out|Zero Bytes|(send|receive|shutdown|connect\w*) failure|connection re"
    r"|Unexpected (message|missing socket)|Insane message|Header lengths|authentication"
)
_OVER = {
    "COMPLETED",
    "FAILED",
    "CANCELLED",
    "TIMEOUT",
    "DEADLINE",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "NODE_FAIL",
    "BOOT_FAIL",
}
_UNSTARTED = {"PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT"}
_ROW = r"(?m)^ *(\d+(?:_(\d+))?)\|([A-Z_]+)\|(?:(?:[^|\n]*:)?vsls-([\w-]+)|[^|\n]*)\|?(.*)$"
_LARGEST_ARRAY = 1000


class Row(NamedTuple):
    """One line of squeue: a job, or a task of an array."""

    id: str
    script: str  # empty if its name is none of ours
    task: int
    state: str
    reason: str

    @property
    def is_over(self) -> bool:
        return self.state in _OVER

    @property
    def is_unstarted(self) -> bool:
        return self.state in _UNSTARTED

    def explain(self) -> str:
        is_telling = self.reason not in ("", "None") and self.state != "CANCELLED"  # else it is why it once waited
        return f"Slurm job {self.id}: {self.state}" + f" ({self.reason})" * is_telling


def submit(path: str, name: str, tasks: int, options: Sequence[str], root: str) -> Work[Answer]:
    """Task N writes to PATH.N."""
    # That is a pattern, in which % begins a field. A backslash switches the fields off, and is dropped.
    output = (path.replace("\\", "\\\\") if "\\" in path else path.replace("%", "%%")) + (".%a" if tasks > 1 else ".0")
    ours = ["--ignore-pbs", "--parsable", "--no-requeue", f"--chdir={root}", f"--job-name={name}"]
    ours += [f"--output={output}", f"--error={output}", "--open-mode=append", *[f"--array=0-{tasks - 1}"] * (tasks > 1)]
    # When the queue is full, sbatch itself would try again for two minutes, with an array that may never fit.
    return call(["sbatch", *options, *ours], path, root, gives_up_on=b"retrying")


def id_in(answer: Answer) -> str:
    found = re.findall(r"(?m)^(?:Submitted batch job )?(\d+)(?:;.*)?$", answer.output)
    return found[-1] if found else ""


def kind_of_refusal(answer: Answer) -> str:
    # Not every controller names the policy, and then it may be a submit limit.
    if re.search(_LIMIT, answer.errors) or (_POLICY in answer.errors and not re.search(_NAMED_POLICY, answer.errors)):
        return LIMITED
    if answer.code is None or re.search(_UNCLEAR, answer.errors):
        return UNCLEAR
    return BUSY if re.search(_BUSY, answer.errors) else LASTING


def queue(users: Iterable[str]) -> Work[list[Row]]:
    """All jobs of these users, with those that have lately ended. Raises if Slurm does not say."""
    shown = ["--noheader", "--all", "--array", "--states=all", "--format=%i|%T|%j|%r"]
    answer = yield from call(["squeue", *shown, f"--user={','.join(sorted(users))}"])
    if answer.code != 0:
        raise VslsError(answer.errors)
    return [
        Row(slurm_id, script, int(task or 0), state, reason.strip())
        for slurm_id, task, state, script, reason in re.findall(_ROW, answer.output)
    ]


def cancel(rows: Iterable[Row]) -> Work[Answer]:
    """Without --state=PENDING: before Slurm 24.05, that takes all pending tasks of an array for the one named."""
    tasks = defaultdict(list)
    for row in rows:
        job, _, task = row.id.partition("_")
        tasks[job].append(task)
    return call(
        ["scancel", "--quiet", *(f"{job}_[{','.join(some)}]" if some[0] else job for job, some in tasks.items())]
    )


def largest_array(root: str) -> Work[int]:
    """If scontrol does not tell, sbatch's refusals will."""
    if "\\" in root:  # its tasks could not have a log each
        return 1
    answer = yield from call(["scontrol", "show", "config"])
    limits = re.findall(r"(?i)(?:MaxArraySize *= *|max_array_tasks=)(\d+)", answer.output)
    return max(min([_LARGEST_ARRAY, *map(int, limits)]), 1)
