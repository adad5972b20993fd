"""Whether cost and memory for each job stay flat, on shapes and commands besides the headline's."""

from __future__ import annotations

import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from tools.bench.common import (
    ENVIRONMENT,
    SLOTS,
    VSLS,
    check_work,
    graph_of,
    kilobytes,
    show,
    table_of,
    timed,
    toml_of,
    until,
    workplace,
)

HEAD = f"[master]\nslots = {SLOTS}\n"


def start_watched(folder: Path) -> tuple[float, float]:
    """Seconds, and the master's peak in MB."""
    began, peak = time.perf_counter(), 0
    master = subprocess.Popen([*VSLS, "start"], cwd=folder, env=ENVIRONMENT, stdout=subprocess.DEVNULL)
    while True:
        peak = max(peak, kilobytes(master.pid, "status", "VmHWM"))
        try:
            assert master.wait(0.05) == 0
            return time.perf_counter() - began, peak / 1024
        except subprocess.TimeoutExpired:
            continue


def growth() -> Iterator[list[str]]:
    def items(size: int) -> str:
        each = f'step = "step.sh"\nargs = "$VSLS_JOB"\neach = "1..{size // 2}"\n'
        return f'{HEAD}[a]\n{each}[b]\n{each}after = "a"\n'

    for shape in ("independent", "line", "each after each"):
        row = [shape]
        for size in (2000, 20_000, 100_000):
            graph = graph_of(shape, size) if " " not in shape else None
            with workplace({"jobs/all.toml": toml_of(graph) if graph else items(size)}) as folder:
                seconds, megabytes = start_watched(folder)
                assert len(set((folder / "ledger").read_text().split())) == size
            row.append(f"{seconds / size * 1e6:.0f} µs, {megabytes:.0f} MB")
        yield row


def other_work(size: int) -> dict[str, float]:
    seconds, graph = {}, graph_of("random", size)
    plain = graph_of("independent", size)
    shapes = {
        "one file for each job": (
            {"jobs/master.toml": HEAD} | {f"jobs/{job}.toml": table_of(job, up) for job, up in graph.items()},
            graph,
        ),
        "wide fan-in": ({"jobs/all.toml": toml_of(wide := graph_of("fan-in", size))}, wide),
        "`run` texts": (
            {"jobs/all.toml": HEAD + "".join(f'[{job}]\nrun = "echo {job} >>ledger"\n' for job in plain)},
            plain,
        ),
        "all under one lock": ({"jobs/all.toml": toml_of(plain) + '[master.defaults]\nlock = "db"\n'}, plain),
        "all under one flock": ({"jobs/all.toml": toml_of(plain) + '[master.defaults]\nflock = "db"\n'}, plain),
    }
    for name, (files, expected) in shapes.items():
        with workplace(files) as folder:
            seconds[f"`start`, {name}"] = timed([*VSLS, "start"], folder)
            check_work(folder, expected)
    with workplace({"jobs/all.toml": toml_of(graph) + '[last]\nrun = "[ -e fixed ]"\nafter = "j*"\n'}) as folder:
        seconds["`start`, random graph"] = timed([*VSLS, "start"], folder, code=1)
        check_work(folder, graph)
        (folder / "fixed").touch()
        seconds["`resume` of its last job"] = timed([*VSLS, "resume"], folder)
        seconds["`start` that archives a run"] = timed([*VSLS, "start"], folder)
        for command in ("start -n", "check", "graph", "report", "status", "status --json", "log j1", "history j1"):
            seconds[f"`{command}`"] = timed([*VSLS, *command.split()], folder)
    return seconds


def wrapper_memory() -> float:
    chain = toml_of(graph_of("independent", 2000)).replace(f"slots = {SLOTS}", "slots = 200")
    with workplace({"jobs/all.toml": chain, "step.sh": "#!/bin/sh\nexec sleep 1000\n"}) as folder:
        timed([*VSLS, "start", "-d"], folder)
        until(lambda: len(list(folder.glob("runs/latest/j*.log"))) == 200)
        pids = [int(path.read_text().split("pid: ")[1].split()[0]) for path in folder.glob("status/j*_start")]
        largest = max(kilobytes(pid, "smaps_rollup", "Private_") for pid in pids)
        timed([*VSLS, "kill"], folder)
        timed([*VSLS, "wait"], folder, code=3)
    return largest / 1024


def main() -> None:
    show("Time for each job, and the master's peak memory", ["jobs", "2,000", "20,000", "100,000"], growth())
    small, large = other_work(1000), other_work(10_000)
    rows = [
        [name, f"{small[name]:.2f} s", f"{large[name]:.2f} s", f"{large[name] / small[name]:.1f}"] for name in small
    ]
    show("Other shapes and commands", ["jobs", "1,000", "10,000", "growth"], rows)
    print(f"\nWith 200 slots, the largest wrapper has {wrapper_memory():.1f} MB of private memory.")
