"""What waiting costs, and how soon it ends."""

from __future__ import annotations

import os
import subprocess
import time
from pathlib import Path
from statistics import median

from tools.bench.common import (
    VSLS,
    ZIPAPP,
    graph_of,
    kilobytes,
    moment_of,
    show,
    spawn,
    timed,
    toml_of,
    until,
    workplace,
)

STAMPED = '#!/bin/bash\necho $EPOCHREALTIME >>"$1"; sleep 0.05; echo $EPOCHREALTIME >>"$1"\n'


def share_of_a_core(pid: int, seconds: float) -> float:
    def used() -> float:
        children = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[13:15]
        return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9 + sum(map(int, children)) / os.sysconf(
            "SC_CLK_TCK"
        )

    before = used()
    time.sleep(seconds)
    return (used() - before) / seconds


def idle_master() -> str:
    with workplace(
        {"jobs/all.toml": toml_of(graph_of("line", 1000)), "step.sh": "#!/bin/sh\nexec sleep 1000\n"}
    ) as folder:
        master = spawn(folder, "start")
        until((folder / "status/j0_start").exists)
        share, megabytes = share_of_a_core(master.pid, 8), kilobytes(master.pid, "status", "VmHWM") / 1024
        timed([*VSLS, "kill"], folder)
        master.wait()
    return f"{share:.2%} of a core, {megabytes:.0f} MB"


def handover(key: str, chains: int) -> str:
    with workplace({"step.sh": STAMPED}) as shared:
        job = f'[a]\nstep = "{shared}/step.sh"\nargs = "{shared}/stamps"\neach = "1..20"\n{key}\n'
        for number in range(chains):
            (shared / f"{number}/jobs").mkdir(parents=True)
            (shared / f"{number}/jobs/a.toml").write_text(job)
        masters = [spawn(shared / str(number), "start") for number in range(chains)]
        assert not any(master.wait() for master in masters)
        stamps = list(map(float, (shared / "stamps").read_text().split()))
    gaps = [began - ended for ended, began in zip(stamps[1::2], stamps[2::2])]
    return f"{median(gaps) * 1000:.0f} ms, at worst {max(gaps) * 1000:.0f} ms"


def after_script(program: list[str]) -> str:
    gaps = []
    for round in range(5):
        with workplace({"step.sh": STAMPED, "jobs/a.toml": '[a]\nstep = "step.sh"\nargs = "a"\nflock = "f"'}) as folder:
            script = subprocess.Popen(["flock", "f", "sh", "-c", f"sleep 0.5{round}; ./step.sh script"], cwd=folder)
            until((folder / "f").exists)
            timed([*program, "start"], folder)
            script.wait()
            gaps.append(
                float((folder / "a").read_text().split()[0]) - float((folder / "script").read_text().split()[1])
            )
    return f"{median(gaps) * 1000:.0f} ms, at worst {max(gaps) * 1000:.0f} ms"


def main() -> None:
    # It has until the next full minute to wait, which the other rows fill.
    with workplace({"jobs/all.toml": '[master]\nschedule = "* * * * *"\n[a]\nstep = "step.sh"\n'}) as folder:
        spawn(folder, "serve")
        rows = [
            ["a master of 1,000 jobs that only waits", idle_master()],
            ["from one step's end to the next one's start, `parallel = 1`", handover("parallel = 1", 1)],
            ["the same under a `lock` that two chains share", handover('lock = "../db"', 2)],
            ["from a script's end to the start of a job that waited for its `flock`", after_script(VSLS)],
            ["the same from the zipapp", after_script(ZIPAPP)],
        ]
        until((folder / "status/master_end").exists)
        late = moment_of(folder / "status/master_start") % 60
        timed([*VSLS, "serve", "--stop"], folder)
    rows.append(["`serve`: from the scheduled time to `master_start`", f"{late * 1000:.0f} ms"])
    show("Waiting", ["", ""], rows)
