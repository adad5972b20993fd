"""Sweeps on the Slurm of the tests' lab. Its two nodes have 16 nominal CPUs, on this machine's cores."""

from __future__ import annotations

import re
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from tools.bench.common import ENVIRONMENT, ROOT, VSLS, ZIPAPP, show, timed, until, workplace

SIZE, CPUS = 2000, 16
ACCOUNTING = ("AccountingStorageType=accounting_storage/slurmdbd", "AccountingStorageEnforce=limits")
STEP = '#!/bin/sh\nsleep 1\necho "$1" >>ledger\n'
SNAKEFILE = """
rule all:
    input: expand("out/{{item}}", item=range({size}))
rule work:
    output: touch("out/{{item}}")
    resources: slurm_partition="main", slurm_account="root", runtime=5, mem_mb=200
    shell: "./step.sh {{wildcards.item}}"
"""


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


def sweep(command: list[str], files: dict[str, str], size: int, limit: int = -1) -> list[str]:
    slurm("lab-configure", *ACCOUNTING)
    subprocess.run(
        ["sacctmgr", "-i", "modify", "qos", "normal", "set", f"MaxSubmitJobsPerUser={limit}"], stdout=subprocess.DEVNULL
    )
    with workplace(files) as folder:
        began, master, samples = time.time(), spawn(command, folder), []
        while master.poll() is None:
            samples.append(len(states()))
            time.sleep(0.5)
        seconds, ledger = time.time() - began, (folder / "ledger").read_text().split()
        assert master.returncode == 0 and len(ledger) == len(set(ledger)) == size
    fed = sum(count >= CPUS for count in samples) / len(samples)
    return [f"{seconds:.0f} s", str(calls()), f"{fed:.0%}"]


def sweeps() -> Iterator[list[str]]:
    slurm("lab-accounting")
    snakemake = ["snakemake", "--executor", "slurm", "--jobs", "1000", "--scheduler", "greedy"]
    yield ["vsls, 100 items", *sweep([*VSLS, "start"], chain_of(100), 100)]
    yield ["Snakemake, 100 items", *sweep(snakemake, {"Snakefile": SNAKEFILE.format(size=100), "step.sh": STEP}, 100)]
    yield [f"vsls, {SIZE:,} items", *sweep([*VSLS, "start"], chain_of(SIZE), SIZE)]
    yield ["the same under a submit limit of 50", *sweep([*VSLS, "start"], chain_of(SIZE), SIZE, 50)]


def main() -> None:
    if subprocess.run([ROOT / "tests/labs/slurm", sys.executable, "-m", __name__], cwd=ROOT).returncode not in (0, 77):
        sys.exit("the Slurm part failed")


if __name__ == "__main__":
    ENVIRONMENT["USER"] = "root"  # for Snakemake
    ways = {
        "vsls": handing_over(VSLS),
        "vsls.pyz": handing_over(ZIPAPP),
        "vsls, where arrays are switched off": handing_over(VSLS, "MaxArraySize=0"),
        "a shell loop of `sbatch`": bare_calls(),
    }
    rows = [[way, f"{took:.2f} s ({took / ways['vsls'][0]:.1f})", *rest] for way, (took, *rest) in ways.items()]
    head = ["", "all are in the queue", "`sbatch` calls", "from `cancel` to `master_end`, and to an empty queue"]
    show(f"Handing {SIZE:,} items to Slurm", head, rows)
    show("Whole sweeps of `sleep 1`", ["", "time", "`sbatch` calls", "Slurm had a job for each CPU"], sweeps())
