"""Chains to time, and timing whole commands."""

from __future__ import annotations

import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from statistics import median

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(sys.executable).parent
VSLS = [str(BIN / "vsls")]
ZIPAPP = [sys.executable, str(ROOT / "dist/vsls.pyz")]
PLACES = {"tmpfs": "/dev/shm", "disk": str(ROOT / "build")}
ENVIRONMENT = {"PATH": f"{BIN}:/usr/local/bin:/usr/bin:/bin", "HOME": str(ROOT / "build"), "LANG": "C.UTF-8"}
SLOTS = 4
HEAD = f"[master]\nslots = {SLOTS}\n"
Graph = dict[str, list[str]]


def graph_of(shape: str, size: int) -> Graph:
    rng = random.Random(size)
    parents = {
        "independent": lambda at: [],
        "line": lambda at: [at - 1] if at else [],
        "random": lambda at: rng.sample(range(at), min(at, 3)),
        "fan-in": lambda at: range(at) if at == size - 1 else [],
    }[shape]
    return {f"j{at}": [f"j{parent}" for parent in parents(at)] for at in range(size)}


def table_of(job: str, parents: list[str]) -> str:
    return f'[{job}]\nstep = "step.sh"\nargs = "{job}"\n' + (f"after = {parents}\n" if parents else "")


def toml_of(graph: Graph) -> str:
    return HEAD + "".join(table_of(*job) for job in graph.items())


@contextmanager
def workplace(files: dict[str, str], place: str = "tmpfs") -> Iterator[Path]:
    """A folder with these files and the step, which notes its argument in `ledger`."""
    with tempfile.TemporaryDirectory(dir=PLACES.get(place, place)) as folder:
        for name, text in {"step.sh": '#!/bin/sh\necho "$1" >>ledger\n', **files}.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_text(text)
        os.chmod(f"{folder}/step.sh", 0o755)
        yield Path(folder)


def timed(command: Sequence[object], folder: Path, code: int = 0) -> float:
    with tempfile.TemporaryFile(dir="/dev/shm") as output:
        began = time.perf_counter()
        ended = subprocess.run(list(map(str, command)), cwd=folder, env=ENVIRONMENT, stdout=output, stderr=output)
        seconds = time.perf_counter() - began
        if ended.returncode != code:
            output.seek(0)
            sys.exit(f"{command} ended with {ended.returncode}:\n{output.read()[-2000:].decode()}")
    return seconds


def spawn(folder: Path, *words: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen([*VSLS, *words], cwd=folder, env=ENVIRONMENT, stdout=subprocess.DEVNULL)


def start_watched(folder: Path, jobs: int) -> tuple[float, float]:
    """Seconds, and the master's peak in MB."""
    began, peak = time.perf_counter(), 0
    master = spawn(folder, "start")
    while master.poll() is None:
        peak = max(peak, kilobytes(master.pid, "status", "VmHWM"))
        time.sleep(0.02)
    seconds = time.perf_counter() - began
    assert master.returncode == 0 and len(set((folder / "ledger").read_text().split())) == jobs
    return seconds, peak / 1024


def beside_bare_python(folder: Path, words: Sequence[str], rounds: int) -> list[float]:
    """The median times of a Python that does nothing, the installed command and the zipapp, taking turns."""
    commands = ([sys.executable, "-c", "pass"], [*VSLS, *words], [*ZIPAPP, *words])
    return list(map(median, zip(*([timed(command, folder) for command in commands] for _ in range(rounds)))))


def check_work(folder: Path, graph: Graph) -> None:
    ledger = (folder / "ledger").read_text().split()
    place = {job: at for at, job in enumerate(ledger)}
    if sorted(ledger) != sorted(graph) or any(place[up] > place[job] for job in graph for up in graph[job]):
        sys.exit(f"{folder}: not every job ran once and after its parents")


def until(condition: object) -> float:
    """When it came true."""
    deadline = time.monotonic() + 300
    while not condition():
        if time.monotonic() > deadline:
            sys.exit("the benchmark waited in vain")
        time.sleep(0.002)
    return time.time()


def moment_of(marker: Path) -> float:
    return datetime.fromisoformat(re.findall(r"time: (.*)", marker.read_text())[0]).timestamp()


def in_lab(lab: str, module: str) -> None:
    """Run a part inside one of the tests' labs, if this machine can."""
    if subprocess.run([ROOT / "tests/labs" / lab, sys.executable, "-m", module], cwd=ROOT).returncode not in (0, 77):
        sys.exit(f"{module} failed")


def kilobytes(pid: int, file: str, *keys: str) -> int:
    lines = Path(f"/proc/{pid}/{file}").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(keys))


def show(title: str, head: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n{title}\n\n| {' | '.join(head)} |\n|{'---|' * len(head)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
