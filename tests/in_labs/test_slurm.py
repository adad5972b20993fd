"""Run inside the slurm lab."""

import fcntl
import os
import shutil
import subprocess

import pytest

from tests.episodes.operator import Operator
from tests.pages import PAGES, SSH, run_page
from tests.rules import needs_rule
from tests.support import ROOT, kill, most_at_once, until

PENDING = 'slurm = "--begin=now+1hour"'


def queue(*options):
    return subprocess.check_output(["squeue", "--noheader", "--format=%i", *options], text=True).split()


def slurm(*command):
    subprocess.run(command, check=True)


@pytest.fixture(autouse=True)
def empty_queue():
    yield
    slurm("scancel", "--user=root")
    until(lambda: not queue())


def shadow(chain, program, script):
    chain.write(f"bin/{program}", f"#!/bin/sh\nreal={shutil.which(program)}\n{script}\n")
    (chain / f"bin/{program}").chmod(0o755)
    chain.environment["PATH"] = f"{chain.root}/bin:{chain.environment['PATH']}"


def test_the_cluster_example_runs_on_slurm(chain):
    shutil.copytree(ROOT / "examples/cluster", chain.root, dirs_exist_ok=True)
    run_page(chain, "examples/cluster/README.md", SSH)
    assert len(chain.lines("work/gc.txt")) == 3
    assert "slurm" in chain.marker("count.s1.chr1_start")
    assert "slurm" not in chain.marker("merge_start")


def test_a_slurm_job_writes_the_list_of_others(chain):
    chain.define("""[master.defaults] | slurm = true | [list] | run = 'printf "id,n\\na,1\\nb,2\\n" >"$VSLS_SCRATCH/s"'
        [work] | after = "list" | each_row = "$VSLS_SCRATCH/s" | slurm = "--time=$n" | run = 'echo "$id$n" >>out'
        [check] | NOTE | each_of = "work" | slurm = false""").run("start")
    assert sorted(chain.lines("out")) == ["a1", "b2"] and sorted(chain.begun()) == ["check.a", "check.b"]
    assert "slurm" in chain.marker("work.b_start")


@pytest.mark.parametrize("page", [page for page in PAGES if "\nslurm = " in (ROOT / page).read_text()])
def test_a_page_of_the_manual_works_on_slurm(chain, page):
    chain.run("init")
    run_page(chain, page, SSH)
    assert any("slurm" in chain.marker(name) for name in chain.markers() if name.endswith("_start"))


@pytest.mark.parametrize(("key", "most"), [("parallel = 1", 1), ("parallel = 2", 2), ('lock = ["db", "./db"]', 1)])
def test_slurm_jobs_that_share_places_or_locks_with_each_other_and_local_ones_all_run(chain, key, most):
    local = f" | [local] | NOTE | {key}" * ("lock" in key)
    chain.define(f'[a] | NOTE | each = "1..4" | slurm = true | {key}{local}').run("start")
    assert len(chain.begun()) == 4 + bool(local)
    assert most_at_once(chain.lines()) <= most


@pytest.mark.parametrize("seed", range(int(os.environ.get("VSLS_TEST_EPISODES", 3))))
def test_a_random_operator_breaks_no_promise(chain, tmp_path, seed):
    Operator(seed, [chain], tmp_path, slurm=True).play()
    assert not queue()


@pytest.mark.parametrize("folder", ["odd %j 'name'", "back\\slash %j"])
def test_a_slurm_job_takes_no_slot_and_gets_its_variables_and_log(make_chain, folder):
    chain = make_chain(folder)
    chain.define(
        '[master] | slots = 1 | [local] | GATE | [a] | slurm = ["-t 5"] | run = \'echo "$P $SLURM_JOB_ID"; exit 3\''
    )
    master = chain.spawn("start", "P=$(x) y")
    chain.shows("a_queued", "a_fail")
    chain.open()
    master.ends(1)
    assert chain.log("a") == f"$(x) y {chain.marker('a_start')['slurm']}\n"
    assert chain.marker("a_fail")["exit"] == "3"


def test_a_refused_submission_fails_the_job_with_slurms_message(chain):
    chain.define('[a] | NOTE | slurm = "--partition=nowhere"').run("start", code=1)
    assert "invalid partition" in chain.marker("a_fail")["reason"].lower()


@pytest.mark.parametrize("master_lives", [True, False])
def test_cancel_takes_pending_jobs_out_of_the_queue_and_resume_submits_them_again(chain, master_lives):
    master = chain.define(f'[a] | NOTE | each = "1..3" | {PENDING}').spawn("start")
    until(lambda: len(queue()) == 3)
    assert set(chain.states().values()) == {"queued"}
    if not master_lives:
        kill(master.pid)
    chain.run("cancel")
    master.ends(3 if master_lives else -9)  # a live one may be first to take them out
    assert not queue()
    chain.run("tick", code=0 if master_lives else 3)
    chain.define('[a] | NOTE | each = "1..3" | slurm = true').run("resume")
    assert sorted(chain.begun()) == ["a.1", "a.2", "a.3"]


@pytest.mark.parametrize("when", ["pending", "running"])
def test_a_job_that_slurm_cancels_ends_with_that_reason(chain, when):
    master = chain.define(f"[a] | GATE | {PENDING if when == 'pending' else 'slurm = true'}").spawn("start")
    until(queue if when == "pending" else chain.begun)
    slurm("scancel", *queue())
    master.ends(1)
    assert "CANCELLED" in chain.marker("a_fail")["reason"]


def test_a_job_that_reaches_slurms_time_limit_says_so(chain):
    master = chain.define('[a] | GATE | slurm = "--time=5"').spawn("start")
    chain.began("a")
    slurm("scontrol", "update", f"job={queue()[0]}", "EndTime=now+1")
    master.wait(150)
    assert "TIMEOUT" in chain.marker("a_fail")["reason"]


def test_kill_reaches_a_running_slurm_job(chain):
    master = chain.define("[a] | GATE | slurm = true").spawn("start")
    chain.began("a")
    chain.run("kill", "a")
    master.ends(1)
    assert chain.marker("a_fail")["reason"] == "killed"


def test_a_failing_squeue_loses_no_job(chain):
    shadow(chain, "squeue", f"echo >>{chain.root}/asked; echo 'Unable to contact slurm controller' >&2; exit 1")
    master = chain.define("[a] | GATE | slurm = true").spawn("start")
    until(lambda: len(chain.lines("asked")) >= 3)
    chain.open()
    assert "Unable to contact" in master.ends()
    assert chain.begun() == ["a"]


def test_a_double_submission_runs_once(chain):
    shadow(chain, "sbatch", 'script=$(cat); for n in 1 2; do echo "$script" | $real "$@"; done')
    chain.define("[a] | NOTE | slurm = true").run("start")
    until(lambda: not queue())
    assert chain.begun() == ["a"]


def test_a_killed_master_costs_no_queued_job(chain):
    master = chain.define('[a] | GATE | slurm = true | [b] | NOTE | after = "a"').spawn("start")
    until(queue)
    kill(master.pid)
    successor = chain.spawn("tick")
    chain.began("a")
    chain.open()
    successor.ends()
    assert chain.begun() == ["a", "b"]


def test_a_job_that_is_held_and_released_while_scancel_runs_is_submitted_again(chain):
    hold = chain / "status/b_hold"
    shadow(chain, "scancel", f'if [ -e {hold} ]; then rm {hold}; else touch {hold}; fi; exec $real "$@"')
    chain.define(f"[a] | NOTE | {PENDING} | [b] | NOTE | {PENDING}").run("start", "-d")
    first = until(lambda: len(ids := queue()) == 2 and set(ids))
    chain.run("hold", "a")
    until(lambda: set(queue()) - first or "b_fail" in chain.markers())
    assert chain.states() == {"a": "held", "b": "queued"}


def test_jobs_on_slurm_and_here_share_a_flock_with_a_script(chain):
    chain.define('[a] | NOTE | each = "1..2" | flock = "db.lock" | slurm = true | [b] | NOTE | flock = "db.lock"')
    with open(chain / "db.lock", "w") as script:
        fcntl.flock(script, fcntl.LOCK_EX)
        master = chain.spawn("start")
        until(lambda: "b waits for flock" in master.text and queue("--states=RUNNING"))
        assert not chain.begun()
    master.ends()
    assert (len(chain.begun()), most_at_once(chain.lines())) == (3, 1)


def test_a_master_that_died_before_sbatch_leaves_a_job_that_is_submitted_again(chain):
    shadow(chain, "sbatch", '[ -e tried ] && exec $real "$@"; touch tried; kill -9 $PPID')
    chain.define("[a] | NOTE | slurm = true").run("start", code=-9)
    chain.run("resume")
    assert chain.begun() == ["a"]


@needs_rule("slurm token", or_else=r"assert not \['a'\]")
def test_a_submission_whose_marker_is_gone_runs_nothing(chain, without):
    chain.define(f"[a] | NOTE | {PENDING}").run("start", "-d")
    until(queue)
    chain.run("job", "--token", "of-an-earlier-marker", "a", code=None, without=without)
    assert not chain.begun()
