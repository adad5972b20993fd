"""Handing many items to the Slurm of the tests' lab, and taking them back."""

from __future__ import annotations

import re
import subprocess
import time
from pathlib import Path

from tools.bench.common import ENVIRONMENT, VSLS, ZIPAPP, in_lab, show, timed, until, workplace

SIZE = 2000
STEP = '#!/bin/sh\nsleep 1\necho "$1" >>ledger\n'


def slurm(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def states() -> list[str]:
    return slurm("squeue", "--noheader", "--array", "--format=%T").split()


def calls() -> int:
    """Of sbatch, as the controller has counted them since it began."""
    return sum(map(int, re.findall(r"REQUEST_SUBMIT_BATCH_JOB .*count:(\d+)", slurm("sdiag"))))


def chain_of(size: int, settings: str = "") -> dict[str, str]:
    job = f'[a]\nstep = "step.sh"\nargs = "$VSLS_ITEM"\neach = "1..{size}"\nslurm = true\n'
    return {"jobs/all.toml": f"[master]\n{settings}\n{job}", "step.sh": STEP}


def spawn(command: list[str], folder: Path) -> subprocess.Popen[bytes]:
    return subprocess.Popen(command, cwd=folder, env=ENVIRONMENT, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def slowly(condition: object) -> float:
    """Asking Slurm takes time from what is being measured."""
    return until(lambda: time.sleep(0.05) or condition())


def handing_over(program: list[str], *lines: str) -> tuple[float, int, str]:
    slurm("lab-configure", *lines)
    slurm("scontrol", "update", "PartitionName=main", "State=DOWN")
    with workplace(chain_of(SIZE, f"slurm_queue = {SIZE}")) as folder:
        began, master = time.time(), spawn([*program, "start"], folder)
        least = SIZE if lines else 2
        seconds = slowly(lambda: calls() >= least and len(states()) == SIZE) - began
        count, began = calls(), time.time()
        timed([*program, "cancel"], folder)
        ended = until(lambda: (folder / "status/master_end").exists()) - began
        emptied = slowly(lambda: not states()) - began
        assert master.wait() == 3
    return seconds, count, f"{ended:.2f} s, {emptied:.2f} s"


def bare_calls() -> tuple[float, int, str]:
    slurm("lab-configure")
    slurm("scontrol", "update", "PartitionName=main", "State=DOWN")
    with workplace({}) as folder:
        return timed(["sh", "-ec", f"for n in $(seq {SIZE}); do sbatch step.sh $n; done"], folder), calls(), ""


def main() -> None:
    in_lab("slurm", __name__)


if __name__ == "__main__":
    ways = {
        "vsls": handing_over(VSLS),
        "vsls.pyz": handing_over(ZIPAPP),
        "vsls, where arrays are switched off": handing_over(VSLS, "MaxArraySize=0"),
        "a shell loop of `sbatch`": bare_calls(),
    }
    rows = [[way, f"{took:.2f} s ({took / ways['vsls'][0]:.1f})", *rest] for way, (took, *rest) in ways.items()]
    head = ["", "all are in the queue", "`sbatch` calls", "from `cancel` to `master_end`, and to an empty queue"]
    show(f"Handing {SIZE:,} items to Slurm", head, rows)
