"""Run inside the slurm lab: jobs on a cluster that says yes."""

import fcntl
import os
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.episodes.operator import Operator
from tests.in_labs.cluster import PENDING, note_calls, queue, queue_empties, shadow, slurm
from tests.pages import PAGES, SSH, run_page
from tests.places import USES_PLACE, places_in, with_places
from tests.rules import needs_rule
from tests.support import ROOT, kill, most_at_once, until

pytestmark = pytest.mark.usefixtures("configure")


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
    Operator(seed, [chain], tmp_path, f"slurm_queue = {[1000, 2, 4][seed % 3]}", slurm=True).play()
    queue_empties()


@pytest.mark.parametrize("folder", ["odd %j 'name'", "back\\slash %j"])
def test_a_slurm_job_takes_no_slot_and_gets_its_variables_and_log(make_chain, folder):
    chain = make_chain(folder)
    chain.define(
        """[master] | slots = 1 | [local] | GATE | [b] | each = ["7", "x"] | slurm = true
        run = 'echo $VSLS_ITEM ${SLURM_ARRAY_TASK_ID:-}'
        [a] | slurm = ["-t 5"] | run = 'echo "$P $SLURM_JOB_ID"; exit 3'"""
    )
    master = chain.spawn("start", "P=$(x) y")
    chain.shows("a_queued", "a_fail")
    chain.open()
    master.ends(1)
    assert chain.log("a") == f"$(x) y {chain.marker('a_start')['slurm']}\n"
    assert chain.marker("a_fail")["exit"] == "3"
    assert [chain.log("b.7"), chain.log("b.x")] == ["7 7\n", "x\n"]


@pytest.mark.parametrize("master_lives", [True, False])
def test_cancel_takes_pending_jobs_out_of_the_queue_and_resume_submits_them_again(chain, master_lives):
    master = chain.define(f'[a] | NOTE | each = "1..3" | {PENDING}').spawn("start")
    until(lambda: len(queue()) == 3)
    assert set(chain.states().values()) == {"queued"}
    if not master_lives:
        kill(master.pid)
    chain.run("cancel")
    master.ends(3 if master_lives else -9)  # a live one may be first to take them out
    queue_empties()
    chain.run("tick", code=0 if master_lives else 3)
    chain.define('[a] | NOTE | each = "1..3" | slurm = true').run("resume")
    assert sorted(chain.begun()) == ["a.1", "a.2", "a.3"]


def test_kill_reaches_a_running_slurm_job(chain):
    master = chain.define("[a] | GATE | slurm = true").spawn("start")
    chain.began("a")
    chain.run("kill", "a")
    master.ends(1)
    assert chain.marker("a_fail")["reason"] == "killed"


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


@needs_rule("slurm token", or_else=r"assert not \['a'\]")
def test_a_submission_whose_marker_is_gone_runs_nothing(chain, without):
    chain.define(f"[a] | NOTE | {PENDING}").run("start", "-d")
    until(queue)
    chain.run("job", "--token", "of-an-earlier-marker", "a", code=None, without=without)
    assert not chain.begun()


def test_items_go_as_one_array_and_each_keeps_its_own_hold_kill_retry_and_log(chain):
    note_calls(chain)
    chain.define("""[a] | each = "1..6" | slurm = true | retries = 1 | run = \'\'\'echo "$VSLS_ITEM/$VSLS_ATTEMPT"
        echo "begin $VSLS_JOB" >>ledger; [ "$VSLS_ITEM$VSLS_ATTEMPT" != 21 ]\'\'\'""")
    slurm("scontrol", "update", "PartitionName=main", "State=DOWN")
    try:
        master = chain.spawn("start")
        until(lambda: chain.markers() and chain.reason("a.6").endswith("PENDING (PartitionDown)"))
        assert {name.partition(":")[0] for name in queue(shown="%j")} == {"a"}
        ids = {name: job["slurm"] for name, job in chain.status()["jobs"].items()}
        assert sorted(ids.values()) == sorted(queue()) and len(chain.lines("calls")) == 1
        chain.run("hold", "a.3")
        chain.run("kill", "a.4")
        chain.write("status/a.5_end")
        until(lambda: set(queue()) == {ids[name] for name in ("a.1", "a.2", "a.6")})
    finally:
        slurm("scontrol", "update", "PartitionName=main", "State=UP")
    chain.shows("a.1_end", "a.2_end", "a.6_end")
    chain.run("release", "a.3")
    master.ends(1)
    assert sorted(chain.begun()) == ["a.1", "a.2", "a.2", "a.3", "a.6"]
    assert chain.log("a.6") == "6/1\n" and chain.status()["jobs"]["a.6"]["slurm"] == ids["a.6"]
    assert [line for line in chain.log("a.2").splitlines() if "vsls" not in line] == ["2/1", "2/2"]
    assert chain.marker("a.2_end")["attempts"] == "2"


def test_slurm_queue_is_never_passed_and_is_refilled_in_batches(chain):
    shadow(chain, "sbatch", '$real "$@" && squeue -h -r | wc -l >>sizes')
    master = chain.define('[master] | slurm_queue = 8 | [a] | GATE | each = "1..20" | slurm = "-c4"').spawn("start")
    until(lambda: len(queue()) == 8)
    assert "slurm_queue = 8" in chain.reason("a.20")
    chain.open()
    master.ends()
    sizes = list(map(int, chain.lines("sizes")))
    assert len(chain.begun()) == 20 and max(sizes) == 8 and len(sizes) <= 10


def test_a_steps_sbatch_lines_count_below_the_key_and_the_defaults(chain):
    shown = 'echo "$PWD"; squeue -h -j "$SLURM_JOB_ID" -o "%l/%c/%m/%k/%j"'
    lines = ["-t 7 -c2 # as ever", "--mem-per-cpu=300", """--comment 'a "b" \\ $c'""", "-J mine -o out -D sub"]
    chain.write("a.sh", "\n".join(["#!/bin/bash", *(f"#SBATCH {line}" for line in lines), shown, "#SBATCH -t 9\n"]))
    chain.write("sub/file")
    chain.define("""[master.defaults] | slurm = ["-c", "3", "--mem-per-gpu=1G"]
        [a] | step = "a.sh" | slurm = "--mem 200M\"""").run("start")
    folder, job = chain.log("a").splitlines()
    assert job.startswith('7:00/3/200M/a "b" \\ $c/a:') and folder == f"{chain.root}/sub"
    assert not list(chain.root.glob("**/out"))


def test_a_step_has_the_shells_functions_and_the_chains_python_files_are_left_alone(either):
    either.write("signal.py", "raise SystemExit(9)").write("select.py", "raise SystemExit(9)")
    either.define("[a] | run = 'module load x' | slurm = true")
    either.run("start", env={"BASH_FUNC_module%%": '() { echo "loaded $2"; }'})
    assert either.log("a") == "loaded x\n"


@pytest.mark.parametrize("name", ["USR1", "USR2", "TERM"])
def test_the_signal_that_warns_of_the_time_limit_reaches_the_step(chain, name):
    chain.define(f"""[a] | slurm = ["--time=60", "--signal=B:{name}@60"]
        run = 'trap "echo saved; kill %1; exit 0" {name}; echo begin a >>ledger; sleep 1000 & wait'""")
    master = chain.spawn("start")
    chain.began("a")
    slurm("scancel", "--batch", f"--signal={getattr(signal, f'SIG{name}').value}", *queue())
    master.ends()
    assert chain.log("a").endswith("saved\n")


def test_jobs_here_and_on_slurm_share_the_places_of_a_lock_and_weight_counts_only_here(chain):
    with_places(chain, chain.root).define(f"""[master] | capacity = {{ gpu = 3 }} | slots = 2
        [master.defaults] | {USES_PLACE} | lock = "gpu" | weight = 2 | each = "1..3"
        [here] | [there] | slurm = true""")
    master = chain.spawn("start")
    until(lambda: len(chain.begun()) == 3)
    chain.open()
    master.ends()
    assert most_at_once(chain.lines()) == 3 and places_in(chain.lines()) == ["0", "1", "2"]
    assert all(job["memory"] for job in chain.status()["jobs"].values())


def test_a_master_in_an_allocation_has_its_cpus_for_slots_and_passes_none_of_it_on(chain):
    chain.define("""[a] | run = 'srun echo hello' | slurm = "--mem=200" | [b] | GATE | each = "1..3\"""")
    command = f"{sys.executable} -m vsls -C {chain.root} start"
    slurm("sbatch", "-n2", "-N1", "--mem-per-cpu=100", "--output=/dev/null", "--wrap", command)
    chain.shows("a_end", "b.1_start", "b.2_start")
    assert chain.log("a") == "hello\n" and chain.reason("b.3") == "waiting for a slot"
    chain.open()
    chain.run("wait")


@pytest.mark.parametrize("how", ["kill", "timeout", "end_after", "new start"])
def test_no_job_stays_in_the_queue_however_the_run_ends(chain, how):
    setting = {"timeout": "timeout = 600", "end_after": 'end_after = "last"'}.get(how, "")
    chain.define(f'[master] | {setting} | [last] | GATE | [a] | NOTE | each = "1..3" | {PENDING}')
    master = chain.spawn("start", leap=1000)
    until(lambda: len(queue()) == 3)
    if how == "new start":
        chain.kill_everything()
        chain.define("[b] | NOTE").run("start")
    else:
        {"kill": lambda: chain.run("kill"), "timeout": chain.leap, "end_after": chain.open}[how]()
    queue_empties()
    chain.open()
    master.ends(None)
    assert not any(job.startswith("a") for job in chain.begun())


def is_stopped(pid):
    with suppress(OSError):
        return ") T " in Path(f"/proc/{pid}/stat").read_text()
    return False


def test_a_job_that_slurm_has_suspended_can_be_killed(chain):
    master = chain.define("[a] | GATE | slurm = true").spawn("start")
    chain.began("a")
    slurm("scontrol", "suspend", *queue())
    until(lambda: any(is_stopped(pid) for pid in chain.processes()))
    chain.run("kill", "a")
    master.ends(1)
    assert chain.states() == {"a": "failed"}


def test_the_jobs_that_the_last_release_has_submitted_are_adopted(chain, release):
    chain.define(f"[a] | GATE | slurm = true | [b] | NOTE | {PENDING} | [c] | NOTE | {PENDING}")
    old = chain.spawn("start", env={"PYTHONPATH": release})
    until(lambda: chain.begun() and len(list(chain.root.glob("runs/2*/.live/submitted/[!.]*"))) == 3)
    kill(old.pid)
    ids = dict(line.split() for line in queue(shown="%k %i"))
    master = chain.spawn("tick")
    chain.run("kill", "c")
    until(lambda: ids["c"] not in queue() and chain.status()["jobs"]["b"]["slurm"] == ids["b"])
    slurm("scontrol", "update", f"job={ids['b']}", "StartTime=now")
    chain.open()
    master.ends(1)
    assert chain.begun() == ["a", "b"] and chain.marker("b_start")["slurm"] == ids["b"]
