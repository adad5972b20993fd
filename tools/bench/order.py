"""How close to the least possible length a night gets. The steps sleep, so many graphs can run side by side."""

from __future__ import annotations

import random
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import mean

from tools.bench.common import ENVIRONMENT, SLOTS, Graph, check_work, show, workplace
from tools.bench.peers import contenders

GRAPHS, SECONDS = 12, 4  # of work for each slot
STEP = """#!/bin/bash
began=$EPOCHREALTIME; sleep "$(<"naps/$1")"; echo "$1" >>ledger; echo "$1 $began $EPOCHREALTIME" >>stamps
"""
# Each with its name among the contenders, its nights, and the time that it needs to start.
TOOLS = {
    "vsls": ("vsls", 2, 0.2),
    "vsls.pyz": ("vsls.pyz", 2, 0.2),
    "make": ("make with markers", 1, 0.05),
    "ninja": ("ninja with markers", 1, 0.05),
    "doit": ("doit, bare steps: threads", 1, 0.2),
    "Snakemake": ("Snakemake", 1, 1.5),
}
Durations = dict[str, float]


def nightly_graph(rng: random.Random) -> tuple[Graph, Durations]:
    """A few long jobs and many short ones, written in an order that knows nothing of that."""
    size, most_parents = rng.randint(25, 60), rng.randint(1, 3)
    graph = {
        f"j{at}": [f"j{up}" for up in rng.sample(range(at), min(at, rng.randint(0, most_parents)))]
        for at in range(size)
    }
    usual = {job: rng.lognormvariate(0, 1) for job in graph}
    return graph, {job: share * SECONDS * SLOTS / sum(usual.values()) for job, share in usual.items()}


def ratio_in(folder: Path, graph: Graph) -> float:
    """From the first step's beginning to the last one's end, by the bound for what the steps really took."""
    check_work(folder, graph)
    rows = map(str.split, (folder / "stamps").read_text().splitlines())
    spans = {job: (float(began), float(ended)) for job, began, ended in rows}
    paths: Durations = {}
    for job, parents in graph.items():
        paths[job] = spans[job][1] - spans[job][0] + max(map(paths.get, parents), default=0)
    bound = max(*paths.values(), sum(ended - began for began, ended in spans.values()) / SLOTS)
    for name in ("ledger", "stamps"):
        (folder / name).unlink()
    return (max(ended for _, ended in spans.values()) - min(began for began, _ in spans.values())) / bound


def nights_of(tool: str, chains: Sequence[tuple[Graph, Durations]], seed: int) -> Iterator[list[float]]:
    name, nights, start_up = TOOLS[tool]
    with ExitStack() as kept:
        setups = [contenders(graph, on_disk=False)[name] for graph, _ in chains]
        folders = [kept.enter_context(workplace({**files, "step.sh": STEP, "naps/.keep": ""})) for files, _ in setups]
        for nights_left in reversed(range(nights)):
            rng, running = random.Random(seed + nights_left), []  # so the last night is the same for all
            for folder, (_, command), (_, usual) in zip(folders, setups, chains):
                for job, seconds in usual.items():
                    (folder / "naps" / job).write_text(f"{seconds * rng.uniform(0.8, 1.2):.3f}")
                quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
                running.append(subprocess.Popen(list(map(str, command)), cwd=folder, env=ENVIRONMENT, **quiet))
                time.sleep(start_up)
            assert not any(process.wait() for process in running)
            yield [ratio_in(folder, graph) for folder, (graph, _) in zip(folders, chains)]


def main() -> None:
    seed = random.randrange(10**6)  # new graphs each time, so that nothing can be tuned to them
    rng = random.Random(seed)
    chains = [nightly_graph(rng) for _ in range(GRAPHS)]
    rows = (
        [tool + f", night {night}" * (TOOLS[tool][1] > 1), f"{mean(ratios):.3f}", f"{max(ratios):.3f}"]
        for tool in TOOLS
        if TOOLS[tool][0] in contenders({}, on_disk=False)
        for night, ratios in enumerate(nights_of(tool, chains, seed), 1)
    )
    show(f"{GRAPHS} random graphs (seed {seed}): length as a multiple of the bound", ["", "mean", "worst"], rows)
