"""A folder of chains, and what monitors are told."""

import json
import os
import re
import shutil
import signal
import subprocess

import pytest

from tests.support import Chain, kill, on_terminal, read_terminal, require, until

DAILY = '[master] | schedule = "daily 06:00" | '


@pytest.fixture
def folder(make_chain):
    """Each call makes a chain in it."""

    def add(name, jobs="[a] | NOTE"):
        chain = Chain(top / name, top.scratch)
        return chain.define(jobs)

    top = make_chain("folder")
    top.add = add
    return top


def at(time):
    return {"now": f"2030-01-{time}+00:00"}


def check(chain, **options):
    process = chain.spawn("status", "--check", **options)
    (line,) = process.ends(None).splitlines()
    return process.returncode, line


def test_one_tick_runs_them_all_side_by_side_and_a_chain_that_is_linked_twice_once(folder):
    slow, quick = folder.add("slow", DAILY + "[a] | GATE"), folder.add("quick", DAILY + "[a] | NOTE")
    folder.add("bad", "[a").write("../notes/readme")
    (folder / "again").symlink_to("quick")
    assert folder.run("tick", code=2, **at("01T12:00")).startswith("bad: jobs/chain.toml:1")
    tick = folder.spawn("tick", **at("02T06:00"))
    quick.shows("master_end"), slow.began("a")
    assert [line.split()[:2] for line in folder.run("status", **at("02T06:01")).splitlines()[1:]] == [
        ["broken", "bad"],
        ["ok", "quick"],
        ["running", "slow"],
    ]
    slow.write("fail/a").open()
    told = tick.ends(2)
    assert "slow: a failed: exit 7" in told and f"-C {slow.root} resume" in told
    assert quick.begun() == ["a"] and "again" not in told
    assert folder.run("next", code=2, **at("02T07:00")).endswith("06:00:00+00:00  slow\n")


def test_term_to_a_folders_tick_leaves_its_runs_to_the_next(folder):
    chain = folder.add("one", DAILY + 'first = "now" | [a] | GATE')
    tick = folder.spawn("tick")
    chain.began("a")
    kill(tick.pid, signal.SIGTERM)
    assert "one: stopped by SIGTERM" in tick.ends(1)
    assert check(folder) == (
        2,
        f"VSLS CRITICAL - 1 chain (1 critical) - one: the run for {chain.status()['date']} was interrupted",
    )
    chain.open()
    folder.run("tick")
    assert chain.begun() == ["a"] and check(folder)[0] == 0


@pytest.mark.parametrize("command", ["tick", "serve", "status"])
def test_a_chain_that_hangs_or_leads_nowhere_is_one_line_and_stops_no_other(folder, command):
    folder.add("a-hangs").run("start")
    (folder / "b-gone").symlink_to("/nonexistent/nightly")
    good = folder.add("good", DAILY + 'first = "now" | [a] | NOTE')
    if command == "status":
        good.run("start")
    process = folder.spawn(
        command, pause={"pause": f"a-hangs/{'.*definitions' if command == 'status' else 'jobs'}"}, leap=10
    )
    folder.is_paused()
    if command != "status":
        good.shows("master_end")
        folder.leap()
    until(lambda: "no answer within 5s" in process.text)
    if command == "serve":
        folder.run("serve", "--stop")
    told = process.ends(int(command == "tick"))
    assert [sum(name in line for line in told.splitlines()) for name in ("a-hangs", "b-gone")] == [1, 1]
    assert re.search(r"(?m)good: run \S+ ok|^ok +good", told)


def test_serve_finds_new_chains_and_names_them_in_its_log(folder):
    folder.add("old")
    folder.run("serve", "-d")
    assert "already runs" in folder.run("serve", code=4)
    folder.add(".new", DAILY + 'first = "now" | [a] | NOTE').root.rename(folder / "new")
    until(lambda: any("new: done    a" in line for line in folder.lines(".vsls-serve/log")))
    assert "stopped" in folder.run("serve", "--stop")
    assert json.loads(folder.run("status", "--json"))["chains"].keys() == {"old", "new"}


def test_check_covers_them_all_and_names_twins_and_other_commands_ask_for_one(folder):
    shutil.copytree(folder.add("nightly").root, folder / "nightly.bak")
    folder.add("other", '[a] | step = "missing.sh"')
    told = folder.run("check", code=2)
    assert "nightly, nightly.bak: these have the same definitions" in told and "other: jobs/chain.toml:2" in told
    for words in (["start"], ["cancel"], ["status", "a"]):
        assert "choose one with -C or cd: nightly, nightly.bak, other" in folder.run(*words, code=2)


def test_a_folder_that_everyone_may_write_to_is_not_searched(folder):
    planted = folder.add("planted", DAILY + 'first = "now" | [a] | NOTE')
    folder.root.chmod(0o1777)
    assert "not searched" in folder.run("tick", code=2)
    folder.root.chmod(0o755), planted.root.chmod(0o1777)
    folder.add("own")
    assert "planted: everyone may write" in folder.run("tick", code=1)
    assert "everyone may write" in Chain(planted / "steps", folder.scratch).run("start", code=2)
    assert not planted.begun()
    planted.run("start"), folder.run("-C", "planted", "start")


def test_watch_keeps_the_folder_up_to_date(folder):
    chain = folder.add("one")
    process, terminal = on_terminal(folder, "status", "--watch")
    read_terminal(terminal, "new")
    chain.write("fail/a").run("start", code=1)
    assert "a failed" in read_terminal(terminal, "a failed")
    os.write(terminal, b"\x03")
    assert process.wait(60) == 130


def test_check_is_critical_once_the_ticks_have_stopped_and_not_before(chain):
    chain.define(DAILY + "[a] | NOTE")
    assert check(chain, **at("01T12:00"))[0] == 2  # the file is years old, and no tick has ever come
    chain.run("tick", **at("01T12:00"))
    assert check(chain, **at("02T06:04")) == (0, "VSLS OK - chain: no run yet, next 2030-01-03 06:00")
    assert check(chain, **at("02T06:06")) == (
        2,
        "VSLS CRITICAL - chain: no tick has come for the run of 2030-01-02 06:00",
    )
    assert chain.status(**at("02T06:06"))["overdue"] == "2030-01-02T06:00:00+00:00"
    assert "no tick has come" in chain.run("status", **at("02T06:06"))
    chain.run("hold")
    assert check(chain, **at("02T06:06"))[0] == 1 and chain.status()["held"] == ["master"]
    chain.run("release"), chain.run("tick", **at("02T07:00"))
    status = chain.status(**at("03T05:00"))
    assert (status["overdue"], status["last_ok"][:15], status["faults"]) == (None, "2030-01-02T07:0", [])


def test_check_follows_the_newest_window_through_partial_and_earlier_runs(chain):
    chain.define(DAILY + "[a] | NOTE | [b]").write("fail/a").run("start", code=1, **at("02T07:00"))
    (chain / "fail/a").unlink()
    for words in (["--only", "b"], ["--date", "2030-01-01"]):
        chain.run("start", *words, **at("02T08:00"))
        assert check(chain, **at("02T09:00")) == (2, "VSLS CRITICAL - chain: the run for 2030-01-02 failed")
    chain.run("resume", "--date", "2030-01-02", **at("02T10:00"))
    chain.write("fail/a").run("start", "--date", "2029-12-30", code=1, **at("02T11:00"))
    assert check(chain, **at("02T12:00"))[0] == 0 and chain.status()["last_ok"].startswith("2030-01-02T10:0")


def test_check_warns_of_a_late_or_cancelled_run_and_an_unsent_message_and_is_critical_at_the_first_failure(chain):
    chain.define("[master] | late = 0.01 | [a] | GATE | [b] | GATE").run("start", "-d")
    chain.began("a", "b")
    assert check(chain) == (1, "VSLS WARNING - chain: the run is late")
    chain.run("cancel"), chain.open(), chain.run("wait", code=3)
    assert check(chain)[0] == 1 and "cancelled" in check(chain)[1]
    chain.define('[notify.x] | on = "ok" | run = "false" | [a]').run("start")
    chain.is_quiet()
    assert check(chain) == (1, "VSLS WARNING - chain: 1 message not sent: the command ended with exit 1")
    chain.define('[a] | run = "false" | [b] | wait_for = "never"').run("start", "-d")
    chain.shows("a_fail")
    assert check(chain) == (2, "VSLS CRITICAL - chain: a failed")


def test_check_is_critical_for_broken_definitions_and_says_when_it_cannot_tell(chain):
    assert check(chain)[0] == 3
    chain.define('[a] | step = "steps/a|b"')
    code, line = check(chain)
    assert code == 2 and "|" not in line and "No such file" in chain.status()["faults"][0]
    chain.define("[a]").run("start")
    assert check(chain, fail=["listdir .*status", "EIO", 100, "before"])[0] == 3


def test_promtool_takes_the_metrics_whatever_a_chain_is_called(folder):
    require(shutil.which("promtool"), "promtool")
    folder.add("good", DAILY + "[a]").run("start"), folder.add("new")
    folder.add('b"a\\d}\n', '[a] | run = "false"').run("start", code=1)
    (folder / "gone").symlink_to("nowhere")
    text = folder.run("status", "--prometheus")
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
    values = dict(line.rsplit(" ", 1) for line in text.splitlines() if line[0] != "#")
    assert float(values['vsls_last_success_timestamp_seconds{chain="good"}']) > 1e9
    assert values['vsls_last_success_timestamp_seconds{chain="new"}'] == "0"
    assert values[r'vsls_jobs{chain="b\"a\\d}\\n",state="failed"}'] == "1"
    assert values['vsls_check_status{chain="gone"}'] == "3"


def test_check_forgets_neither_a_skipped_night_nor_stopped_ticks_nor_a_failure_that_is_being_resumed(chain):
    chain.define(DAILY + 'skip_after = "5m" | [a] | GATE | [b]').open()
    chain.run("tick", **at("01T12:00")), chain.run("tick", **at("02T07:00"))
    assert check(chain, **at("02T08:00")) == (1, "VSLS WARNING - chain: the run of 2030-01-02 06:00 was skipped")
    chain.run("start", **at("02T09:00"))
    assert check(chain, **at("02T09:01"))[0] == 0
    chain.run("start", "--only", "b", **at("03T09:00"))
    assert "no tick has come" in check(chain, **at("03T09:01"))[1]
    chain.write("fail/a").run("start", code=1, **at("03T10:00"))
    (chain / "go/all").unlink()
    chain.run("resume", "-d", **at("03T11:00"))
    until(lambda: len(chain.begun()) == 3)
    assert check(chain, **at("03T11:01")) == (2, "VSLS CRITICAL - chain: the run for 2030-01-03 failed")


def test_a_user_who_may_not_read_the_outbox_is_warned_of_it_too(chain):
    forbidden = {"fail": ["open .*outbox/", "EACCES", 100, "before"]}
    chain.define('[notify.x] | on = "ok" | run = "[ -e up ]" | [a]').run("start")
    chain.is_quiet()
    assert check(chain, **forbidden)[0] == 1
    chain.write("up").run("tick", skew=100)
    chain.is_quiet()
    assert check(chain, **forbidden)[0] == 0 and chain.spawn("-C", "up", "status", "--check").ends(3)
