"""Short commands, as multiples of a Python that does nothing."""

from __future__ import annotations

from pathlib import Path

from tools.bench.common import VSLS, ZIPAPP, beside_bare_python, graph_of, show, timed, toml_of, workplace
from tools.bench.past import add_nights

SCHEDULED = '[master]\nschedule = "0 6 * * *"\ntimezone = "Europe/Berlin"\n[a]\nstep = "step.sh"\n'


def compare(name: str, folder: Path, *words: str) -> list[str]:
    bare, *ours = beside_bare_python(folder, words, 15)
    return [name, *(f"{seconds * 1000:.0f} ms ({seconds / bare:.1f})" for seconds in ours)]


def log_speed() -> list[str]:
    with workplace({"jobs/all.toml": '[a]\nrun = "head -c 1G /dev/zero"\n'}) as folder:
        timed([*VSLS, "start"], folder)
        commands = (["cat", "runs/latest/a.log"], [*VSLS, "log", "a"], [*ZIPAPP, "log", "a"])
        cat, *ours = (
            min(timed(["sh", "-c", '"$@" | wc -c', "-", *command], folder) for _ in range(3)) for command in commands
        )
    return [
        "`log` of 1 GB into a pipe, as a multiple of `cat`",
        *(f"{seconds * 1000:.0f} ms ({seconds / cat:.1f})" for seconds in ours),
    ]


def main() -> None:
    rows = []
    with workplace(
        {"jobs/all.toml": toml_of(graph_of("line", 4)), "step.sh": "#!/bin/sh\nexec sleep 1000\n"}
    ) as folder:
        timed([*VSLS, "start", "-d"], folder)
        rows += [compare(f"`{command}`, 4 jobs, live run", folder, command) for command in ("status", "cancel")]
        timed([*VSLS, "kill"], folder)
        timed([*VSLS, "wait"], folder, code=3)
    with workplace({"jobs/all.toml": SCHEDULED}) as folder:
        timed([*VSLS, "start"], folder)
        rows.append(compare("idle `tick`", folder, "tick"))
        rows.append(compare("`status` with a schedule", folder, "status"))
        rows.append(compare("`start` of one job", folder, "start"))
    with workplace({"jobs/all.toml": SCHEDULED}) as folder:
        add_nights(folder, 10_000)
        timed([*VSLS, "start"], folder)
        rows.append(compare("idle `tick` after 10,000 runs", folder, "tick"))
        rows.append(compare("`start` of one job after 10,000 runs", folder, "start"))
        rows.append(compare("`history` of 10,000 runs", folder, "history"))
    show("Time, and in brackets as a multiple of `python -c pass`", ["", "installed", "zipapp"], [*rows, log_speed()])
