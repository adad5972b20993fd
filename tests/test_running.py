import os
import random
import signal
import subprocess

import pytest

from tests.support import VSLS, is_alive, kill, most_at_once, on_terminal, read_terminal, until


def random_graph(seed, size):
    rng = random.Random(seed)
    parents = {f"j{at}": [f"j{up}" for up in rng.sample(range(at), min(at, rng.randrange(4)))] for at in range(size)}
    return dict(rng.sample(sorted(parents.items()), size))


@pytest.mark.parametrize("seed", range(6))
def test_on_random_graphs_each_job_runs_once_after_its_parents_and_a_failure_blocks_only_descendants(chain, seed):
    graph = random_graph(seed, 60)
    failing = set(random.Random(seed).sample(sorted(graph), seed // 2))
    chain.define("[master] | slots = 5 | " + "".join(f"[{job}] | NOTE | after = {up} | " for job, up in graph.items()))
    for job in failing:
        chain.write(f"fail/{job}")
    chain.run("start", code=1 if failing else 0)

    def is_blocked(job):
        return any(parent in failing or is_blocked(parent) for parent in graph[job])

    ledger = chain.lines()
    assert sorted(chain.begun()) == sorted(job for job in graph if not is_blocked(job))
    for job in chain.begun():
        assert all(ledger.index(f"end {parent}") < ledger.index(f"begin {job}") for parent in graph[job])
        outcomes = chain.markers() & {f"{job}_end", f"{job}_fail"}
        assert outcomes == {f"{job}_fail" if job in failing else f"{job}_end"}
    assert chain.marker("master_end")["result"] == ("failed" if failing else "ok")
    assert ("master_fail" in chain.markers()) == bool(failing)


def test_markers_say_what_happened(chain):
    chain.define('[a] | run = "exit 3"').run("start", code=1)
    assert chain.markers() == {"master_start", "a_start", "a_fail", "master_fail", "master_end"}
    assert chain.marker("a_fail").keys() >= {"time", "host", "pid", "duration", "reason"}
    assert chain.marker("a_fail")["exit"] == "3"
    assert chain.marker("master_start")["run"] == os.readlink(chain / "runs/latest")
    assert chain.marker("master_start")["format"] == "1"


def test_a_new_run_moves_the_markers_to_the_last_runs_folder_and_keeps_status_itself(chain):
    chain.define('[a] | run = "echo $VSLS_RUN"').run("start")
    first, inode = chain.status()["run"], (chain / "status").stat().st_ino
    chain.run("start")
    assert {"a.log", "a_start", "a_end", "master_start", "master_end"} <= set(os.listdir(chain / f"runs/{first}"))
    assert chain.status()["run"] > first
    assert (chain / "status").stat().st_ino == inode
    assert chain.run("log", "a", "--run", first) == first + "\n"
    assert chain.status("--run", first)["jobs"]["a"]["state"] == "done"


def test_slots_limit_jobs_at_once(chain):
    master = chain.define('[a] | GATE | each = "1..9"').spawn("start", "--slots", 3)
    until(lambda: len(chain.begun()) == 3)
    assert chain.reason("a.9") == "waiting for a slot"
    chain.open()
    master.ends()
    assert most_at_once(chain.lines()) == 3


def test_quick_jobs_are_not_kept_waiting_behind_a_slow_one(chain):
    quick = '[{}] | NOTE | each = "1..150" | '
    master = chain.define("[master] | slots = 2 | " + quick.format("a") + "[slow] | GATE | " + quick.format("b")).spawn(
        "start"
    )
    until(lambda: sum(name.endswith("_end") for name in chain.markers()) == 300)
    chain.open()
    master.ends()
    assert len(chain.begun()) == 301


@pytest.mark.parametrize(("kind", "code"), [("skip", 0), ("end", 0), ("kill", 1), ("hold", 3), ("fail", 1)])
def test_in_a_line_of_quick_jobs_what_one_job_does_to_the_next_counts(chain, kind, code):
    line = {number: f'[j{number}] | NOTE | after = "j{number - 1}"' for number in range(1, 60)}
    action = "false" if kind == "fail" else f": >status/j41_{kind}"
    line[40] = line[40].replace("NOTE", f'run = "{action}"')
    master = chain.define(" | ".join(["[j0]", *line.values()])).spawn("start")
    if kind == "hold":
        chain.shows("j40_end")
        chain.run("cancel")
    master.ends(code)
    assert chain.begun() == [f"j{number}" for number in (*range(1, 40), *range(42, 42 if code else 60))]


def test_of_many_starts_exactly_one_runs(chain):
    chain.define("[a] | GATE")
    rivals = [chain.spawn("start") for _ in range(10)]
    until(lambda: sum(rival.poll() is not None for rival in rivals) == 9)
    chain.open()
    assert sorted(rival.ends(None) and rival.returncode for rival in rivals) == [0] + [4] * 9
    assert chain.begun() == ["a"]


@pytest.mark.parametrize("attempt", range(4))
def test_after_cancel_returns_nothing_starts_but_the_jobs_it_named(chain, attempt):
    master = chain.define('[a] | NOTE | each = "1..20000"').spawn("start")
    until(lambda: len(chain.begun()) > 30 * attempt)
    named = {line.split()[0] for line in chain.run("cancel").splitlines()[1:]}
    before = set(chain.begun())
    master.ends(3)
    assert set(chain.begun()) - before <= named
    assert chain.marker("master_end")["result"] == "cancelled"


@pytest.mark.parametrize("marker", ["master_cancel", "master_end"])
def test_touching_a_marker_cancels_and_running_jobs_finish(chain, marker):
    master = chain.define('[a] | GATE | [b] | NOTE | after = "a" | [c] | NOTE | after = "b" | when = "always"').spawn(
        "start"
    )
    chain.began("a")
    chain.write(f"status/{marker}")
    chain.open()
    master.ends(3)
    assert chain.states() == {"a": "done", "b": "blocked", "c": "done"}
    assert chain.marker("master_end")["result"] == "cancelled"


def test_skip_and_end_by_hand_free_the_children(chain):
    chain.define('[a] | GATE | [b] | NOTE | after = "a" | [c] | NOTE | after = "b" | [d] | NOTE | after = "c"')
    master = chain.spawn("start")
    chain.began("a")
    chain.write("status/b_skip")
    chain.write("status/c_end")
    chain.open()
    master.ends()
    assert sorted(chain.begun()) == ["a", "d"]


def test_holds_make_the_run_wait_and_stay_from_run_to_run(chain):
    chain.define('[a] | NOTE | [b] | NOTE | each = ["x", "y"] | after = "a"')
    chain.run("hold")
    chain.run("hold", "b")
    chain.run("start", "-d")
    assert chain.reason("a") == "held by master_hold"
    chain.run("release")
    chain.run("wait", "a")
    assert chain.states() == {"a": "done", "b.x": "held", "b.y": "held"}
    chain.run("cancel")
    chain.run("wait", code=3)
    master = chain.spawn("start")
    until(lambda: chain.begun() == ["a", "a"])
    assert chain.reason("b.x") == "held by b_hold"
    (chain / "status/b_hold").unlink()
    master.ends()
    assert 'did you mean "a"' in chain.run("hold", "aa", code=2)


@pytest.mark.parametrize(
    ("held", "released", "left"),
    [
        ("load", "*", []),
        ("load", "load.*", []),
        ("load.a", "LOAD", []),
        ("*", "lo*", ["other"]),
        ("load", "load.a", ["load.b"]),
    ],
)
def test_release_frees_what_it_names_however_that_was_held(chain, held, released, left):
    chain.define('[load] | NOTE | each = ["a", "b"] | [other] | NOTE').run("hold", held)
    chain.run("release", released)
    assert sorted(chain.markers()) == [f"{name}_hold" for name in left]


def test_a_glob_holds_the_items_that_the_next_run_finds(chain):
    chain.define('[load] | NOTE | each_file = "in/*"').write("in/a")
    chain.run("start"), chain.run("hold", "*"), chain.write("in/b"), chain.run("start", "-d")
    assert chain.states() == {"load": "held"}
    chain.run("release", "*"), chain.run("wait")
    assert chain.states() == {"load.a": "done", "load.b": "done"}


def test_ctrl_c_cancels_and_a_second_one_kills(chain):
    chain.define('[a] | GATE | [b] | NOTE | after = "a"')
    master, terminal = on_terminal(chain, "start")
    chain.began("a")
    os.write(terminal, b"\x03")
    chain.shows("master_cancel")
    assert chain.states()["a"] == "running"
    os.write(terminal, b"\x03")
    read_terminal(terminal)
    assert master.wait() == 3
    assert chain.marker("a_fail")["reason"] == "killed"


def test_term_cancels(chain):
    master = chain.define('[a] | GATE | [b] | NOTE | after = "a"').spawn("start")
    chain.began("a")
    kill(master.pid, signal.SIGTERM)
    chain.shows("master_cancel")
    chain.open()
    master.ends(3)
    assert chain.lines() == ["begin a", "end a"]


def test_a_dropped_terminal_does_not_stop_the_run(chain):
    chain.define('[a] | GATE | [b] | NOTE | after = "a"')
    master, terminal = on_terminal(chain, "start")
    chain.began("a")
    os.close(terminal)
    chain.open()
    assert master.wait() == 0
    assert "b_end" in chain.markers()


@pytest.mark.parametrize("reader", ["closed", "stalled"])
def test_a_reader_that_is_gone_or_stalled_does_not_stop_the_run(chain, reader):
    chain.define(f'[{"a" * 100}] | each = "1..1500"')
    master = subprocess.Popen([*VSLS, "start"], cwd=chain.root, env=chain.environment, stdout=subprocess.PIPE)
    assert b"started" in master.stdout.readline()
    if reader == "stalled":
        chain.shows("master_end")
    master.stdout.close()
    assert master.wait() == 0


@pytest.mark.parametrize(
    ("words", "code"), [("wait", 1), ("wait a", 1), ("check", 2), ("start", 2), ("", 2), ("log", 2), ("log a", 0)]
)
def test_a_reader_that_is_gone_does_not_change_the_exit_code(chain, words, code):
    chain.define('[a] | run = "echo no; false"').run("start", code=1)
    chain.define('[a] | step = "missing"')
    reader, writer = os.pipe()
    os.close(reader)
    ended = subprocess.run([*VSLS, *words.split()], cwd=chain.root, stdout=writer, stderr=writer)
    os.close(writer)
    assert ended.returncode == code


@pytest.mark.parametrize(("command", "marker"), [("ok", "status/load_end"), ("skip", "status/load_skip")])
def test_what_is_done_by_a_marker_names_the_marker(chain, command, marker):
    assert f"touch {marker}" in chain.run(command, "load", code=2)


@pytest.mark.parametrize(
    ("key", "slow"), [("", "^listdir .*/status$"), ('wait_for = "in/flag"', "^open .*/in$")], ids=["markers", "files"]
)
def test_one_slow_look_does_not_blind_the_master(chain, key, slow):
    chain.define(f"[a] | NOTE | {key}").write("in/other" if key else "status/a_hold")
    master = chain.spawn("start", slow=[slow, 8 if not key else 3, 2])
    until((chain.scratch / "slowed").exists)
    chain.write("in/flag") if key else (chain / "status/a_hold").unlink()
    master.ends()  # 40 times the slow look would be beyond our patience
    assert chain.begun() == ["a"]


def test_it_runs_with_its_standard_streams_closed_and_sigchld_ignored(chain):
    chain.define('[a] | run = "echo hello"')
    chain.prefix = ["bash", "-c", 'trap "" CHLD; exec "$@" <&- >&- 2>&-', "-"]
    chain.run("start")
    assert chain.log("a") == "hello\n"


def test_detach_returns_once_the_run_has_begun_and_reports_what_keeps_it_from_beginning(chain):
    chain.define("[a] | GATE")
    assert "started" in chain.run("start", "-d")
    assert chain.status()["state"] == "running"
    assert "is going" in chain.run("start", "-d", code=4)
    chain.run("wait", "--timeout", "0.1", code=4)
    chain.open()
    chain.run("wait")
    until(lambda: "ok after" in chain.log("master"))


def test_wait_exits_as_the_run_or_the_job_did(chain):
    chain.define('[good] | NOTE | [bad] | run = "false" | [below] | NOTE | after = "bad" | [slow] | GATE')
    chain.run("wait", code=4)
    chain.run("start", "-d")
    chain.run("wait", "good")
    chain.run("wait", "bad", code=1)
    chain.run("wait", "below", code=1)
    waiter = chain.spawn("wait")
    chain.open()
    waiter.ends(1)


def test_a_run_that_times_out_counts_as_failed(chain):
    master = chain.define('[master] | timeout = "1h" | [a] | GATE | [b] | NOTE | after = "a"').spawn("start", leap=3600)
    chain.began("a")
    chain.leap()
    chain.shows("master_cancel")
    chain.open()
    master.ends(1)
    assert chain.marker("master_end")["result"] == "timeout"
    assert "b" not in chain.begun()


def test_after_end_after_nothing_more_starts(chain):
    chain.define('[master] | end_after = "a" | [slow] | GATE | [a] | GATE | [late] | NOTE | after = "slow"')
    master = chain.spawn("start")
    chain.began("a", "slow")
    chain.open("a")
    chain.shows("a_end")
    chain.open()
    master.ends()
    assert chain.states() == {"slow": "done", "a": "done", "late": "blocked"}


def test_end_after_holds_among_quick_jobs(chain):
    chain.define(
        '[master] | slots = 1 | end_after = "e" | [a] | each = "1..35" | [e] | [z] | NOTE | each = "1..60"'
    ).run("start")
    assert not chain.begun()


def test_job_runs_one_job_by_itself_if_its_parents_have_ended(chain):
    chain.define('[a] | NOTE | [b] | NOTE | after = "a"')
    assert "waiting for a" in chain.run("job", "b", code=4)
    chain.run("job", "a")
    chain.run("job", "a", code=4)
    chain.run("job", "b")
    assert chain.begun() == ["a", "b"]
    assert chain.status()["state"] == "ok"


def test_a_run_keeps_its_definitions_and_can_be_steered_while_the_files_are_broken(chain):
    master = chain.define('[a] | GATE | [b] | run = "echo old" | after = "a" | [c] | GATE | after = "b"').spawn("start")
    chain.began("a")
    chain.define("[broken")
    chain.open("a")
    chain.run("wait", "b")
    chain.began("c")
    assert chain.run("log", "b") == "old\n"
    assert chain.states()["c"] == "running"
    assert "c (running" in chain.run("cancel")
    chain.open()
    master.ends(3)


def test_a_chain_is_found_from_below_and_can_be_moved(chain, make_chain):
    chain.define("[a] | NOTE").write("fail/a")
    chain.run("start", code=1)
    moved = make_chain("moved here")
    chain.root.replace(moved.root)
    (moved / "fail/a").unlink()
    subprocess.run([*VSLS, "resume"], cwd=moved / "steps", env=moved.environment, check=True)
    assert moved.states() == {"a": "done"}
    assert "no jobs/ folder" in moved.run("-C", "steps", "status", code=2)


def test_a_daemon_that_a_step_leaves_holds_no_lock_and_does_not_delay_the_run(chain):
    chain.define('[a] | run = "sleep 1000 & echo $! >>daemons" | lock = ["db", "./shared"]')
    for _ in range(2):
        subprocess.run([*VSLS, "start"], cwd=chain.root, env=chain.environment, capture_output=True, check=True)
    assert [is_alive(pid) for pid in chain.lines("daemons")] == [True, True]
