"""Run inside the disk lab. It has one power cut, so each test gets a lab of its own."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.rules import needs_rule
from tests.support import Chain, until

LINE = '[a] | NOTE | [b] | GATE | after = "a" | [c] | NOTE | after = "b"'


def chain_at(mount, tmp_path):
    chain = Chain(Path(os.environ[mount], tmp_path.name), tmp_path / "scratch")
    chain.side = tmp_path
    return chain


@pytest.fixture
def chain(tmp_path):
    yield (made := chain_at("A", tmp_path))
    made.kill_everything()
    with suppress(OSError):
        make_room(made)


def cut_power(chain):
    chain.kill_everything()
    subprocess.run([os.environ["POWER_CUT"]], check=True)
    return chain_at("B", chain.side)


@needs_rule("sync", or_else="a step ran twice")
def test_power_cut_while_a_step_runs(chain, without):
    chain.define(LINE)
    os.sync()
    chain.spawn("start", without=without)
    chain.began("b")
    after = cut_power(chain)
    after.open()
    after.run("tick", code=None)
    assert after.begun() == ["a", "b"], "a step ran twice"
    assert after.states() == {"a": "done", "b": "lost", "c": "blocked"}
    after.run("rerun", "b")
    assert after.begun() == ["a", "b", "b", "c"]


@pytest.mark.parametrize("jobs", [1, 40, 150], ids=["first", "early", "late"])
def test_power_cut_in_a_busy_second_run(chain, jobs):
    chain.define('[a] | NOTE | each = "1..200" | [b] | NOTE | each = "1..200" | after = "a.$VSLS_ITEM"').run("start")
    (chain.side / "ledger").unlink()
    os.sync()
    chain.spawn("start")
    until(lambda: len(chain.begun()) >= jobs)
    after = cut_power(chain)
    assert {f"{job}_start" for job in after.begun()} <= after.markers()
    assert all(f"end {name[:-4]}" in after.lines() for name in after.markers() if name.endswith("_end"))
    after.run("resume", code=None)
    assert len(after.begun()) == len(set(after.begun()))
    assert set(after.states().values()) <= {"done", "lost", "blocked"}
    assert len(after.history()) == 2
    after.run("start")


def fill(chain):
    with open(chain.root.parent / "filler", "wb", buffering=0) as filler:
        for size in (1 << 20, 1024, 1024):
            with suppress(OSError):
                while True:
                    filler.write(bytes(size))
            os.sync()


def make_room(chain):
    (chain.root.parent / "filler").unlink(missing_ok=True)


def test_full_disk_mid_run_makes_the_run_wait_for_space(chain):
    master = chain.define(LINE).spawn("start")
    chain.began("b")
    fill(chain)
    chain.open()
    until(lambda: "end b" in chain.lines())
    assert chain.states() == {"a": "done", "b": "running", "c": "waiting"}
    make_room(chain)
    master.ends()
    assert chain.begun() == ["a", "b", "c"]


def test_full_disk_before_a_claim_starts_no_job_without_it(chain):
    chain.define(LINE).run("hold", "b")
    master = chain.spawn("start")
    chain.shows("a_end")
    fill(chain)
    (chain / "status/b_hold").replace(chain / "elsewhere")  # removing it would free a block
    until(lambda: "No space" in master.text)
    assert chain.begun() == ["a"]
    chain.open()
    make_room(chain)
    master.ends()
    assert chain.begun() == ["a", "b", "c"]


def test_full_disk_refuses_a_new_run_and_keeps_the_last(chain):
    chain.define("[a] | NOTE").run("start")
    fill(chain)
    assert "No space" in chain.run("start", code=1)
    assert (chain.status()["state"], chain.begun()) == ("ok", ["a"])
    make_room(chain)
    chain.run("start")


def test_full_disk_fails_the_step_that_filled_it(chain):
    master = chain.define(
        f"[a] | run = \"trap 'touch {chain.side}/over' EXIT; dd if=/dev/zero of=../filler bs=1k\""
    ).spawn("start")
    chain.shows("a_start")
    until(lambda: (chain.side / "over").exists())
    make_room(chain)
    master.ends(1)
    assert chain.states() == {"a": "failed"}
