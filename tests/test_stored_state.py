"""What the last release stored opens whole. The release is taken from git, and makes the state itself."""

import json
import sys

import pytest

from tests.support import call, kill, until

NIGHTLY = (
    '[master] | schedule = "daily 06:00" | [notify.x] | on = ["fail", "recover"] | run = "[ -e up ] && cat >>told" | '
    '[stop] | NOTE | [load] | GATE | each = ["eu", "us"] | after = "stop" | lock = "db" | '
    '[restart] | NOTE | after = "load" | undoes = "stop" | '
    "[report] | after = 'restart' | run = 'echo $VSLS_DATE ${P:-} ${VSLS_SINCE%T*} >>reports'"
)


@pytest.fixture
def old(chain, release):
    """Runs a command of the release, at a time of January 2030."""

    def spawn(*words, at="01T12:00"):
        return chain.spawn(*words, env={"PYTHONPATH": release}, now=f"2030-01-{at}+00:00")

    where = call(sys.executable, "-c", "import vsls; print(vsls.__file__)", env={"PYTHONPATH": release}, cwd="/")
    assert where.startswith(release)
    chain.define(NIGHTLY)
    spawn("tick").ends()
    return spawn


def tick(chain, at, code=0):
    return chain.run("tick", now=f"2030-01-{at}+00:00", code=code)


def test_runs_history_and_unsent_messages_open_and_go_on(chain, old):
    chain.open()
    old("tick", at="02T06:00").ends()
    old("tick", at="04T06:00").ends()
    chain.write("fail/load.us")
    old("start", "P=kept", at="05T06:10").ends(1)
    chain.is_quiet()
    first = chain.history()[0]["run"]
    for words in (["history"], ["history", "load"], ["status"], ["status", "--run", first]):
        before = json.loads(old(*words, "--json", at="05T07:00").ends())
        after = json.loads(chain.run(*words, "--json", now="2030-01-05T07:00+00:00"))
        for job in after["jobs"].values() if isinstance(after, dict) else after:
            assert {job.pop(key, None) for key in ("slurm", "cpu", "memory")} == {None}
        assert before == (after if isinstance(after, list) else {key: after[key] for key in before})
    assert "load.us failed" in chain.status()["unsent"][0]["subject"]
    assert "expected to take" in chain.run("start", "-n", "P=new", now="2030-01-05T07:00+00:00")
    assert "load.eu" in chain.run("report", "--run", first)

    (chain / "fail/load.us").unlink(), (chain / "ledger").unlink(), chain.write("up")
    chain.run("resume", now="2030-01-05T07:00+00:00")
    assert chain.begun() == ["stop", "load.us", "restart"]
    assert tick(chain, "05T08:00") == ""
    tick(chain, "06T06:00")
    assert chain.lines("reports")[2:] == ["2030-01-05 kept 2030-01-04", "2030-01-06 2030-01-05"]
    assert [entry["result"] for entry in chain.history()] == ["ok", "missed", "ok", "ok", "ok"]
    chain.is_quiet()
    told = "\n".join(chain.lines("told"))
    assert (told.count("run " + chain.history()[3]["run"] + ", log"), told.count("recovered")) == (1, 1)


@pytest.mark.parametrize("command", ["tick", "resume"])
def test_a_live_run_is_adopted_with_its_running_job(chain, old, command):
    master = old("start", "P=kept", at="02T06:10")
    chain.began("load.eu")
    assert chain.states()["load.eu"] == "running"
    kill(master.pid)
    successor = chain.spawn(command, now="2030-01-02T06:20+00:00")
    until(lambda: successor.text)
    chain.open()
    successor.ends()
    assert chain.lines()[2:6] == ["begin load.eu", "end load.eu", "begin load.us", "end load.us"]
    assert chain.lines("reports") == ["2030-01-02 kept"]


def test_the_releases_live_master_can_be_steered(chain, old):
    master = old("start", at="02T06:10")
    chain.began("load.eu")
    chain.run("kill", "load.eu")
    chain.began("load.us")
    chain.run("rerun", "load.eu")
    chain.open()
    master.ends()
    assert chain.begun() == ["stop", "load.eu", "load.us", "load.eu", "restart"]


def test_a_rerun_that_the_release_began_alone_stays_alone(chain, old):
    chain.open()
    old("start", at="02T06:10").ends()
    old("hold", "load.eu").ends()
    master = old("rerun", "load.eu", "--alone", at="02T06:20")
    until(lambda: chain.begun().count("stop") == 2 and "stop_end" in chain.markers())
    kill(master.pid)
    chain.run("release", "load.eu")
    tick(chain, "02T06:30")
    assert (chain.begun()[4:], len(chain.lines("reports"))) == (["stop", "load.eu", "restart"], 1)


@pytest.mark.parametrize("which", [[], ["--date", "2030-01-02"]])
def test_the_files_that_the_release_found_stay_the_runs_list(chain, old, which):
    chain.write("in/a").write("in/b").write("fail/load.b")
    chain.define("""[master] | schedule = "daily 06:00" | [load] | NOTE | each_file = "in/*"
        [archive] | NOTE | each_file = "in/*" | after = "load.$VSLS_ITEM" | [last] | NOTE | after = "archive\"""")
    old("start", at="02T06:10").ends(1)
    (chain / "fail/load.b").unlink(), (chain / "in/a").unlink(), chain.write("in/c")
    if which:
        old("start", at="03T06:10").ends()
    (chain / "ledger").unlink()
    chain.run("resume", *which, now="2030-01-03T07:00+00:00")
    assert chain.begun() == ["load.b", "archive.b", "last"]
    assert list(chain.states()) == ["load.a", "load.b", "archive.a", "archive.b", "last"]
    assert "has format 2, which a newer vsls wrote" in old("status", at="03T08:00").ends(1)


@pytest.mark.parametrize("keys", ["", "weight = 2", "ok_exit = 3", 'lock = "x" | [master] | capacity = { x = 2 }'])
def test_the_release_reads_a_plain_run_and_refuses_one_with_keys_that_it_lacks(chain, old, keys):
    chain.define(f"[a] | NOTE | {keys}").run("start")
    assert ("which a newer vsls wrote" if keys else "1 done") in old("status").ends(1 if keys else 0)


def test_a_serve_of_the_release_is_found_and_stopped(chain, old):
    old("serve", "-d").ends()
    assert "already runs" in chain.run("serve", "-d", code=4)
    assert "stopped vsls serve" in chain.run("serve", "--stop")
    chain.run("serve", "-d")
