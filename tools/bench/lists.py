"""Lists that are made during the run: how soon, at what cost, and beside a Snakemake checkpoint."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from statistics import median

from tools.bench.common import SLOTS, VSLS, ZIPAPP, show, timed, workplace
from tools.bench.sizes import HEAD, start_watched

STEP = 'step = "step.sh"\nargs = "$VSLS_JOB"\n'
SPLIT = "mkdir -p chunks; seq 1000 | split -a 3 -l 1 - chunks/"
WORK = '#!/bin/sh\nread -r line <"chunks/$1"; echo "$line" >"$2"\n'
CHUNKS = f"""{HEAD}[split]\nrun = "mkdir done; {SPLIT}"
[work]\nafter = "split"\neach_file = "chunks/*"\nstep = "step.sh"\nargs = ["$VSLS_ITEM", "done/$VSLS_ITEM"]
[merge]\nafter = "work"\nrun = "cat done/* >merged"
"""
SNAKEFILE = f"""
def done(wildcards):
    return expand("done/{{chunk}}", chunk=sorted(set(os.listdir(checkpoints.split.get().output[0])) - HIDDEN))
HIDDEN = {{".snakemake_timestamp"}}
rule merge:
    input: done
    output: "merged"
    shell: "cat done/* >merged"
checkpoint split:
    output: directory("chunks")
    shell: "{SPLIT}"
rule work:
    input: "chunks/{{chunk}}"
    output: "done/{{chunk}}"
    shell: "./step.sh {{wildcards.chunk}} {{output}}"
"""


def moment_of(marker: Path) -> float:
    return datetime.fromisoformat(re.findall(r"time: (.*)", marker.read_text())[0]).timestamp()


def chunks(command: list[object], files: dict[str, str], place: str, kept: ExitStack) -> tuple[float, float]:
    """The whole time, and for vsls that from the parent's end to the first item's start."""
    folder = kept.enter_context(workplace({**files, "step.sh": WORK}, place))
    os.sync()
    seconds = timed(command, folder)
    assert (folder / "merged").read_text().split() == [str(number) for number in range(1, 1001)]
    starts = [moment_of(marker) for marker in folder.glob("status/work.*_start")]
    return seconds, min(starts) - moment_of(folder / "status/split_end") if starts else 0


def against_snakemake(kept: ExitStack) -> Iterator[list[str]]:
    snakemake: list[object] = ["snakemake", f"-c{SLOTS}", "--quiet", "all", "--scheduler", "greedy"]
    for place in ("tmpfs", "disk"):
        theirs = chunks(snakemake, {"Snakefile": SNAKEFILE}, place, kept)[0]
        for name, program in (("installed", VSLS), ("zipapp", ZIPAPP)):
            ours, delays = zip(*(chunks([*program, "start"], {"jobs/all.toml": CHUNKS}, place, kept) for _ in range(5)))
            delay = f"{median(delays) * 1000:.0f} ms, at worst {max(delays) * 1000:.0f}"
            yield [f"{place}, {name}", delay, f"{median(ours):.2f} s", f"{theirs:.1f} s ({theirs / median(ours):.1f})"]


def cost(files: dict[str, str], jobs: int) -> tuple[float, float]:
    """Microseconds for each job, and the master's peak in MB."""
    with workplace(files) as folder:
        seconds, megabytes = start_watched(folder)
        assert len(set((folder / "ledger").read_text().split())) == jobs
    return seconds / jobs * 1e6, megabytes


def long_lists(size: int) -> dict[str, tuple[float, float]]:
    lines = "".join(f"{number}\n" for number in range(size))
    sheet = "id,name,reads,group\n" + "".join(f"{n},name {n},in/{n}.fq,{n % 7}\n" for n in range(size))
    chains = {
        "`each`, written": {"jobs/all.toml": f'{HEAD}[a]\n{STEP}each = "1..{size}"\n'},
        "`each_line`": {"jobs/all.toml": f'{HEAD}[a]\n{STEP}each_line = "list"\n', "list": lines},
        "`each_row`, 4 columns": {"jobs/all.toml": f'{HEAD}[a]\n{STEP}each_row = "list"\n', "list": sheet},
    }
    return {name: cost(files, size) for name, files in chains.items()}


def many_lists(tables: int, in_line: bool) -> str:
    after = [f'after = "t{number - 1}"\n' * (in_line and number > 0) for number in range(tables)]
    text = "".join(f'[t{number}]\n{STEP}each_line = "list"\n{after[number]}' for number in range(tables))
    return f"{cost({'jobs/all.toml': HEAD + text, 'list': chr(10).join('abc')}, tables * 3)[0]:.0f} µs"


def main() -> None:
    with ExitStack() as kept:  # as in peers.py
        head = ["", "first item after", "vsls", "Snakemake checkpoint"]
        show("Split, 1,000 chunks, merge", head, against_snakemake(kept))
    small, large = long_lists(2000), long_lists(100_000)
    rows = [
        [
            name,
            *(
                f"{at[name][0]:.0f} µs ({at[name][0] / next(iter(at.values()))[0]:.2f}), {at[name][1]:.0f} MB"
                for at in (small, large)
            ),
        ]
        for name in small
    ]
    show(
        "One list: time for each job, as a multiple of a written list's, and memory",
        ["items", "2,000", "100,000"],
        rows,
    )
    sizes = (100, 1000, 10_000)
    rows = [[name, *(many_lists(size, name == "in a line") for size in sizes)] for name in ("independent", "in a line")]
    show("Jobs that each make a list of three: time for each item", ["lists", *(f"{size:,}" for size in sizes)], rows)
