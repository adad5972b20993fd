"""A chain that several users write to, that is copied, tidied, or reached through a link."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support import Chain, call, is_alive, require, until

OWNER, COLLEAGUE, TEAM = 47001, 47002, 47000
FULL = (
    '[master] | schedule = "daily 06:00" | keep = 2 | [notify.x] | on = ["ok", "fail"] | run = "true" | '
    '[a] | run = "echo $(umask); [ ! -e broken ]" | lock = ["x", "../locks/y"] | [b] | after = "a"'
)


@pytest.fixture
def shared(zipapp):
    """In a place that other users can reach."""
    require(os.geteuid() == 0, "root")
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o1777)
        chain = Chain(Path(folder, "chain"), Path(folder, "scratch")).define(FULL)
        chain.program = ["/usr/bin/python3", shutil.copy(zipapp, folder)]
        yield chain
        chain.kill_everything()


def as_user(chain, user, umask, *words, **options):
    groups = ["--regid", str(user), "--groups", str(TEAM)]
    chain.prefix = ["setpriv", "--reuid", str(user), *groups, "sh", "-c", f'umask {umask}; exec "$@"', "-"]
    return chain.run(*words, **options)


@pytest.mark.labs
@pytest.mark.parametrize("umask", ["022", "077"])
@pytest.mark.parametrize(("guest", "mode"), [(0, "g-w"), (COLLEAGUE, "g+w"), (COLLEAGUE, "g+ws"), (COLLEAGUE, "a+w")])
def test_who_may_write_can_steer_and_never_locks_the_owner_out(shared, guest, mode, umask):
    call("chown", "-R", f"{OWNER}:{TEAM}", shared.root), call("chmod", mode, shared.root)
    for first, second in ((guest, OWNER), (OWNER, guest)):
        shared.write("broken")
        as_user(shared, first, umask, "start", *["P=1"] * (mode != "a+w"), code=1)
        assert shared.log("a") == f"0{umask}\n"
        (shared / "broken").unlink()
        as_user(shared, first, umask, "hold", "b")
        as_user(shared, second, umask, "resume", "-d")
        shared.shows("a_end")
        as_user(shared, first, umask, "rerun", "a")
        as_user(shared, first, umask, "cancel")
        as_user(shared, second, umask, "release", "b")
        as_user(shared, first, umask, "wait", code=3)
        for user in (first, second):
            as_user(shared, user, umask, "serve", "-d"), as_user(shared, user, umask, "serve", "--stop")
            as_user(shared, user, umask, "tick")
            assert "cannot prune" not in as_user(shared, user, umask, "start")
        shared.is_quiet()
    assert len(shared.history()) == 6
    assert not [path for path in shared.root.glob("runs/*/.definitions/parameters") if path.stat().st_mode & 0o007]


@pytest.mark.labs
@pytest.mark.parametrize("why", ["the owner is not in the group", "the state is not shared"])
def test_a_user_who_would_do_harm_is_refused_before_anything_is_touched(shared, why):
    owner = 1 if "group" in why else OWNER  # 1 is in /etc/passwd, and so known not to be in the group
    call("chown", "-R", f"{owner}:{TEAM}", shared.root)
    as_user(shared, owner, "022", "start")
    shared.is_quiet()
    call("chmod", *["-R"] * ("group" in why), "g+w", shared.root)
    before = {path: path.lstat().st_mtime_ns for path in shared.root.rglob("*")}
    assert "chmod -R g+" in as_user(shared, COLLEAGUE, "022", "start", code=1)
    assert {path: path.lstat().st_mtime_ns for path in shared.root.rglob("*")} == before


@pytest.mark.labs
def test_root_does_not_lock_the_user_of_a_read_only_checkout_out(shared):
    for folder in ("status", "runs", ".vsls"):
        (shared / folder).mkdir()
        os.chown(shared / folder, OWNER, OWNER)
    for user in (0, OWNER):
        as_user(shared, user, "077", "start")
    assert [entry["result"] for entry in shared.history()] == ["ok", "ok"]


@pytest.mark.labs
@pytest.mark.parametrize("limit", [3, 30])
def test_jobs_for_which_there_is_no_process_wait(shared, limit):
    shared.define('[a] | each = "1..25" | step = "sleep" | args = 0.1')
    call("chown", "-R", user := str(47100 + limit), shared.root)
    shared.prefix = ["setpriv", "--reuid", user, "prlimit", f"--nproc={limit}"]
    assert "cannot start a process" in shared.run("start")
    assert set(shared.states().values()) == {"done"}


@pytest.mark.parametrize("options", ["-a", "-rL"])
def test_a_copy_of_a_served_chain_in_mid_run_is_a_chain_of_its_own(chain, make_chain, options):
    chain.define('[a] | GATE | lock = "x"').run("serve", "-d")
    master = chain.spawn("start")
    chain.began("a")
    copy = make_chain("copy")
    subprocess.run(["cp", options, f"{chain.root}/.", copy.root])  # a heartbeat may be renamed meanwhile
    assert (copy.status()["state"], copy.states()) == ("interrupted", {"a": "lost"})
    assert "no vsls serve" in copy.run("serve", "--stop")
    copy.open()
    copy.run("rerun", "a")
    assert "run again" not in chain.log("a")
    copy.run("start"), copy.run("serve", "-d"), copy.run("serve", "--stop")
    assert os.readlink(copy / "runs/latest") == copy.status()["run"]
    assert is_alive(chain.lines(".vsls/serve.log")[0].rpartition("pid ")[2])
    chain.open()
    master.ends()


@pytest.mark.parametrize("what", ["-type d", ""])
def test_tidying_away_what_is_empty_disturbs_no_run(chain, what):
    chain.define(
        '[a] | run = "sh steps/gate.sh; echo late" | [b] | NOTE | after = "a" | lock = "x" | [c] | NOTE | after = "b"'
    )
    master = chain.spawn("start")
    chain.began("a")
    call("find", ".", *what.split(), "-empty", "-delete", cwd=chain.root)
    chain.open()
    master.ends()
    assert (chain.begun(), chain.log("a")) == (["a", "b", "c"], "late\n")


@pytest.mark.parametrize("command", ["start", "tick", "serve"])
def test_a_run_finishes_where_it_began_when_its_link_is_switched(make_chain, command):
    old, new, top = make_chain("old"), make_chain("new"), make_chain("top")
    for release in (old, new):
        release.define('[master] | schedule = "@yearly" | first = "now" | [a] | GATE | [b] | NOTE | after = "a"')
    (top / "current").symlink_to(old.root)
    top.spawn("-C", "current", command)
    old.began("a")
    call("ln", "-sfn", new.root, top / "current")
    old.open(), new.open()
    old.run("wait")
    assert old.begun() == ["a", "b"]
    if command == "serve":
        until(lambda: new.begun() == ["a", "b"])
        assert "stopped" in top.run("-C", "current", "serve", "--stop")
