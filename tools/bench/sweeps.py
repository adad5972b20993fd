"""Whole sweeps on the Slurm of the tests' lab. Its two nodes have 16 nominal CPUs, on this machine's cores."""

from __future__ import annotations

import subprocess
import time
from collections.abc import Iterator

from tools.bench.common import ENVIRONMENT, VSLS, in_lab, show, workplace
from tools.bench.slurm import SIZE, STEP, calls, chain_of, slurm, spawn, states

CPUS = 16
ACCOUNTING = ("AccountingStorageType=accounting_storage/slurmdbd", "AccountingStorageEnforce=limits")
SNAKEFILE = """
rule all:
    input: expand("out/{{item}}", item=range({size}))
rule work:
    output: touch("out/{{item}}")
    resources: slurm_partition="main", slurm_account="root", runtime=5, mem_mb=200
    shell: "./step.sh {{wildcards.item}}"
"""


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
    in_lab("slurm", __name__)


if __name__ == "__main__":
    ENVIRONMENT["USER"] = "root"  # for Snakemake
    show("Whole sweeps of `sleep 1`", ["", "time", "`sbatch` calls", "Slurm had a job for each CPU"], sweeps())
