"""Lists that are made during the run: how soon their items start, and beside a Snakemake checkpoint."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack
from statistics import median

from tools.bench.common import HEAD, SLOTS, VSLS, ZIPAPP, moment_of, show, timed, workplace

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
    theirs = chunks(snakemake, {"Snakefile": SNAKEFILE}, "disk", kept)[0]
    for name, program in (("installed", VSLS), ("zipapp", ZIPAPP)):
        ours, delays = zip(*(chunks([*program, "start"], {"jobs/all.toml": CHUNKS}, "disk", kept) for _ in range(3)))
        delay = f"{median(delays) * 1000:.0f} ms, at worst {max(delays) * 1000:.0f}"
        yield [name, delay, f"{median(ours):.2f} s", f"{theirs:.1f} s ({theirs / median(ours):.1f})"]


def main() -> None:
    with ExitStack() as kept:  # as in peers.py
        head = ["", "first item after", "vsls", "Snakemake checkpoint"]
        show("Split, 1,000 chunks, merge", head, against_snakemake(kept))
