import json
import os
import shutil
import time

import pytest

from tests.support import is_alive, kill, most_at_once, until

SERVICE = (
    '[stop] | NOTE | [load] | NOTE | each = ["eu", "us"] | after = "stop" | '
    '[restart] | NOTE | undoes = "stop" | after = "load" | [other] | NOTE | after = "stop"'
)


def test_retries_go_into_the_same_log(chain):
    chain.define("[a] | retries = 3 | retry_delay = [0, 0.01] | run = 'echo try $VSLS_ATTEMPT; [ $VSLS_ATTEMPT = 3 ]'")
    chain.run("start")
    assert [line for line in chain.log("a").splitlines() if line.startswith("try")] == ["try 1", "try 2", "try 3"]
    assert chain.marker("a_end")["attempts"] == "3"
    assert "a_fail" not in chain.markers()


def test_cancel_ends_a_retry_delay(chain):
    master = chain.define('[a] | retries = 1 | retry_delay = "1h" | run = "echo begin a >>ledger; false"').spawn(
        "start"
    )
    until(lambda: chain.begun() and "trying again in 1h" in chain.reason("a"))
    chain.run("cancel")
    master.ends(3)
    assert chain.begun() == ["a"]


STUBBORN = """
trap '' TERM
(sleep 1000 & echo $! >>pids)
setsid sh -c 'sleep 1000 & echo $! >>pids' &
env -i TEST_CHAIN="$TEST_CHAIN" setsid sleep 1000 & echo $! >>pids
echo $$ >>pids
wait
"""


@pytest.mark.parametrize("how", ["timeout", "kill", "touch"])
def test_stopping_a_job_reaches_grandchildren_setsid_children_and_those_that_ignore_term(chain, how):
    chain.write("stubborn.sh", STUBBORN)
    master = chain.define(
        '[master] | grace = 0.2 | [a] | step = "stubborn.sh"' + " | timeout = 3600" * (how == "timeout")
    ).spawn("start", leap=3600)
    until(lambda: len(chain.lines("pids")) == 4)
    if how == "kill":
        chain.run("kill", "a")
    elif how == "touch":
        chain.write("status/a_kill")
    else:
        chain.leap()
    master.ends(1)
    assert not any(map(is_alive, chain.lines("pids")))
    assert chain.marker("a_fail")["reason"] == ("timed out after 1h" if how == "timeout" else "killed")


def test_a_kill_spares_other_jobs_and_the_daemon_that_an_earlier_job_left_in_the_same_wrapper(chain):
    chain.define(
        '[master] | slots = 2 | [other] | GATE | [first] | run = "sleep 1000 & echo $! >daemon" | '
        '[victim] | GATE | after = "first"'
    )
    master = chain.spawn("start")
    chain.began("other", "victim")
    assert chain.marker("first_start")["pid"] == chain.marker("victim_start")["pid"]
    chain.run("kill", "victim")
    chain.shows("victim_fail")
    chain.open()
    master.ends(1)
    assert is_alive(chain.lines("daemon")[0])
    assert chain.states()["other"] == "done"


def test_kill_without_a_job_stops_all_and_still_cleans_up(chain):
    master = chain.define(SERVICE.replace("[load] | NOTE", "[load] | GATE")).spawn("start")
    chain.began("load.eu", "load.us")
    chain.run("kill")
    master.ends(3)
    assert chain.states().items() >= {"load.eu": "failed", "load.us": "failed", "restart": "done"}.items()


@pytest.mark.parametrize("fails", [False, True])
def test_cleanup_neither_hides_a_failure_nor_unblocks_what_it_blocks(chain, fails):
    chain.define(
        '[a] | NOTE | [rescue] | NOTE | after = "a" | when = "failure" | [tell] | NOTE | after = "rescue" | '
        '[clean] | NOTE | after = "a" | when = "always" | [next] | NOTE | after = "clean"'
    )
    if fails:
        chain.write("fail/a")
    chain.run("start", code=int(fails))
    expected = (
        ["failed", "done", "done", "done", "blocked"] if fails else ["done", "skipped", "skipped", "done", "done"]
    )
    assert list(chain.states().values()) == expected


def test_undoes_runs_only_if_its_job_started(chain):
    chain.define("[first] | NOTE | " + SERVICE.replace("[stop] | NOTE", '[stop] | NOTE | after = "first"'))
    chain.write("fail/first")
    chain.run("start", code=1)
    assert chain.states()["restart"] == "skipped"
    (chain / "fail/first").unlink()
    chain.run("resume")
    assert chain.begun().count("restart") == 1


@pytest.mark.parametrize("command", [["resume"], ["rerun", "load.eu"], ["rerun", "load.eu", "--alone"]])
def test_running_a_job_between_the_two_again_runs_both_and_no_other(chain, command):
    chain.define(SERVICE).write("fail/load.eu")
    chain.run("start", code=1)
    (chain / "fail/load.eu").unlink()
    (chain / "ledger").unlink()
    chain.run(*command)
    assert chain.begun() == ["stop", "load.eu", "restart"]


def test_running_the_undone_job_again_undoes_it_again(chain):
    chain.define(SERVICE).run("start")
    (chain / "ledger").unlink()
    chain.run("rerun", "stop", "--alone")
    assert chain.begun() == ["stop", "restart"]


@pytest.mark.parametrize("how", ["rerun", "by hand", "by hand with no master"])
def test_a_job_between_the_two_that_is_freed_late_does_not_run_after_the_undo(chain, how):
    chain.define(
        '[stop] | NOTE | [prep] | NOTE | [work] | NOTE | after = ["stop", "prep"] | '
        '[restart] | NOTE | after = "work" | undoes = "stop" | [slow] | GATE'
    ).write("fail/prep")
    master = chain.spawn("start")
    chain.shows("restart_end")
    if how == "rerun":
        (chain / "fail/prep").unlink()
        chain.run("rerun", "prep", "--alone")
    elif how == "by hand":
        chain.write("status/prep_end")
    else:
        kill(master.pid)
        chain.write("status/prep_end")
        master = chain.spawn("tick")
    chain.open()
    master.ends()
    assert [job for job in chain.begun() if job not in ("prep", "slow")] == [
        "stop",
        "restart",
        "stop",
        "work",
        "restart",
    ]


def test_an_undo_that_is_owed_runs_even_if_its_job_is_skipped_the_second_time(chain):
    chain.define(SERVICE.replace("[stop] | NOTE", '[stop] | NOTE | only_if = "[ ! -e ledger ]"'))
    chain.write("fail/load.eu"), chain.write("fail/restart")
    chain.run("start", code=1)
    shutil.rmtree(chain / "fail")
    chain.run("resume")
    assert (chain.states()["stop"], chain.states()["restart"]) == ("skipped", "done")


def test_a_rescue_that_finds_its_lock_taken_runs_once_it_is_free(chain, make_chain):
    other = make_chain("other").define('[holder] | GATE | lock = "../db"')
    other.spawn("start")
    other.began("holder")
    chain.write("input")
    master = chain.define(
        '[master] | slots = 1 | [eater] | run = "rm input; sleep 0.3" | '
        '[a] | wait_for = "input" | wait_timeout = 0.1 | '
        '[rescue] | NOTE | after = "a" | when = "failure" | lock = "../db"'
    ).spawn("start")
    chain.shows("a_fail")
    assert "held by holder" in chain.reason("rescue")
    other.open()
    master.ends(1)
    assert chain.begun() == ["rescue"]


def test_more_slots_than_descriptors_are_not_used(chain):
    chain.prefix = ["sh", "-c", 'ulimit -n 110; exec "$@"', "-"]
    chain.define('[a] | NOTE | each = "1..200"').run("start", "--slots", 200)
    assert len(chain.begun()) == 200


def test_only_if_runs_skips_or_fails(chain):
    chain.define(
        " | ".join(f'[exit{code}] | NOTE | only_if = "exit {code}"' for code in range(3))
        + ' | [b] | NOTE | after = "exit1"'
    )
    chain.run("start", code=1)
    assert chain.states() == {"exit0": "done", "exit1": "skipped", "exit2": "failed", "b": "done"}


def test_an_item_can_follow_the_same_item_or_all(chain):
    chain.define(
        '[a] | GATE | each = "1..2" | [b] | NOTE | each = "1..2" | after = "a.$VSLS_ITEM" | [c] | NOTE | after = "a"'
    )
    master = chain.spawn("start")
    chain.open("a.2")
    chain.shows("b.2_end")
    assert chain.states() == {"a.1": "running", "a.2": "done", "b.1": "waiting", "b.2": "done", "c": "waiting"}
    chain.open()
    master.ends()


def test_each_file_is_expanded_when_the_run_starts(chain):
    chain.write("in/s_a b.csv", "first")
    chain.define("""[a] | each_file = "in/s_*.csv" | run = 'echo "$VSLS_ITEM"; cat "$VSLS_FILE"; [ -e fixed ]'""")
    chain.run("start", code=1)
    chain.write("in/s_later.csv")
    chain.write("fixed")
    chain.run("resume")
    (name,) = chain.states()
    assert chain.log(name).startswith("a b\nfirst")


def test_parallel_and_locks_hold_and_take_no_slot(chain):
    chain.define('[master] | slots = 4 | [a] | GATE | each = "1..30" | parallel = 3 | [free] | NOTE')
    master = chain.spawn("start")
    chain.began("a.1", "a.2", "a.3")
    chain.shows("free_end")
    assert chain.reason("a.30") == "waiting for one of 3 parallel places"
    chain.open()
    master.ends()
    assert most_at_once(line for line in chain.lines() if "free" not in line) == 3


def test_locks_taken_in_opposite_orders_do_not_deadlock(chain):
    chain.define('[a] | NOTE | each = "1..20" | lock = ["x", "y"] | [b] | NOTE | each = "1..20" | lock = ["y", "x"]')
    chain.run("start")
    assert most_at_once(chain.lines()) == 1


@pytest.mark.parametrize("release", ["ends", "dies"])
def test_two_chains_respect_each_others_lock_and_none_is_left_to_clear(make_chain, tmp_path, release):
    one, two = make_chain("one"), make_chain("two")
    one.define(f'[a] | GATE | lock = "{tmp_path}/db.lock"').spawn("start")
    one.began("a")
    waiter = two.define('[b] | NOTE | lock = "../db.lock"').spawn("start")
    two.shows("master_start")
    assert f"held by a of {one.root}" in two.reason("b")
    assert not two.begun()
    one.open() if release == "ends" else one.kill_everything()
    waiter.ends()


def test_a_step_that_outlives_its_wrapper_still_holds_its_lock(chain):
    master = chain.define('[a] | GATE | lock = "db" | [go] | GATE | [b] | NOTE | lock = "db" | after = "go"').spawn(
        "start"
    )
    chain.began("a")
    kill(chain.marker("a_start")["pid"])
    chain.open("go")
    until(lambda: "held by a" in chain.reason("b"))
    chain.open()
    master.ends(1)
    assert chain.lines().index("end a") < chain.lines().index("begin b")


def test_waiting_for_a_file_takes_no_slot(chain):
    master = chain.define('[master] | slots = 1 | [a] | NOTE | wait_for = "in/*.csv" | [b] | NOTE').spawn("start")
    chain.shows("b_end")
    assert chain.reason("a") == "waiting for file in/*.csv"
    chain.write("in/x.csv")
    master.ends()


WRITER = "[writer] | run = 'for n in $(seq 40); do date +%s.%N >>{}; sleep 0.05; done' | "


def saw_all_unless_the_writer_stalled(chain, path):
    times = list(map(float, chain.lines(path)))
    return int(chain.log("a")) == len(times) or any(later - earlier > 0.5 for earlier, later in zip(times, times[1:]))


def test_a_half_written_file_is_not_taken_as_ready(chain):
    chain.define(WRITER.format("data") + '[a] | run = "wc -l <data" | wait_for = "data" | wait_stable = 1.2').run(
        "start"
    )
    assert saw_all_unless_the_writer_stalled(chain, "data")


@pytest.mark.parametrize("awaited", ["drop", "dr*", "drop/**/data", "linked"])
def test_a_folder_is_stable_when_all_in_it_is(chain, awaited):
    chain.write("drop/a/b/data", f"{time.time()}\n"), chain.write("linked/file")
    (chain / "linked/drop").symlink_to("../drop"), (chain / "linked/circle").symlink_to(".")
    chain.define(
        WRITER.format("drop/a/b/data")
        + f'[a] | run = "wc -l <drop/a/b/data" | wait_for = "{awaited}" | wait_stable = 1.2'
    ).run("start")
    assert saw_all_unless_the_writer_stalled(chain, "drop/a/b/data")


@pytest.mark.parametrize(
    ("awaited", "file"), [("in/**/x", "in/x"), ("in/**/x", "in/a/b/x"), ("[^.]*.csv", "a.csv"), ("x[1]{y}", "x[1]{y}")]
)
def test_wait_for_reaches_any_depth_and_takes_odd_names_as_they_are(chain, awaited, file):
    chain.write(file)
    chain.define(f'[a] | NOTE | wait_for = "{awaited}" | wait_timeout = 1').run("start")
    assert chain.begun() == ["a"]


@pytest.mark.parametrize("secret", ["postgres://me:hunter2@db/sales", "me/hunter2@db", "hunter2"])
def test_a_lock_that_a_variable_names_holds_and_is_stored_nowhere(chain, secret):
    chain.define('[a] | NOTE | each = "1..10" | lock = "$DATABASE_URL"').run("start", env={"DATABASE_URL": secret})
    assert most_at_once(chain.lines()) == 1
    stored = [bytes(path) + (path.read_bytes() if path.is_file() else b"") for path in chain.root.rglob("*")]
    assert not [data for data in stored if b"hunter2" in data]


def test_a_file_that_never_comes_fails_the_job(chain):
    chain.define('[a] | NOTE | wait_for = "never" | wait_timeout = 0.1').run("start", code=1)
    assert "waiting for never" in chain.marker("a_fail")["reason"]
    assert not chain.begun()


def test_only_and_skip_leave_jobs_out_and_a_dry_run_changes_nothing(chain):
    chain.define('[a] | NOTE | [b] | NOTE | after = "a" | [c] | NOTE | after = "b"')
    plan = chain.run("start", "-n", "--skip", "b")
    assert sorted(line.split()[1:3] for line in plan.splitlines()[:3]) == [["run", "a"], ["run", "c"], ["skip", "b"]]
    assert sorted(os.listdir(chain.root)) == ["jobs", "steps"]
    chain.run("start", "--skip", "b")
    chain.run("start", "--only", "b")
    assert chain.begun() == ["a", "c", "b"]
    assert [entry["whole"] for entry in chain.history()] == [False, False]
    chain.run("start", "--only", "nothing", code=2)
    chain.run("hold", "b")
    assert [line.split()[2] for line in chain.run("start", "-n").splitlines()[:3]] == ["a", "b", "c"]
    assert "held until `vsls release`: b" in chain.run("status")


def test_keep_prunes_even_read_only_folders_but_never_the_live_run_or_the_history(chain):
    chain.define("[master] | keep = 2 | [a] | run = 'mkdir -p runs/$VSLS_RUN/x/y; chmod 500 runs/$VSLS_RUN/x'")
    for _ in range(4):
        chain.run("start")
    ids = [entry["run"] for entry in chain.history()]
    assert len(ids) == 4
    assert sorted(os.listdir(chain / "runs")) == [*ids[2:], "latest"]
    assert [row["run"] for row in json.loads(chain.run("history", "a", "--json"))] == ids[2:]
    chain.define('[master] | keep = "1s" | [a] | NOTE').run("start", skew=3600)
    assert sorted(os.listdir(chain / "runs")) == [chain.status()["run"], "latest"]
