"""Whether cost and memory for each job stay flat, with durations to read and jobs to order."""

from __future__ import annotations

from tools.bench.common import SLOTS, VSLS, graph_of, kilobytes, show, start_watched, timed, toml_of, until, workplace
from tools.bench.past import add_durations


def cost(size: int) -> str:
    graph = graph_of("random", size)
    with workplace({"jobs/all.toml": toml_of(graph)}) as folder:
        add_durations(folder, graph)
        seconds, megabytes = start_watched(folder, size)
    return f"{seconds / size * 1e6:.0f} µs, {megabytes:.0f} MB"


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
    sizes = (1000, 10_000, 100_000)
    head = ["jobs", *(f"{size:,}" for size in sizes)]
    show("Time for each job, and the master's peak memory", head, [["a random graph", *map(cost, sizes)]])
    print(f"\nWith 200 slots, the largest wrapper has {wrapper_memory():.1f} MB of private memory.")
