"""Two hosts on NFS v4, inside the tests' lab. Its guest is slow, so only compare figures with each other."""

from __future__ import annotations

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from tools.bench.common import (
    ENVIRONMENT,
    VSLS,
    check_work,
    graph_of,
    in_lab,
    moment_of,
    show,
    timed,
    toml_of,
    until,
    workplace,
)

STAMPS = Path("/dev/shm/stamps")
QUIET, WINDOW = 60, 24  # seconds
SLEEP = 'run = "exec sleep 1000"'
# What each run waits for, and the command from the other host that ends the wait.
WAITS = {
    "a hold": ("[a]\n[master]\n", "cancel"),
    "a file": ('[a]\neach = "1..50"\nwait_for = "in/$VSLS_ITEM"\n', "cancel"),
    "16 running jobs": (f'[a]\neach = "1..16"\n{SLEEP}\n', "kill"),
    "a retry": ('[a]\nrun = "false"\nretries = 1\nretry_delay = "1h"\n', "cancel"),
    "4 jobs on a host that has joined": (f'[a]\neach = "1..4"\nhost = "c"\n{SLEEP}\n', "kill"),
}


def on(host: str, folder: Path, *words: str) -> subprocess.Popen[bytes]:
    own_name = ["unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"', host]
    return subprocess.Popen([*own_name, *VSLS, *words], cwd=folder, env=ENVIRONMENT, stdout=subprocess.DEVNULL)


def requests_served() -> int:
    return next(
        int(line.split()[1]) for line in Path("/proc/net/rpc/nfsd").read_text().splitlines() if line.startswith("rpc")
    )


def requests_by(mount: Path) -> int:
    stats = Path("/proc/self/mountstats").read_text().partition(f" mounted on {mount} ")[2].partition("\ndevice")[0]
    return sum(int(line.split()[1]) for line in stats.partition("per-op statistics")[2].splitlines() if ":" in line)


def cost(size: int) -> Iterator[list[str]]:
    graph = graph_of("independent", size)
    with workplace({"jobs/all.toml": toml_of(graph)}, os.environ["A"]) as folder:
        for which in ("a first run", "the next run, which archives it"):
            before, seconds = requests_served(), timed([*VSLS, "start"], folder)
            requests = requests_served() - before
            check_work(folder, graph)
            (folder / "ledger").unlink()
            yield [f"each of {size:,} jobs, {which}", f"{seconds / size * 1000:.0f} ms, {requests / size:.0f} requests"]


def handing_on() -> Iterator[list[str]]:
    jobs = "".join(
        f'[j{at}]\nstep = "step.sh"\nhost = "{"ab"[at % 2]}"\n' + f'after = "j{at - 1}"\n' * bool(at)
        for at in range(12)
    )
    files = {"jobs/all.toml": jobs, "step.sh": f"#!/bin/bash\necho $EPOCHREALTIME >>{STAMPS}\n"}
    with workplace(files, os.environ["A"]) as here:
        master = on("a", here, "start")
        until(lambda: (here / "status/master_start").exists())
        assert (on("b", Path(os.environ["B"], here.name), "join").wait(), master.wait()) == (0, 0)
    times = list(map(float, STAMPS.read_text().split()))[1:]
    gaps = [later - earlier for earlier, later in zip(times, times[1:])]
    yield [
        "from a parent's end to its child's start on the other host",
        f"{median(gaps):.2f} s, at worst {max(gaps):.2f} s",
    ]


def own_mount(kept: ExitStack) -> Path:
    """Another client of the server, so that runs can wait side by side and be counted apart."""
    source = next(line.split()[0] for line in Path("/proc/mounts").read_text().splitlines() if os.environ["A"] in line)
    (mount := Path(os.environ["LAB"], os.urandom(4).hex())).mkdir()
    subprocess.run(["mount", "-t", "nfs4", "-o", "nosharecache", source, mount], check=True)
    kept.callback(subprocess.run, ["umount", "-l", mount])
    return mount


def waiting() -> Iterator[list[str]]:
    with ExitStack() as kept:
        runs = {}
        for what, (text, _) in WAITS.items():
            files = {"jobs/all.toml": text, "in/.keep": "", **({"status/a_hold": ""} if what == "a hold" else {})}
            name, mount = kept.enter_context(workplace(files, os.environ["A"])).name, own_mount(kept)
            runs[what] = name, mount, [on("a", mount / name, "start")]
            until((mount / name / "status/master_start").exists)
            runs[what][2].extend([on("c", mount / name, "join")] if "joined" in what else [])
        waiter_mount = own_mount(kept)
        waiter = on("b", waiter_mount / runs["a hold"][0], "wait")
        time.sleep(QUIET)
        mounts = [*(mount for _, mount, _ in runs.values()), waiter_mount]
        before = list(map(requests_by, mounts))
        time.sleep(WINDOW)
        *rates, of_waiter = ((requests_by(mount) - count) / WINDOW for mount, count in zip(mounts, before))
        for rate, (what, (name, _, processes)) in zip(rates, runs.items()):
            there, command = Path(os.environ["B"], name), WAITS[what][1]
            on("b", there, command).wait()
            assert {process.wait() for process in processes} == {3}
            markers = {marker.name: moment_of(marker) for marker in there.glob("status/[!.]*") if marker.stat().st_size}
            ordered = markers.get("master_kill", markers["master_cancel"])
            delay = min(at for name, at in markers.items() if name.endswith("_fail")) - ordered
            yield [f"a run that waits for {what}", f"{rate:.1f} requests a second; `{command}` acts in {delay:.1f} s"]
        assert waiter.wait() == 3
        yield ["`vsls wait`", f"{of_waiter:.1f} requests a second"]


def main() -> None:
    in_lab("nfs", __name__)


if __name__ == "__main__":
    show("NFS v4 with default mount options", ["", ""], [*cost(200), *handing_on(), *waiting()])
