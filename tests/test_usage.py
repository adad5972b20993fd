"""Each job's CPU time and peak memory, and what the report makes of slots."""

import json
import re
import sys

import pytest

from tests.support import until

MB = 1 << 20
# It fills memory, works for a while, and then stays until it is let go. With `fork`, four processes share that memory.
HOG = """import os, sys, time
data = b"x" * (int(sys.argv[1]) << 20)
children = [os.fork() or None for _ in range(2 * ("fork" in sys.argv))]
while time.process_time() < float(sys.argv[2]):
    pass
open(f"ready.{os.getpid()}", "w").close()
while "stay" in sys.argv and not os.path.exists("go"):
    time.sleep(0.02)
"""


def define(chain, text):
    return chain.write("hog.py", HOG).define(text.replace("HOG", f"{sys.executable} -IS hog.py"))


def test_figures_are_in_the_marker_status_history_and_report(either):
    chain = define(either, '[big] | run = "HOG 200 0.5; true" | [tiny] | run = "true" | [join] | after = "big"')
    chain.run("start")
    big, tiny, join = chain.status()["jobs"].values()
    assert 200 * MB < big["memory"] < 230 * MB and 0.5 <= big["cpu"] <= big["duration"] + 0.05
    assert 0 < tiny["memory"] < 8 * MB and tiny["cpu"] < 0.1, "the wrapper's own size does not count"
    assert join["cpu"] is join["memory"] is None
    assert (chain.marker("big_end")["memory"], chain.marker("big_end")["cpu"]) == (
        str(big["memory"]),
        f"{big['cpu']:.3f}s",
    )
    assert re.search(r"big +\S+ +cpu \S+ +2\d\d MiB", chain.run("status"))
    assert re.search(r"<td class=number>2\d\d MiB", chain.run("report"))
    chain.run("start")
    assert len(re.findall(r"2\d\d MiB", chain.run("history", "big"))) == 2
    earlier = json.loads(chain.run("history", "big", "--json"))[0]
    assert (earlier["cpu"], earlier["memory"]) == (big["cpu"], big["memory"])


@pytest.mark.parametrize(
    ("run", "processes"),
    [("HOG 100 0.3 stay | HOG 100 0.3 stay", 2), ("HOG 200 0.3 stay fork", 4)],
    ids=["sum", "shared"],
)
def test_a_running_job_shows_all_its_processes_and_keeps_them_when_it_is_killed(chain, run, processes):
    master = define(chain, f'[a] | run = "{run.replace(" | ", "|")}"').spawn("start")
    until(lambda: len(list(chain.root.glob("ready.*"))) == processes)
    live = chain.status()["jobs"]["a"]
    assert live["state"] == "running" and re.search(r"running +a +\S+ +cpu \S+ +2\d\d MiB", chain.run("status"))
    chain.run("kill", "a")
    master.ends(1)
    for job in (live, chain.status()["jobs"]["a"]):
        assert 200 * MB < job["memory"] < 250 * MB and job["cpu"] > 0.25 * processes


def test_attempts_add_up_their_time_and_the_next_job_in_the_wrapper_begins_at_nothing(chain):
    define(
        chain,
        """[a] | run = "HOG $((150 / VSLS_ATTEMPT)) 0.3; [ $VSLS_ATTEMPT = 2 ]" | retries = 1
        [b] | GATE | after = "a" | [master] | lost_after = 1""",
    )
    master = chain.spawn("start")
    chain.began("b")
    a, b = chain.status()["jobs"].values()
    assert a["cpu"] >= 0.6 and 150 * MB < a["memory"] < 180 * MB and b["memory"] < 20 * MB
    chain.open()
    master.ends()


@pytest.mark.parametrize(
    ("keys", "starts", "said"),
    [
        (
            "",
            (0, 10, 20, 30),
            "2 instead of 1 slot it would have ended about 20m sooner, and with any number at most 30m",
        ),
        ('wait_for = "jobs"', (0, 10, 20, 30), "about 20m sooner"),
        ("", (0, 0, 10, 10), "4 instead of 2 slots it would have ended about 10m sooner, and more would gain no more"),
        ("parallel = 1", (0, 10, 20, 30), "would have gained nothing"),
        ("", (0, 10, 20, 50), "would have gained nothing"),
    ],
    ids=["slots", "file was there", "a host joined", "parallel", "held"],
)
def test_the_report_says_what_more_slots_would_have_gained(chain, keys, starts, said):
    chain.define(f'[master] | slots = 1 | [a] | NOTE | each = "1..4" | {keys}').run("start")
    for item, minute in enumerate(starts, 1):
        chain.write(f"status/a.{item}_start", f"time: 2030-01-01T00:{minute:02}:00+00:00\n")
        chain.write(f"status/a.{item}_end", "duration: 600s\ntoken: x\n")
    assert said in chain.run("report")
