"""A folder of chains that have each run once, with the schedules of a mixed crontab."""

from __future__ import annotations

import random
import time
from pathlib import Path

from tools.bench.common import VSLS, beside_bare_python, kilobytes, show, spawn, timed, workplace
from tools.bench.waiting import share_of_a_core


def files_of(size: int) -> dict[str, str]:
    """None is due within the hour."""
    rng, files = random.Random(size), {}
    for number in range(size):
        hour = (time.localtime().tm_hour + rng.randint(2, 22)) % 24
        times = f"{rng.randrange(60)} {hour} {rng.choice(['* * *', '* * *', '* * 1-5', '1 * *', '* * 0'])}"
        master = f'[master]\nschedule = "{times}"\nfirst = "now"\nkeep = 200\n'
        files[f"c{number}/jobs/chain.toml"] = f'{master}[a]\nstep = "../step.sh"\n[b]\nrun = "true"\nafter = "a"\n'
        files[f"c{number}/jobs/notify.toml"] = '[notify.mail]\nmail = "ops@example.org"\n'
    return files


def compare(folder: Path, *words: str) -> str:
    bare, *ours = beside_bare_python(folder, words, 3)
    return f"{ours[0] * 1000:.0f} ms ({ours[0] / bare:.1f} / {ours[1] / bare:.1f})"


def figures(size: int) -> dict[str, str]:
    with workplace(files_of(size)) as folder:
        found = {"a `tick` that runs them all": f"{timed([*VSLS, 'tick'], folder):.1f} s"}
        timed([*VSLS, "tick"], folder)
        found["idle `tick`"] = compare(folder, "tick")
        for words in ("status", "status --prometheus"):
            found[f"`{words}`"] = compare(folder, *words.split())
        server = spawn(folder, "serve")
        time.sleep(2)
        share, megabytes = share_of_a_core(server.pid, 10), kilobytes(server.pid, "status", "VmHWM") / 1024
        timed([*VSLS, "serve", "--stop"], folder)
    return {**found, "idle `serve`": f"{share:.2%} of a core, {megabytes:.0f} MB"}


def main() -> None:
    small, large = figures(100), figures(1000)
    title = "A folder of chains; in brackets as a multiple of `python -c pass`, installed / zipapp"
    show(title, ["chains", "100", "1,000"], ([name, small[name], large[name]] for name in small))
