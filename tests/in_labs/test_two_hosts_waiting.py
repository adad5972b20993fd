"""Run inside the nfs, gluster and sshfs labs. A leap of the timers stands for ten quiet minutes."""

import os
import time
from pathlib import Path

import pytest

from tests.support import until

QUIET = {"leap": 600}


def requests_served():
    return int(Path("/proc/net/rpc/nfsd").read_text().partition("\nrpc ")[2].split()[0])


def requests_in(seconds):
    before = requests_served()
    time.sleep(seconds)
    return requests_served() - before


def go_quiet(host):
    """Long enough for the look that is due, so that what follows meets a run that has backed off."""
    time.sleep(1)
    host.leap()
    time.sleep(2)


def test_a_quiet_run_spares_the_server_and_still_hears_of_a_touched_cancel(hosts):
    a, b = hosts
    master = (
        a.define("""[held] | NOTE | [files] | NOTE | each = "1..20" | wait_for = "in/$VSLS_ITEM" | [runs] | GATE
        [again] | run = "false" | retries = 1 | retry_delay = "1h" """)
        .write("status/held_hold")
        .spawn("start", **QUIET)
    )
    a.write("in/.keep").began("runs")
    a.shows("again_start")
    go_quiet(a)
    if os.environ["VSLS_TEST_LAB"].startswith("nfs"):
        until(lambda: requests_in(5) <= 4 * 5)
    b.write("status/master_cancel").shows("again_fail")
    a.open()
    master.ends(3)


@pytest.mark.parametrize("command", ["rerun", "release", "kill"])
def test_a_quiet_run_comes_back_for_a_command_from_the_other_host(hosts, command):
    a, b = hosts
    a.define("[rerun] | NOTE | [release] | NOTE | [kill] | GATE").write("status/release_hold")
    master = a.spawn("start", **QUIET)
    a.shows("rerun_end", "kill_start")
    go_quiet(a)
    b.run(command, command)
    until(lambda: len(a.begun()) == 3 or "kill_fail" in b.markers())
    assert master.poll() is None


def test_a_wrapper_without_a_master_hears_of_a_kill_and_shows_its_usage_to_the_other_host(hosts):
    a, b = hosts
    a.define("[a] | GATE").spawn("start", **QUIET)
    a.began("a")
    b.shows("a_start")
    a.prefix = [*a.prefix, "sh", "-c", f"kill -9 {a.marker('master_start')['pid']}"]
    a.run()
    go_quiet(a)
    assert until(lambda: b.status()["jobs"]["a"]["memory"]) < 20 << 20
    b.write("status/a_kill").shows("a_fail")


def test_a_quiet_run_still_finds_out_that_the_holder_of_another_chains_lock_is_lost(hosts):
    a, b = hosts
    b.write(
        "other/jobs/a.toml",
        f'[master]\nlost_after = 2\n[a]\nrun = "echo begin far >>{a.side}/ledger; sleep 1000"\nlock = "../db"',
    )
    b.spawn("-C", "other", "start")
    a.began("far")
    master = a.define('[near] | NOTE | lock = "./db"').spawn("start", **QUIET)
    until(lambda: "master_start" in a.markers() and "held by a" in a.reason("near"))
    go_quiet(a)
    b.kill_everything()
    master.ends()


def test_a_quiet_wait_sees_the_run_end(hosts):
    a, b = hosts
    master = a.define("[a] | GATE").spawn("start")
    b.shows("a_start")
    waiter = b.spawn("wait", **QUIET)
    go_quiet(b)
    a.open()
    master.ends(), waiter.ends()
