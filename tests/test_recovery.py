import random
import shutil
import signal
import subprocess

import pytest

from tests.support import is_alive, kill, until

LINE = '[a] | GATE | [b] | NOTE | after = "a"'


def started(chain, text=LINE):
    master = chain.define(text).spawn("start")
    chain.began("a")
    return master


def edit_owner(chain, path, **changes):
    fields = ["host", "machine", "boot", "namespace", "pid", "born"]
    lines = (chain / path).read_text().splitlines()
    at = next(at for at, line in enumerate(lines) if line.startswith("owner: "))
    owner = lines[at].removeprefix("owner: ").split(",")
    for field, value in changes.items():
        owner[fields.index(field)] = str(value)
    lines[at] = "owner: " + ",".join(owner)
    (chain / path).write_text("\n".join(lines) + "\n")


@pytest.mark.parametrize("command", ["resume", "tick"])
def test_killed_master_costs_no_running_job(chain, command):
    kill(started(chain).pid)
    assert chain.status()["state"] == "interrupted"
    assert "still runs a" in chain.run("start", code=4)
    successor = chain.spawn(command)
    until(lambda: chain.status()["state"] == "running")
    chain.open()
    successor.ends()
    assert chain.begun() == ["a", "b"]


def test_a_new_run_closes_an_interrupted_one(chain):
    started(chain)
    chain.kill_everything()
    first = chain.status()["run"]
    chain.open()
    chain.run("start")
    assert [entry["result"] for entry in chain.history()] == ["interrupted", "ok"]
    assert chain.states("--run", first) == {"a": "lost", "b": "blocked"}


def test_nothing_is_running_for_ever_after_a_reboot_and_a_lost_job_is_the_users_choice(chain):
    started(chain)
    chain.kill_everything()
    for path in ("status/a_start", ".vsls/master/1"):
        edit_owner(chain, path, boot="0ld")
    assert (chain.status()["state"], chain.states()["a"]) == ("interrupted", "lost")
    text = chain.run("resume", code=1)
    assert "rerun a" in text
    assert "touch status/a_end" in text
    chain.run("tick")
    assert chain.begun() == ["a"]
    chain.write("status/a_end")
    chain.run("resume")
    assert chain.begun() == ["a", "b"]


def test_a_step_that_outlives_its_wrapper_is_not_declared_dead(chain):
    master = started(chain, LINE.replace("GATE", "GATE | rerun_lost = true"))
    kill(chain.marker("a_start")["pid"])
    kill(master.pid)
    assert chain.states()["a"] == "running"
    chain.run("start", code=4)
    chain.run("resume", "-d")
    assert chain.states()["a"] == "running"
    chain.open()
    chain.run("wait")
    assert chain.lines() == ["begin a", "end a", "begin a", "end a", "begin b", "end b"]


def test_a_step_that_outlives_its_wrapper_can_be_killed(chain):
    master = started(chain)
    kill(chain.marker("a_start")["pid"])
    chain.run("kill", "a")
    master.ends(1)
    assert chain.states()["a"] == "failed"
    chain.is_quiet()


def test_a_recycled_pid_is_neither_taken_for_the_owner_nor_killed(chain):
    started(chain)
    chain.kill_everything()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as stranger:
        for path in ("status/a_start", ".vsls/master/1"):
            edit_owner(chain, path, pid=stranger.pid)
        assert (chain.status()["state"], chain.states()["a"]) == ("interrupted", "lost")
        chain.run("kill")
        chain.open()
        chain.run("start")
        assert is_alive(stranger.pid)


def test_resume_runs_failed_jobs_and_their_descendants_by_the_new_definitions(chain):
    chain.define('[ok] | NOTE | [a] | run = "false" | after = "ok" | [b] | NOTE | after = "a"').run("start", code=1)
    run = chain.status()["run"]
    chain.define('[ok] | NOTE | [a] | NOTE | after = "ok" | [b] | NOTE | after = "a"').run("resume")
    assert chain.begun() == ["ok", "a", "b"]
    assert [(entry["run"], entry["result"]) for entry in chain.history()] == [(run, "ok")]
    assert not chain.markers() & {"a_fail", "master_fail"}
    assert "nothing to resume" in chain.run("resume")


def test_resume_goes_on_after_a_cancel_and_tick_does_not(chain):
    master = started(chain)
    chain.run("cancel")
    kill(master.pid)
    chain.open()
    chain.run("tick", code=3)
    assert chain.begun() == ["a"]
    chain.run("resume")
    assert chain.begun() == ["a", "b"]


@pytest.mark.parametrize(("flags", "again"), [([], ["b", "c"]), (["--alone"], ["b"])])
@pytest.mark.parametrize("live", [False, True])
def test_rerun_works_in_a_live_and_in_an_ended_run(chain, live, flags, again):
    chain.define('[a] | NOTE | [b] | NOTE | after = "a" | [c] | NOTE | after = "b" | [slow] | GATE')
    chain.run("start", "-d")
    chain.shows("c_end")
    if not live:
        chain.open()
        chain.run("wait")
    chain.run("rerun", "b", *flags)
    chain.open()
    chain.run("wait")
    assert [job for job in chain.begun() if job != "slow"] == ["a", "b", "c", *again]


def test_rerun_of_a_blocked_job_names_what_blocks_it(chain):
    chain.define('[a] | run = "false" | [b] | after = "a"').run("start", code=1)
    assert "a failed" in chain.run("rerun", "b", code=4)


def test_rerun_in_a_cancelled_run_starts_nothing_else(chain):
    master = started(chain, LINE + ' | [c] | NOTE | after = "b" | [other] | NOTE')
    chain.shows("other_end")
    chain.run("cancel")
    chain.open()
    master.ends(3)
    chain.run("rerun", "other", code=3)
    chain.run("rerun", "c", code=4)
    assert sorted(chain.begun()) == ["a", "other", "other"]
    chain.run("resume")
    assert chain.begun()[3:] == ["b", "c"]


def test_rerun_does_not_start_a_job_whose_parent_end_after_has_stopped(chain):
    chain.define('[master] | slots = 1 | end_after = "e" | [e] | NOTE | [a] | NOTE | [b] | NOTE | after = "a"').run(
        "start"
    )
    chain.run("rerun", "b", code=4)
    chain.run("rerun", "a")
    assert chain.begun() == ["e", "a"]


def test_a_rerun_that_waits_holds_up_no_other(chain):
    started(chain, LINE + " | [other] | NOTE")
    chain.shows("other_end")
    chain.run("rerun", "a")
    chain.run("rerun", "other")
    until(lambda: chain.begun().count("other") == 2)


def test_a_rerun_that_takes_over_from_a_dead_master_keeps_a_later_cancel(chain):
    master = started(chain, LINE + " | [other] | NOTE")
    chain.shows("other_end")
    kill(master.pid, signal.SIGSTOP)
    rerun = chain.spawn("rerun", "other")
    until(lambda: list(chain.root.glob("runs/latest/.live/requests/again-*")))
    chain.run("cancel")
    kill(master.pid)
    chain.open()
    rerun.ends(3)
    assert sorted(chain.begun()) == ["a", "other"]


def test_resume_forgets_a_kill_that_never_struck_and_keeps_a_skip_by_hand(chain):
    master = started(chain, LINE + ' | [c] | NOTE | after = "b"')
    chain.run("kill", "b")
    chain.write("status/c_skip")
    chain.run("cancel")
    chain.open()
    master.ends(3)
    chain.run("resume")
    assert chain.begun() == ["a", "b"]


def test_rerun_of_a_running_job_waits_for_it(chain):
    master = started(chain)
    chain.run("rerun", "a")
    chain.open()
    master.ends()
    assert chain.lines() == ["begin a", "end a", "begin a", "end a", "begin b", "end b"]


def test_where_outcomes_disagree_end_beats_skip_beats_fail_beats_lost(chain):
    chain.define("[a] | NOTE").run("start")
    (chain / "status/a_end").unlink()
    for kind, state in (("lost", "lost"), ("fail", "failed"), ("skip", "skipped"), ("end", "done")):
        chain.write(f"status/a_{kind}")
        assert chain.states() == {"a": state}


@pytest.mark.parametrize(
    "damage", ["half", *(pytest.param(kind, marks=pytest.mark.long) for kind in ("empty", "noise", "folder"))]
)
def test_a_damaged_file_gives_no_traceback_and_repeats_no_job(make_chain, damage):
    sound = make_chain()
    sound.define(
        '[master] | schedule = "@yearly" | [notify.x] | run = "true" | [done] | NOTE | lock = "x" | '
        '[a] | GATE | after = "done" | [b] | NOTE | after = "a"'
    )
    sound.open()
    sound.run("start")
    sound.run("tick")
    (sound / "go/all").unlink()
    (sound / "ledger").unlink()
    master = sound.spawn("start", "P=1")
    sound.began("a")
    kill(master.pid)
    sound.open()
    sound.is_quiet()
    folders = ("status", ".vsls", f"runs/{sound.status()['run']}")
    files = [path.relative_to(sound.root) for top in folders for path in (sound / top).rglob("*") if path.is_file()]
    assert len(files) > 12
    for number, file in enumerate(sorted(files)):
        chain = make_chain(f"copy{number}")
        shutil.copytree(sound.root, chain.root, symlinks=True, dirs_exist_ok=True)
        content = (chain / file).read_bytes()
        (chain / file).unlink()
        if damage == "folder":
            (chain / file).mkdir()
        else:
            chain.write(
                file,
                {"empty": b"", "noise": random.Random(1).randbytes(300), "half": content[: len(content) // 2]}[damage],
            )
        chain.run("status")
        chain.run("tick", code=None)
        assert chain.begun() in (["done", "a", "b"], ["done", "a"] if file.name == "parameters" else None), file
        chain.run("start")


def test_stray_files_are_left_alone(chain):
    chain.define("[a] | NOTE").run("start")
    strays = ["status/notes.txt", "status/_end", ".vsls/master/x", ".vsls/drafts/x", ".vsls/history/x", "runs/x"]
    for path in (*strays, "status/ghost_start", "status/\x1b\udcff_fail"):
        chain.write(path, "stray")
    for command in ("status", "history", "resume", "tick", "start", "report"):
        chain.run(command)
    assert chain.begun() == ["a", "a"]
    assert all((chain / path).exists() for path in strays)


def test_state_of_a_newer_format_is_refused(chain):
    chain.define("[a] | NOTE").run("start")
    chain.write("status/master_start", (chain / "status/master_start").read_text().replace("format: 1", "format: 2"))
    assert "newer vsls" in chain.run("start", code=1)
