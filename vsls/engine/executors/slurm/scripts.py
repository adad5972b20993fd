"""The batch scripts of a run, one for each call of sbatch. They are also the record of which task is which job.

A script is stored before it is submitted, and the job's name in Slurm ends with the script's. So whoever finds a job
in the queue can tell what it is for, even if sbatch never answered.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence

from vsls.config.commands import find_program
from vsls.config.environment import inherited
from vsls.config.slurm import Demands
from vsls.engine.executors.slurm.commands import Row
from vsls.host.identity import own_program
from vsls.plan.marks import QUEUED, marker_name
from vsls.sharedfs import notes
from vsls.sharedfs.publisher import Publisher
from vsls.state.chain import Chain


class Scripts:
    def __init__(self, chain: Chain, run_id: str) -> None:
        self._chain, self.folder = chain, chain.run(run_id).submitted
        self.names = {name for name in chain.files.listing(self.folder) if "." not in name}
        # In a chain that a team shares, an earlier master may have been another user.
        self.users = {str(os.getuid()), *re.findall(r"\bu(\d+)-", " ".join(self.names))}
        self._tokens: dict[str, list[str]] = {}

    def new_name(self, publisher: Publisher) -> str:
        return f"u{os.getuid()}-{publisher.token()}"

    def token_of(self, row: Row) -> str:
        """In format 1 a submission has no list of tasks, and is named after its one token."""
        if row.script not in self._tokens:
            text = os.fsdecode(self._chain.files.read(f"{self.folder}/{row.script}") or b"")
            self._tokens[row.script] = re.findall(r"(?m)^\d+\) set -- (\S+) ", text) or [row.script]
        tokens = self._tokens[row.script]
        return tokens[row.task] if row.task < len(tokens) else ""


def standing_token(chain: Chain, job: str) -> str:
    """That of its `JOB_queued`. Only the task that has this one may claim the job."""
    token = notes.read(chain.files, chain.status, marker_name(job, QUEUED)).get("token", "")
    return token if token.replace("-", "").isalnum() else ""


def script_for(root: str, demands: Demands, tasks: Sequence[tuple[str, str]]) -> bytes:
    """`tasks` are tokens, each with its job."""
    # Bash, as other shells drop the functions that it exports, of which `module` is one.
    shell = find_program("bash", {"PATH": "/bin"}, inherited().get("PATH", "")) or "/bin/sh"
    directives = ['#SBATCH "{}"'.format(re.sub(r'["\\]', r"\\\g<0>", option)) for option in demands.directives]
    cases = [f"{task}) set -- {shlex.join(pair)};;" for task, pair in enumerate(tasks)]
    passed_on = [f"--{name}={value}" for name in ("chdir", "signal") if (value := demands.value(name))]
    command = shlex.join([*own_program(), "-C", root, "job", *passed_on])
    # From /, or Python would take a signal.py in the chain for its own.
    lines = ['case "${SLURM_ARRAY_TASK_ID:-0}" in', *cases, "esac", f'cd / && exec {command} --token "$@"\n']
    return os.fsencode("\n".join([f"#!{shell}", *directives, *lines]))
