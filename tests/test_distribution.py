import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support import Process, build_zipapp, call, is_alive, require, until
from tools.build_zipapp import interpreters

EVERYTHING = (
    '[master] | schedule = "0 6 * * *" | timezone = "Europe/Berlin" | [notify.x] | on = "ok" | run = "cat >told" | '
    '[a] | NOTE | env_file = "a.env" | [b] | NOTE | each = ["x y", "z"] | after = "a" | lock = "db"'
)


def python(minor):
    require(minor in interpreters(), f"python3.{minor}")
    return str(interpreters()[minor])


@pytest.mark.parametrize("minor", range(9, 14))
def test_the_zipapp_runs_a_chain_isolated_with_an_empty_environment_and_no_zones_on_the_host(chain, zipapp, minor):
    chain.define(EVERYTHING).write("a.env", "A=1")
    command, bare = [python(minor), "-IS", zipapp, "-C", chain.root], {"PYTHONTZPATH": ""}
    for words in ("check", "start", "status", "report", "history", "tick", "rerun b"):
        call(*command, *words.split(), env=bare, cwd="/")
    assert len(chain.begun()) == 5
    until(lambda: chain.lines("told"))
    shown = call(*command, "next", "@daily", "--timezone", "asia/kathmandu", "--count", "1", env=bare)
    assert shown.endswith("T00:00:00+05:45\n")


@pytest.mark.parametrize("minor", range(9, 14))
def test_the_zipapp_kills_a_tree_of_processes_without_compiled_code(chain, zipapp, minor):
    assert not [name for name in zipfile.ZipFile(zipapp).namelist() if name.endswith(".so")]
    chain.program = [python(minor), "-IS", zipapp]
    master = chain.define("[a] | run = '(setsid sleep 1000 & echo $! >child); sh steps/gate.sh'").spawn("start")
    chain.began("a")
    chain.run("kill", "a")
    master.ends(1)
    assert (chain.reason("a"), is_alive(chain.lines("child")[0])) == ("killed", False)


def test_the_zipapp_runs_on_a_python_whose_bytecode_it_lacks(chain, zipapp):
    with zipfile.ZipFile(zipapp) as whole, zipfile.ZipFile(chain.scratch / "bare.pyz", "w") as bare:
        assert len([name for name in whole.namelist() if name.startswith("licences/")]) >= 6
        for name in whole.namelist():
            if not name.startswith("bytecode/"):
                bare.writestr(name, whole.read(name))
    call(sys.executable, "-IS", chain.scratch / "bare.pyz", "start", cwd=chain.define("[a] | NOTE").root)
    assert chain.begun() == ["a"]


def test_the_zipapp_is_the_same_bytes_each_time(zipapp, tmp_path):
    assert build_zipapp(tmp_path / "again.pyz").read_bytes() == zipapp.read_bytes()


def test_an_old_python_hands_over_or_says_what_is_needed(zipapp, tmp_path):
    command = [python(6), zipapp, "--version"]
    refusal = subprocess.run(command, env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert (refusal.returncode, "needs Python 3.9" in refusal.stderr) == (2, True)
    (tmp_path / "python3.9").symlink_to(python(9))
    assert call(*command, env={"PATH": str(tmp_path)}).startswith("vsls ")


def test_serve_survives_its_zipapp_being_overwritten(chain, zipapp):
    copy = shutil.copy(zipapp, chain.define("[a] | NOTE").scratch)
    Process(
        [sys.executable, "-IS", copy, "serve", "-d"],
        chain.scratch / "out",
        cwd=chain.root,
        env={**chain.environment, "PYTHONTZPATH": ""},
    ).ends()
    with open(copy, "wb") as file:
        file.write(b"no longer a zip")
    chain.write("a.env", "A=1")
    chain.define(EVERYTHING.replace("[master]", '[master] | first = "now"'))
    until(lambda: chain.lines("told"))


@pytest.mark.labs
def test_the_zipapp_runs_as_a_user_with_no_home_on_a_noexec_mount_and_writes_only_in_the_chain(chain, zipapp):
    require(os.geteuid() == 0, "root")
    chain.define(EVERYTHING + ' | [c] | step = "program"').write("a.env")
    shutil.copy("/bin/true", chain / "program")
    script = """
        mount -t tmpfs -o noexec none /mnt && cp -r "$1" /mnt/chain && cp "$2" /mnt/vsls.pyz
        chown -R 54321 /mnt/chain
        for folder in /tmp /var/tmp /dev/shm; do mount -t tmpfs none $folder; done
        cd / && setpriv --reuid 54321 --regid 54321 --clear-groups \
            env -i /usr/bin/python3 -IS /mnt/vsls.pyz -C /mnt/chain start
        echo elsewhere: $(find /mnt /tmp /var/tmp /dev/shm -user 54321 ! -path '/mnt/chain*')
    """
    shown = call("unshare", "--mount", "sh", "-ec", script, "-", chain.root, zipapp)
    assert "done    c" in shown
    assert shown.endswith("elsewhere:\n")


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.long
def test_installed_outside_the_checkout_init_and_start_work(checkout, tmp_path, source):
    what = f"git+file://{checkout}"
    if source == "wheel":
        call(sys.executable, "-m", "build", "--wheel", "--no-isolation", checkout)
        (what,) = checkout.glob("dist/*.whl")
    call(sys.executable, "-m", "venv", tmp_path / "venv")
    call(tmp_path / "venv/bin/pip", "install", "-qq", what, env=os.environ)
    shutil.rmtree(checkout)
    call(tmp_path / "venv/bin/vsls", "init", "new", cwd=tmp_path)
    assert "ok after" in call(tmp_path / "venv/bin/vsls", "start", cwd=tmp_path / "new")
    assert "2 done" in call(tmp_path / "venv/bin/python", "-m", "vsls", "status", cwd=tmp_path / "new")
