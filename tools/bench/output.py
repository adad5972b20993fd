"""A step that prints 250 MB: through vsls's pipe, and straight into a file."""

from __future__ import annotations

import sys
from pathlib import Path
from statistics import median

from tools.bench.common import PLACES, VSLS, ZIPAPP, show, timed, workplace

WRITERS = {
    "`head -c`, 8 kB at a time": "head -c 256M /dev/zero",
    "`awk`, lines of 100 bytes, buffered": "awk 'BEGIN { s = sprintf(\"%99s\", 1); for (;n++ < 2684354;) print s }'",
    "`dd`, 1 kB at a time": "dd if=/dev/zero bs=1k count=256k status=none",
    "`dd`, 1 MB at a time": "dd if=/dev/zero bs=1M count=256 status=none",
}
# The step times itself, so that starting vsls is not counted.
STEP = """#!/bin/bash
began=$EPOCHREALTIME; {}; echo "$began $EPOCHREALTIME $(grep VmHWM /proc/$PPID/status)" >took
"""


def once(command: list[str], folder: Path) -> tuple[float, int]:
    """The step's time, and its parent's peak memory in kB."""
    timed(command, folder)
    for log in (folder / "direct.log", folder / "runs/latest/a.log"):
        if log.exists():
            if log.stat().st_size < 25 * 10**7:
                sys.exit(f"{log} is incomplete")
            log.unlink()
    began, ended, _, memory, _ = (folder / "took").read_text().split()
    return float(ended) - float(began), int(memory)


def main() -> None:
    rows, peak = [], 0
    for name, writer in WRITERS.items():
        row = [name]
        for place in PLACES:
            with workplace({"jobs/a.toml": '[a]\nstep = "step.sh"\n', "step.sh": STEP.format(writer)}, place) as folder:
                commands = (["sh", "-c", "./step.sh >>direct.log"], [*VSLS, "start"], [*ZIPAPP, "start"])
                direct, *ours = zip(*([once(command, folder) for command in commands] for _ in range(3)))
            base = median(seconds for seconds, _ in direct)
            row += [f"{base:.2f} s", " / ".join(f"{median(took for took, _ in runs) / base:.2f}" for runs in ours)]
            peak = max(peak, *(memory for runs in ours for _, memory in runs))
        rows.append(row)
    head = [f"{place}, {what}" for place in PLACES for what in ("into a file", "installed / zipapp")]
    show(
        f"250 MB of output, as a multiple of the time into a file; the wrapper peaked at {peak >> 10} MB",
        ["", *head],
        rows,
    )
