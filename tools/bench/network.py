"""Two hosts on NFS v4, inside the tests' lab. Its guest is slow, so only compare figures with each other."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from tools.bench.common import ENVIRONMENT, ROOT, VSLS, check_work, graph_of, show, timed, toml_of, until, workplace


def on(host: str, folder: Path, *words: str) -> subprocess.Popen[bytes]:
    own_name = ["unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"', host]
    return subprocess.Popen([*own_name, *VSLS, *words], cwd=folder, env=ENVIRONMENT, stdout=subprocess.DEVNULL)


def requests_served() -> int:
    return next(
        int(line.split()[1]) for line in Path("/proc/net/rpc/nfsd").read_text().splitlines() if line.startswith("rpc")
    )


def cost(size: int) -> list[str]:
    graph = graph_of("independent", size)
    with workplace({"jobs/all.toml": toml_of(graph)}, os.environ["A"]) as folder:
        before, seconds = requests_served(), timed([*VSLS, "start"], folder)
        requests = requests_served() - before
        check_work(folder, graph)
    return [f"each of {size:,} jobs", f"{seconds / size * 1000:.0f} ms, {requests / size:.0f} requests"]


def two_hosts() -> list[list[str]]:
    stamps = Path("/dev/shm/stamps")
    jobs = "".join(
        f'[j{at}]\nstep = "step.sh"\nhost = "{"ab"[at % 2]}"\n' + f'after = "j{at - 1}"\n' * bool(at)
        for at in range(12)
    )
    files = {"jobs/all.toml": jobs, "step.sh": f"#!/bin/bash\necho $EPOCHREALTIME >>{stamps}\n", "status/j0_hold": ""}
    with workplace(files, os.environ["A"]) as here:
        there, master = Path(os.environ["B"], here.name), on("a", here, "start")
        until(lambda: "master_start" in os.listdir(here / "status"))
        time.sleep(2)
        before = requests_served()
        time.sleep(20)
        idle = (requests_served() - before) / 20
        joined = on("b", there, "join")
        time.sleep(5)
        (there / "status/j0_hold").unlink()
        released = time.time()
        assert (master.wait(), joined.wait()) == (0, 0)
    times = list(map(float, stamps.read_text().split()))
    gaps = [later - earlier for earlier, later in zip(times, times[1:])]
    return [
        [
            "from a parent's end to its child's start on the other host",
            f"{median(gaps):.2f} s, at worst {max(gaps):.2f} s",
        ],
        ["from removing a hold on the other host to the job's start", f"{times[0] - released:.2f} s"],
        ["a run that only waits", f"{idle:.0f} requests a second"],
    ]


def main() -> None:
    if subprocess.run([ROOT / "tests/labs/nfs", sys.executable, "-m", __name__], cwd=ROOT).returncode not in (0, 77):
        sys.exit("the NFS part failed")


if __name__ == "__main__":
    show("NFS v4 with default mount options", ["", ""], [cost(200), cost(2000), *two_hosts()])
