"""A full disk, limits, and faults in vsls itself."""

import os
import signal
from contextlib import suppress

import pytest

from tests.support import call, is_alive, kill, require, until


@pytest.fixture(params=["size=1m", "nr_inodes=200"])
def small(chain, request):
    require(os.geteuid() == 0, "root")
    call("mount", "-t", "tmpfs", "-o", f"{request.param},mode=755", "none", chain.root)
    chain.side = chain.scratch
    yield chain
    chain.kill_everything()
    call("umount", "-l", chain.root)


def fill(chain):
    with suppress(OSError):
        for number in range(300):
            chain.write(f"filler/{number}", bytes(4096))


@pytest.mark.labs
@pytest.mark.parametrize("how", ["kill", "kill a", "signals", "cancel"])
def test_a_run_on_a_full_disk_can_be_stopped_and_ends(small, how):
    master = small.define('[a] | GATE | [b] | NOTE | after = "a"').spawn("start")
    small.began("a")
    fill(small)
    if how == "signals":
        kill(master.pid, signal.SIGINT)
        small.shows("master_cancel")
        kill(master.pid, signal.SIGINT)
    else:
        small.run(*how.split())
    if how == "cancel":
        small.open()
    master.ends(1 if how == "kill a" else 3)
    assert small.states() == {"a": "done" if how == "cancel" else "failed", "b": "blocked"}


@pytest.mark.labs
def test_on_a_full_disk_late_is_told_and_neither_output_nor_marker_is_lost(small):
    small.define(
        f'[master] | late = 3600 | [notify.x] | run = "cat >>{small.side}/told" | '
        f"[a] | run = 'sh steps/gate.sh; seq 50000; touch {small.side}/printed'"
    )
    master = small.spawn("start", leap=3600)
    small.began("a")
    fill(small)
    small.run("hold", "a"), small.run("release", "a"), fill(small)
    small.leap(), small.open()
    until(lambda: (small.side / "printed").exists() and any("late" in line for line in small.lines("told")))
    call("rm", "-r", small / "filler")
    master.ends()
    assert len(small.log("a").split()) == 50000


def test_a_lock_whose_release_meets_a_full_disk_is_released(chain):
    chain.define('[a] | NOTE | lock = "x"').run("start", fail=[r"^link .*/locks/.*\.free", "ENOSPC", 1, "before"])
    assert (chain.scratch / "failed").exists()
    assert [path.name for path in chain.root.glob("runs/latest/.live/locks/*/*.free")] == ["1.free"]


@pytest.mark.parametrize("error", ["EAGAIN", "ENOMEM"])
def test_a_step_that_cannot_be_spawned_for_a_while_waits_and_uses_no_attempt(chain, error):
    chain.define("[a] | run = 'echo $VSLS_ATTEMPT'").run("start", fail=["^posix_spawn .*bash", error, 3, "before"])
    assert chain.log("a") == "1\n"


@pytest.mark.parametrize(
    ("broken", "logged"),
    [
        ("taking a job", "ZeroDivisionError"),
        ("making a wrapper", "KeyError"),
        ("publishing an outcome", "IndexError"),
        ("a wrapper's life", None),
    ],
)
@pytest.mark.parametrize("command", ["start", "job a"])
def test_a_fault_in_the_wrapper_fails_the_run_and_its_traceback_is_logged(chain, command, broken, logged):
    master = chain.define("[a] | NOTE").spawn(*command.split(), without=[broken])
    assert master.wait(60) == 1
    assert chain.states() == {"a": "failed"}
    assert logged in chain.log("a").partition("Traceback")[2] if logged else "wrapper died" in chain.reason("a")


def test_a_fault_while_a_message_is_sent_is_logged_and_the_message_stays(chain):
    chain.define('[notify.x] | run = "cat" | [a] | run = "false"').run("start", code=1, without=["sending"])
    until(lambda: "ZeroDivisionError" in chain.lines(".vsls/faults.log"))
    assert chain.status()["unsent"]


def test_a_log_that_can_never_be_opened_fails_its_job(chain):
    chain.define('[a] | run = "mkdir runs/latest/b.log" | [b] | NOTE | after = "a"').run("start", code=1)
    assert "b.log: Is a directory" in chain.reason("b")


@pytest.mark.parametrize("limits", ["-x 100", "-x 0 -m 8000000", "-x 1 -m 8000000 -R 100"])
def test_a_timeout_reaches_a_detached_child_whatever_limits_are_set(chain, limits):
    chain.prefix = ["bash", "-c", f'ulimit {limits}; exec "$@"', "-"]
    master = chain.define(
        "[master] | slots = 1 | [daemon] | run = 'sleep 1000 & echo $! >daemon' | "
        "[a] | timeout = 3600 | run = '(setsid sleep 1000 & echo $! >child); sh steps/gate.sh'"
    ).spawn("start", leap=3600)
    chain.began("a")
    chain.leap()
    master.ends(1)
    assert (is_alive(chain.lines("child")[0]), is_alive(chain.lines("daemon")[0])) == (False, True)


@pytest.mark.long
def test_a_backfill_does_not_grow(chain):
    chain.define(
        '[master] | schedule = "@daily" | keep = 1 | [many] | each = "1..5000" | after = "a" | '
        "[a] | run = 'grep VmRSS /proc/$PPID/status >>sizes; false'"
    ).run("backfill", "2020-01-01", "2020-01-20", code=1)
    sizes = [int(line.split()[1]) for line in chain.lines("sizes")]
    assert sizes[-1] < sizes[2] * 1.3


def test_many_jobs_that_undo_many_take_linear_time(chain):
    chain.define(
        '[a] | run = "false" | [do] | each = "1..15000" | after = "a" | [undo] | each = "1..15000" | undoes = "do"'
    )
    chain.run("start", code=1)  # in quadratic time, this is beyond our patience
    assert "undo.15000_skip" in chain.markers()
