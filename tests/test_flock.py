"""The `flock` key, against the real flock(1)."""

import os
import subprocess

import pytest

from tests.support import is_alive, kill, most_at_once, until
from tests.test_distribution import python

JOB = '[a] | GATE | flock = "db.lock"'


@pytest.fixture
def script(chain):
    """Starts a script that holds a lock until its input is closed."""
    started = []

    def start(path="db.lock", *options, then=":"):
        command = ["flock", *options, path, "sh", "-c", f"echo; cat; {then}"]
        started.append(subprocess.Popen(command, cwd=chain.root, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        started[-1].stdout.readline()
        return started[-1]

    yield start
    for process in started:
        process.stdin.close()
        process.wait()


def is_free(chain, path="db.lock"):
    return subprocess.run(["flock", "-n", path, "true"], cwd=chain.root).returncode == 0


def waits_outside(chain, job="a"):
    chain.shows("master_start")
    return until(lambda: "(held outside this run)" in (reason := chain.reason(job)) and reason)


@pytest.mark.parametrize("minor", [None, 9, 10, 13])
def test_a_job_and_a_script_exclude_each_other_and_the_file_stays_as_it_is(chain, script, zipapp, minor):
    if minor:
        chain.program = [python(minor), "-IS", zipapp]
    chain.write("db.lock", "4711\n"), (chain / "db.lock").chmod(0o444)
    before, holder = os.stat(chain / "db.lock"), script()
    master = chain.define(f"[master] | slots = 1 | {JOB} | [b] | NOTE").spawn("start")
    chain.shows("b_end")  # so the wait takes no slot
    assert waits_outside(chain) == "waiting for flock db.lock (held outside this run)"
    assert "a_start" not in chain.markers()
    holder.stdin.close()
    chain.began("a")
    assert not is_free(chain)
    chain.open()
    assert "a waits for flock db.lock" in master.ends()
    assert is_free(chain)
    assert (chain.lines("db.lock"), os.stat(chain / "db.lock").st_ctime_ns) == (["4711"], before.st_ctime_ns)


@pytest.mark.parametrize(("ours", "theirs"), [("link", "db.lock"), ("steps", "steps"), ("$NAME.lock", "db.lock")])
def test_the_file_may_be_a_link_a_folder_or_have_a_variable_and_a_reader_keeps_it_too(chain, script, ours, theirs):
    chain.define(f'[a] | NOTE | flock = "{ours}"')
    (chain / "link").symlink_to("db.lock")
    holder = script(theirs, "--shared")
    master = chain.spawn("start", "NAME=db")
    assert ours in waits_outside(chain)
    holder.stdin.close()
    master.ends()


def test_a_file_that_the_script_has_replaced_is_locked_anew(chain, script):
    holder = script(then="rm db.lock")
    chain.define(JOB).spawn("start")
    waits_outside(chain)
    holder.stdin.close()
    chain.began("a")
    assert not is_free(chain)


def test_jobs_and_chains_exclude_each_other_and_several_files_do_not_deadlock(chain, make_chain):
    other = make_chain("other")
    other.side = chain.root
    masters = [
        chain.define('[a] | GATE | each = "1..5" | flock = ["../x", "../y", "./../x"] | lock = "z"').spawn("start"),
        other.define('[b] | GATE | each = "1..5" | flock = ["../y", "../x"] | parallel = 3').spawn("start"),
    ]
    (first,) = until(chain.begun)
    assert f"(held by {first} on" in (chain if first[0] == "a" else other).reason(f"{first[0]}.5")
    chain.open()
    for master in masters:
        master.ends()
    assert (len(chain.begun()), most_at_once(chain.lines())) == (10, 1)


def test_one_file_is_not_held_while_another_is_waited_for_and_a_cancel_ends_the_wait(chain, script):
    script("two")
    master = chain.define('[a] | NOTE | flock = ["one", "two", "three"]').spawn("start")
    waits_outside(chain)
    until(lambda: is_free(chain, "one") and is_free(chain, "three"))
    chain.run("cancel")
    master.ends(3)
    assert not chain.begun()


def test_it_is_held_between_attempts(chain):
    chain.define('[a] | run = "false" | flock = "db.lock" | retries = 1 | retry_delay = "1h"').run("start", "-d")
    until(lambda: "between attempts" in chain.reason("a"))
    assert not is_free(chain)


def test_a_step_that_outlives_its_wrapper_keeps_it(chain):
    chain.define('[a] | run = "exec 3>&- 4>&- 5>&- 6>&- 7>&- 8>&- 9>&-; sh steps/gate.sh" | flock = "db.lock"')
    master = chain.spawn("start")
    chain.began("a")
    kill(chain.marker("a_start")["pid"])
    assert not is_free(chain)
    chain.open()
    master.ends(1)
    until(lambda: is_free(chain))


def test_a_daemon_that_the_step_leaves_does_not_keep_it(chain):
    chain.define("[a] | run = 'sleep 1000 & echo $! >daemon' | flock = 'db.lock'").run("start")
    assert is_alive(chain.lines("daemon")[0])
    assert is_free(chain)


def test_a_job_by_itself_waits_too(chain, script):
    holder = script()
    job = chain.define('[a] | NOTE | flock = "db.lock"').spawn("job", "a")
    until(lambda: list(chain.root.glob("runs/latest/.live/locks/*.outsider")))
    assert not chain.begun()
    holder.stdin.close()
    assert "done    a" in job.ends()


def test_a_missing_folder_fails_the_job_and_an_unset_variable_is_a_fault(chain):
    chain.define('[a] | NOTE | flock = "no/db.lock" | [b] | NOTE').run("start", code=1)
    assert (chain.reason("a"), chain.begun()) == ("flock no/db.lock: No such file or directory", ["b"])
    assert "a: flock no/db.lock would fail here and now: its folder does not exist" in chain.run("check")
    assert "NOT_SET" in chain.define('[a] | flock = "$NOT_SET"').run("check", code=2)


def test_check_points_to_it_where_a_lock_names_an_existing_lock_file(chain):
    chain.define('[a] | lock = "./db.lock" | [b] | lock = "./db.lock" | [c] | lock = "db.lock" | flock = "db.lock"')
    assert "flock =" not in chain.run("check")
    chain.write("db.lock")
    (hint,) = [line for line in chain.run("check").splitlines() if "flock =" in line]
    assert hint.startswith("a, b: ") and hint.endswith('flock = "./db.lock"')
