"""Run inside the nfs, gluster and sshfs labs."""

import os
import signal
import subprocess
import time
from pathlib import Path
from subprocess import PIPE

import pytest

from tests.episodes.operator import Operator
from tests.in_labs.conftest import fresh_listing
from tests.places import USES_PLACE, places_in, with_places
from tests.rules import needs_rule
from tests.support import kill, most_at_once, until

LAB = os.environ.get("VSLS_TEST_LAB", "")
SOON = "[master] | lost_after = 3 | grace = 0.2 | "
PAIR = '[far] | GATE | host = "host-b" | [near] | GATE | host = "host-a" | [last] | NOTE | after = ["far", "near"]'


def both_running(a, b, text=PAIR, settings=SOON, **rig):
    master = a.define(settings + text).spawn("start", **rig)
    b.shows("master_start")
    joined = b.spawn("join")
    a.began("far", "near")
    return master, joined


def test_check_says_that_it_is_safe(hosts):
    assert "safe from any number of hosts" in hosts[0].define("[a]").run("check")


def test_racing_starts_admit_one(hosts):
    a, b = hosts
    a.define("[a] | GATE")
    for round in (1, 2):
        rivals = [host.spawn("start") for host in hosts * 2]
        until(lambda rivals=rivals: sum(rival.poll() is not None for rival in rivals) == 3)
        a.open()
        assert sorted(rival.ends(None) and rival.returncode for rival in rivals) == [0, 4, 4, 4]
        assert len(a.begun()) == round
        (a.side / "go/all").unlink()


def test_hundreds_of_shared_jobs_each_run_once_with_clocks_an_hour_apart(hosts):
    a, b = hosts
    b.rig["skew"] = 3600
    many = (
        ' | [one] | NOTE | each = "1..100" | after = "last" | [two] | NOTE | each = "1..100" | after = "one.$VSLS_ITEM"'
    )
    master, joined = both_running(a, b, PAIR + many, "[master] | slots = 3 | ")
    a.open()
    master.ends(), joined.ends()
    ledger = a.lines()
    assert len(a.begun()) == len(set(a.begun())) == 203
    assert all(ledger.index(f"end one.{item}") < ledger.index(f"begin two.{item}") for item in range(1, 101))
    assert {job["host"] for name, job in b.status()["jobs"].items() if "." in name} == {"host-a", "host-b"}


def test_one_host_reads_at_once_the_lists_values_and_steps_that_the_other_writes(hosts):
    a, b = hosts
    # Each job reads what the other host has just replaced, and what it has itself read or missed a moment before.
    a.write(
        "make.sh",
        f"""n=$1; cd "$VSLS_SCRATCH"; mkdir -p in; touch in/$n.{{1,2,3}}; seq "$n" >lines
        echo "N=$(seq -s _ "$n")" >values; echo "echo $(seq -s _ "$n") \\$N >>{a.side}/seen" >step.sh""",
    )
    text, last = "", "[]"
    for n in (1, 2, 3):
        text += f"""[make{n}] | host = "host-b" | after = {last} | step = "make.sh" | args = {n}
            [lines{n}] | after = "make{n}" | each_line = "$VSLS_SCRATCH/lines" | host = "host-{"ab"[n == 3]}"
            [files{n}] | after = "make{n}" | each_file = "$VSLS_SCRATCH/in/*.{n}"
            [use{n}] | after = "make{n}" | host = "host-a" | step = "$VSLS_SCRATCH/step.sh"
            env_file = "$VSLS_SCRATCH/values"
            """
        last = [f"lines{n}", f"files{n}", f"use{n}"]
    master = a.define(text).spawn("start")
    b.shows("master_start")
    b.run("join"), master.ends()
    assert a.lines("seen") == ["1 1", "1_2 1_2", "1_2_3 1_2_3"]
    expected = {f"{table}{n}.{item}" for table in ("lines", "files") for n in (1, 2, 3) for item in range(1, n + 1)}
    assert {name for name in b.states() if "." in name} == expected


@pytest.mark.parametrize(
    ("key", "most"), [('lock = "db"', 1), ('lock = "./db"', 1), ('flock = "db"', 1), ("parallel = 2", 2)]
)
def test_locks_and_parallel_hold_across_hosts(hosts, key, most):
    a, b = hosts
    tables = "".join(
        f' | [on-{host}] | NOTE | each = "1..6" | after = "last" | host = "*-{host}" | {key}' for host in "ab"
    )
    shared = f' | [any] | NOTE | each = "1..16" | after = "last" | {key}'
    master, joined = both_running(a, b, PAIR + (tables if most == 1 else shared), "")
    a.open()
    master.ends(), joined.ends()
    assert most_at_once(a.lines()[6:]) <= most
    assert len(a.begun()) == len(set(a.begun()))


@pytest.mark.parametrize("lock", ["gpu", "./gpu"])
def test_no_two_hosts_have_the_same_place_of_a_lock(hosts, lock):
    a, b = (with_places(host, hosts[0].side) for host in hosts)
    jobs = f'[a] | {USES_PLACE} | each = "1..12" | lock = "{lock}" | weight = 2'
    master = a.define(f'[master] | slots = 4 | capacity = {{ "{lock}" = 3 }} | {jobs}').spawn("start")
    a.began("a.1", "a.2")
    joined = b.spawn("join")
    until(lambda: len(a.begun()) == 3)
    (a.side / "go/all").touch()
    master.ends(), joined.ends()
    assert most_at_once(a.lines()) == 3 and places_in(a.lines()) == ["0", "1", "2"]


def test_a_job_waits_for_a_script_that_has_its_flock_and_then_keeps_it_out(hosts):
    a, b = hosts
    a.define('[a] | GATE | flock = "db.lock"').write("db.lock")
    elsewhere = b if LAB == "gluster" or os.environ.get("NFS") in ("v3", "v4") else a  # the others lock on each client
    until(lambda: "db.lock" in fresh_listing(elsewhere.root))
    script = subprocess.Popen(["flock", elsewhere / "db.lock", "sh", "-c", "echo; cat"], stdin=PIPE, stdout=PIPE)
    script.stdout.readline()
    master = a.spawn("start")
    b.shows("master_start")
    until(lambda: "held outside" in b.reason("a"))
    script.communicate()
    a.began("a")
    assert subprocess.run(["flock", "-n", elsewhere / "db.lock", "true"]).returncode == 1
    a.open()
    master.ends()


@needs_rule(*["fresh listing"] * (LAB == "sshfs"), or_else="'one': 'running'")
def test_what_one_host_publishes_the_other_sees_at_once(hosts, without):
    a, b = hosts
    a.define('[one] | GATE | [two] | GATE | after = "one"').run("start", "-d")
    a.began("one")
    b.rig["without"] = without
    assert b.states() == {"one": "running", "two": "waiting"}
    a.open("one")
    a.began("two")
    assert b.states() == {"one": "done", "two": "running"}


def test_a_cancel_from_the_other_host_holds_in_the_last_instant(hosts):
    a, b = hosts
    a.define('[first] | NOTE | [late] | NOTE | after = "first"')
    master = a.spawn("start", pause={"pause": "^link .*status/late_start"})
    a.is_paused()
    named = b.run("cancel")
    a.unpause()
    master.ends(3)
    assert "late" not in named + " ".join(a.begun())


def test_a_run_is_steered_and_followed_from_the_other_host(hosts):
    a, b = hosts
    a.define(
        '[one] | run = "echo first; sh steps/gate.sh; echo second" | [two] | GATE | after = "one" | [stuck] | GATE'
    )
    master = a.spawn("start")
    a.began("one", "stuck")
    assert b.status()["jobs"]["one"].items() >= {"state": "running", "host": "host-a"}.items()
    follower, waiter = b.spawn("log", "one", "-f"), b.spawn("wait")
    until(lambda: follower.text == "first\n")
    b.run("hold", "two")
    a.open("one")
    assert follower.ends() == "first\nsecond\n"
    b.run("kill", "stuck")
    b.run("wait", "stuck", code=1)
    assert b.states() == {"one": "done", "two": "held", "stuck": "failed"}
    a.open()
    b.run("rerun", "stuck")
    b.run("release", "two")
    master.ends(), waiter.ends()
    assert sorted(a.begun()) == ["one", "stuck", "stuck", "two"]


def test_a_marker_that_the_other_host_has_removed_can_be_published_again_at_once(hosts):
    a, b = hosts
    a.define('[a] | wait_for = "never"').run("start", "-d")
    for _ in range(2):
        b.run("cancel"), b.run("cancel")
        a.run("wait", code=3)
        a.run("resume", "-d")


@pytest.mark.parametrize("seed", range(int(os.environ.get("VSLS_TEST_EPISODES", 1 if LAB == "nfs" else 3))))
def test_a_random_operator_on_both_hosts_breaks_no_promise(hosts, seed):
    Operator(seed, hosts, hosts[0].side, "lost_after = 15").play()


def test_status_works_for_a_user_who_may_only_read(hosts):
    a, b = hosts
    a.define("[one] | GATE").run("start", "-d")
    a.began("one")
    b.shows("one_start")
    b.prefix += ["unshare", "--mount", "sh", "-c", 'mount -o bind,ro "$0" "$0" && cd "$0" && exec "$@"', str(b.root)]
    assert "Read-only" in b.run("hold", code=1)
    assert (b.status()["state"], b.states()) == ("running", {"one": "running"})


@pytest.mark.parametrize("victim", ["joined", "master"])
def test_when_a_host_is_killed_its_jobs_are_lost_and_the_other_finishes_the_rest(hosts, victim):
    a, b = hosts
    master, joined = both_running(
        a, b, PAIR + ' | [gate] | wait_for = "' + str(a.side) + '/go/all" | [rest] | NOTE | after = "gate"'
    )
    dead, survivor, process, lost = (b, a, master, "far") if victim == "joined" else (a, b, joined, "near")
    dead.kill_everything()
    a.open()
    process.ends(1)
    assert survivor.states() == {
        "far": "done",
        "near": "done",
        "last": "blocked",
        "gate": "done",
        "rest": "done",
        lost: "lost",
    }
    assert len(a.begun()) == len(set(a.begun()))


@pytest.mark.parametrize("victim", ["joined", "master"])
@pytest.mark.parametrize("new_run", [False, True])
def test_a_frozen_host_that_thaws_publishes_nothing_and_kills_its_step(hosts, victim, new_run):
    a, b = hosts
    master, joined = both_running(a, b)
    frozen, awake, process, lost = (b, a, master, "far") if victim == "joined" else (a, b, joined, "near")
    frozen.freeze()
    awake.shows(f"{lost}_lost")
    assert f"{lost} (lost" in awake.run("cancel")
    a.open("near" if lost == "far" else "far")
    process.ends(3)
    if new_run:
        awake.define("[fresh] | GATE").run("start", "-d")
        a.began("fresh")
    before = {name: awake.marker(name) for name in awake.markers()}
    frozen.thaw()
    frozen.is_quiet()
    assert {name: awake.marker(name) for name in awake.markers()} == before
    assert f"end {lost}" not in a.lines()


@needs_rule("fencing an owner", *["removal after rename"] * (LAB == "nfs"), or_else="'far_end' not in")
def test_a_lost_jobs_wrapper_cannot_publish_the_outcome_it_had_ready(hosts, without):
    a, b = hosts
    b.rig["pause"] = {"pause": "^link .*status/far_end"}
    both_running(a, b, without=without)
    a.open("far")
    b.is_paused()
    a.shows("far_lost")
    b.unpause()
    until(lambda: "far_end" in a.markers() or len(b.processes()) <= 5)  # the host, and `join` under nsenter
    assert "far_end" not in a.markers()


def test_the_time_before_a_host_took_over_counts_towards_the_timeout(hosts):
    a, b = hosts
    b.rig["leap"] = 3000
    _, joined = both_running(a, b, settings=SOON + "timeout = 2000 | ")
    b.leap()
    a.kill_everything()
    b.shows("master_cancel")
    a.open()
    assert ": timeout" in joined.ends(1)


def test_a_dead_masters_run_is_carried_on_by_ticks_that_are_each_too_short_to_tell(hosts):
    a, b = hosts
    a.define(SOON + '[one] | GATE | rerun_lost = true | [two] | NOTE | after = "one"').spawn("start")
    a.began("one")
    a.kill_everything()
    a.open()
    assert "is going" in b.run("start", code=4)
    until(lambda: b.run("tick"))
    assert a.begun() == ["one", "one", "two"]


def test_ticks_racing_on_two_hosts_fire_and_send_once(hosts):
    a, b = hosts
    digest = f'[notify.d] | schedule = "daily 06:00" | run = "echo >>{a.side}/digests"'
    a.define(f'[master] | schedule = "daily 06:00" | [one] | NOTE | {digest}').run("tick", now="2030-01-01T12:00+00:00")
    for day in (2, 3):
        for rival in [host.spawn("tick", now=f"2030-01-0{day}T06:00+00:00") for host in hosts * 2]:
            rival.ends()
        a.is_quiet(), b.is_quiet()
    assert [entry["date"] for entry in b.history()] == ["2030-01-02", "2030-01-03"]
    assert len(a.begun()) == len(a.lines(a.side / "digests")) == 2


def test_serve_joins_a_run_that_the_other_host_leads(hosts):
    a, b = hosts
    a.define('[far] | NOTE | host = "host-b"')
    b.run("serve", "-d")
    a.run("start")
    assert a.marker("far_end")["host"] == "host-b"


@pytest.mark.parametrize(
    "fault",
    [
        ["^listdir", "ESTALE", 3, "before"],
        ["^link .*near_", "ESTALE", 2, "after"],
        ["^link .*last_start", "ENOLCK", 1, "before"],
    ],
    ids=["listing", "link", "ENOLCK"],
)
def test_passing_errors_give_no_wrong_result(hosts, fault):
    a, b = hosts
    master, joined = both_running(a, b, PAIR + ' | host = "host-a"', "", fail=fault)
    a.open()
    master.ends(), joined.ends()
    assert (a.scratch / "failed").exists()
    assert sorted(a.begun()) == ["far", "last", "near"]


def beats_on(host, times):
    """Wait until the master's heart has beaten so often. It looks at the others in between."""
    (drafts,) = (name for name in fresh_listing(host / ".vsls/drafts") if name.startswith(host.name))

    def count():
        beats = (
            name.removeprefix("beat.") for name in fresh_listing(host / ".vsls/drafts" / drafts) if "beat." in name
        )
        return max(map(int, beats), default=0)

    first = until(count)
    until(lambda: count() >= first + times)


def pause_server(paused):
    if LAB.startswith("nfs"):
        subprocess.run(["fsfreeze", "--freeze" if paused else "--unfreeze", os.environ["EXPORT"]], check=True)
        return
    for pid in processes_of_server():
        kill(pid, signal.SIGSTOP if paused else signal.SIGCONT)


def processes_of_server():
    names = {pid: Path(f"/proc/{pid}/comm") for pid in filter(str.isdigit, os.listdir("/proc"))}
    return [
        pid
        for pid, path in names.items()
        if path.exists() and path.read_text().strip() in ("sftp-server", "glusterfsd")
    ]


def test_a_server_that_pauses_for_longer_than_lost_after_costs_no_job(hosts):
    a, b = hosts
    master, joined = both_running(a, b)
    pause_server(True)
    time.sleep(7)  # the length of the outage
    pause_server(False)
    beats_on(a, 4)  # time enough to misjudge
    a.open()
    master.ends(), joined.ends()
    assert sorted(a.begun()) == ["far", "last", "near"]


@needs_rule("stall restarts the wait", or_else="far lost: its wrapper")
def test_the_time_that_a_read_stalled_is_not_taken_for_the_others_silence(hosts, without):
    a, b = hosts
    master, joined = both_running(a, b, without=without)
    until(lambda: a.run("status"))
    b.freeze()
    beats_on(a, 3)  # so that a has seen b's last beat
    a.freeze()
    time.sleep(4)  # the length of the stall
    a.thaw()
    beats_on(a, 2)  # a looks first
    b.thaw()
    a.open()
    master.ends()
