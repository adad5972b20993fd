"""vsls and its peers on the same 1,000 steps, interleaved."""

from __future__ import annotations

import os
import shutil
import sys
from collections import defaultdict
from contextlib import ExitStack
from statistics import median

from tools.bench.common import SLOTS, VSLS, ZIPAPP, Graph, check_work, graph_of, show, timed, toml_of, workplace

JOBS, ROUNDS = 1000, 3
ONCE = ("Luigi", "Snakemake")  # too slow to repeat, and too far off for noise to matter
SHAPES = ("independent", "line")
LUIGI = """
import luigi, subprocess
class Job(luigi.Task):
    name = luigi.Parameter()
    def requires(self): return [Job(parent) for parent in GRAPH[self.name]]
    def output(self): return luigi.LocalTarget(f"status/{self.name}_end")
    def run(self):
        with open(f"logs/{self.name}.log", "w") as log:
            subprocess.run(["./step.sh", self.name], stdout=log, stderr=log, check=True)
        open(self.output().path, "w").close()
assert luigi.build([Job(name) for name in GRAPH], workers=WORKERS, local_scheduler=True, log_level="ERROR")
"""
SNAKEMAKE = """
import sys; sys.setrecursionlimit(100000)
rule all:
    input: [f"status/{name}_end" for name in GRAPH]
rule job:
    input: lambda wildcards: [f"status/{parent}_end" for parent in GRAPH[wildcards.name]]
    output: touch("status/{name}_end")
    shell: "./step.sh {wildcards.name} >logs/{wildcards.name}.log 2>&1"
"""
DOIT = """
def task_job():
    for name, parents in GRAPH.items():
        yield {"basename": name, "actions": [ACTION], "task_dep": parents}
"""


def contenders(graph: Graph, on_disk: bool) -> dict[str, tuple[dict[str, str], list[object]]]:
    """Each one's files and command. What follows a colon is a variant, and the fastest variant counts."""
    sync = " && sync status" * on_disk
    marked = ": >status/JOB_start" + sync + " && ./step.sh JOB >logs/JOB.log 2>&1 && : >status/JOB_end"
    folders, source = {"status/.keep": "", "logs/.keep": ""}, f"GRAPH = {graph}\n"
    workers = 1 if any(graph.values()) else SLOTS  # in a line, more workers only cost them time

    def makefile(recipe: str) -> dict[str, str]:
        rules = "".join(f"{job}: {' '.join(up)}\n\t@{recipe.replace('JOB', job)}\n" for job, up in graph.items())
        return {**folders, "Makefile": f"all: {' '.join(graph)}\n.PHONY: all {' '.join(graph)}\n{rules}"}

    edges = "".join(
        f"build status/{job}_end: job {' '.join(f'status/{p}_end' for p in up)}\n  job = {job}\n"
        for job, up in graph.items()
    )
    ninja = f"rule job\n  command = {marked.replace('JOB', '${job}')}\n{edges}"
    found: dict[str, tuple[dict[str, str], list[object]]] = {
        "vsls": ({"jobs/all.toml": toml_of(graph)}, [*VSLS, "start"]),
        "vsls.pyz": ({"jobs/all.toml": toml_of(graph)}, [*ZIPAPP, "start"]),
        "make, bare steps (the floor)": (makefile("./step.sh JOB"), ["make", "-r", f"-j{SLOTS}"]),
        "make with markers": (makefile(marked), ["make", "-r", f"-j{SLOTS}"]),
    }
    actions = {"doit with markers": f"{marked!r}.replace('JOB', name)", "doit, bare steps": "['./step.sh', name]"}
    for name, action in actions.items():
        dodo = {**folders, "dodo.py": source + DOIT.replace("ACTION", action)}
        found[f"{name}: threads"] = (dodo, ["doit", "-n", SLOTS, "-P", "thread"])
        found[f"{name}: processes"] = (dodo, ["doit", "-n", SLOTS] if workers > 1 else ["doit"])
    if shutil.which("ninja"):
        found["ninja with markers"] = ({**folders, "build.ninja": ninja}, ["ninja", f"-j{SLOTS}"])
    if not on_disk:
        found["Luigi"] = ({**folders, "flow.py": f"{source}WORKERS = {workers}{LUIGI}"}, [sys.executable, "flow.py"])
        found["Snakemake"] = (
            {**folders, "Snakefile": source + SNAKEMAKE},
            ["snakemake", f"-c{SLOTS}", "--quiet", "all", "--scheduler", "greedy"],
        )
    return found


def is_wanted(name: str, round: int, shape: str, seconds: dict[str, list[float]]) -> bool:
    """After the first round, only the fastest variant of each tool goes on."""
    if name in ONCE:
        return not round and shape == "independent"
    variants = [other for other in seconds if other.partition(":")[0] == name.partition(":")[0]]
    return not round or name == min(variants, key=lambda other: seconds[other][0])


def measure(shape: str, place: str, kept: ExitStack) -> dict[str, float]:
    graph, seconds = graph_of(shape, JOBS), defaultdict(list)
    for round in range(ROUNDS):
        for name, (files, command) in contenders(graph, place == "disk").items():
            if is_wanted(name, round, shape, seconds):
                folder = kept.enter_context(workplace(files, place))
                os.sync()
                seconds[name].append(timed(command, folder))
                check_work(folder, graph)
    best: dict[str, float] = {}
    for name, times in seconds.items():
        if name in ONCE or len(times) == ROUNDS:
            best[name.partition(":")[0]] = median(times)
    return best


def main() -> None:
    # Nothing is removed until the end: ext4 is slow to make files right after many were deleted.
    with ExitStack() as kept:
        cases = {f"{place}, {shape}": measure(shape, place, kept) for place in ("tmpfs", "disk") for shape in SHAPES}
    tools = dict.fromkeys(tool for times in cases.values() for tool in times)
    rows = [
        [
            tool,
            *(
                f"{times[tool]:.2f} s ({times[tool] / times['vsls']:.2f})" if tool in times else ""
                for times in cases.values()
            ),
        ]
        for tool in tools
    ]
    show(f"{JOBS:,} steps, {SLOTS} slots: time, and in brackets as a multiple of vsls's", ["", *cases], rows)
