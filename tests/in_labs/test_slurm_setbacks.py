"""Run inside the slurm lab: a cluster that is slow, says no, or ends jobs, and a master that dies."""

from pathlib import Path

import pytest

from tests.in_labs.cluster import PENDING, note_calls, queue, queue_empties, shadow, slurm
from tests.support import kill, until

pytestmark = pytest.mark.usefixtures("configure")

FIRST_WAITS = """run = 'echo "begin $VSLS_JOB/$VSLS_ATTEMPT" >>ledger; [ -e once ] || { touch once; sleep 1000; }'"""
TIMED_OUT = "echo 'sbatch: error: Batch job submission failed: Socket timed out on send/recv operation' >&2; exit 1"


def arrays(chain):
    """The sizes of those that were accepted."""
    return [int(line.partition("--array=0-")[2] or 0) + 1 for line in chain.lines("calls") if line[0] == "0"]


def says(chain, job, words):
    until(lambda: "master_start" in chain.markers() and words in chain.reason(job), words)


def test_a_refusal_that_cannot_pass_fails_all_its_items_in_a_few_calls_and_no_others(chain):
    note_calls(chain)
    chain.define('[a] | NOTE | each = "1..200" | slurm = "--partition=nowhere" | [b] | NOTE | slurm = true')
    chain.run("start", code=1)
    assert all("invalid partition" in chain.marker(f"a.{item}_fail")["reason"].lower() for item in range(1, 201))
    assert chain.begun() == ["b"] and len(chain.lines("calls")) <= 10


@pytest.mark.parametrize(
    ("most", "scontrol", "sizes"), [(4, True, [4, 4, 2]), (0, True, [1] * 10), (4, False, [2] * 5)]
)
def test_arrays_are_as_large_as_the_cluster_takes(chain, configure, most, scontrol, sizes):
    configure(f"MaxArraySize={most}")
    note_calls(chain)
    if not scontrol:
        shadow(chain, "scontrol", "exit 1")
    chain.define('[a] | NOTE | each = "1..10" | slurm = true').run("start")
    assert arrays(chain) == sizes and len(set(chain.begun())) == 10
    assert len(chain.lines("calls")) == len(sizes) + 2 * (not scontrol)


def test_a_submit_limit_is_waited_out_and_filled_but_a_limit_on_time_fails_the_job(chain, configure):
    slurm("lab-accounting")
    configure("AccountingStorageType=accounting_storage/slurmdbd", "AccountingStorageEnforce=limits")
    slurm(
        "sacctmgr", "-i", "modify", "qos", "normal", "set", "MaxSubmitJobsPerUser=5", "MaxWall=9", "Flags=DenyOnLimit"
    )
    until(lambda: "MaxWallPJ=9" in slurm("scontrol", "show", "assoc_mgr"))
    note_calls(chain)
    chain.define('[long] | NOTE | slurm = "-t 10" | [a] | GATE | each = "1..20" | slurm = "-t 1"')
    master = chain.spawn("start")
    until(lambda: len(chain.begun()) == 5)
    says(chain, "a.20", "QOSMaxSubmitJobPerUserLimit")
    chain.open()
    master.ends(1)
    assert sorted(chain.begun()) == sorted(f"a.{item}" for item in range(1, 21))
    assert "QOSMaxWallDurationPerJobLimit" in chain.marker("long_fail")["reason"]
    assert len(chain.lines("calls")) < 30


def test_a_full_queue_holds_up_only_the_jobs_for_it(chain, configure):
    configure("MaxJobCount=4", "MinJobAge=2")
    for _ in range(3):
        slurm("sbatch", "--hold", "--output=/dev/null", "--wrap=true")
    master = chain.define('[a] | NOTE | each = "1..2" | slurm = true | [b] | NOTE | [c] | NOTE | after = "b"').spawn(
        "start"
    )
    says(chain, "a.2", "waiting for Slurm to take it: sbatch: error: Slurm temporarily unable")
    chain.shows("c_end")
    configure()
    master.ends()
    assert sorted(chain.begun()) == ["a.1", "a.2", "b", "c"]


def test_a_restart_of_the_controller_costs_no_job(chain, configure):
    configure("MessageTimeout=2")
    chain.define('[runs] | GATE | slurm = true | [first] | GATE | [a] | NOTE | after = "first" | slurm = true')
    master = chain.spawn("start")
    chain.began("runs")
    slurm("scontrol", "shutdown", "slurmctld")
    until(lambda: not Path("/run/slurmctld.pid").exists())
    chain.open("first")
    says(chain, "a", "Unable to contact slurm controller")
    slurm("slurmctld")
    chain.shows("a_end")
    chain.open()
    master.ends()
    assert sorted(chain.begun()) == ["a", "first", "runs"]


def test_a_drained_partition_is_waited_for_and_stops_no_other(chain, configure):
    configure("PartitionName=other Nodes=lab State=DRAIN")
    chain.define("""[master] | slurm_queue = 4 | [a] | NOTE | each = "1..9" | slurm = ["-v", "-p other"] | parallel = 8
        [b] | NOTE | slurm = true""")
    master = chain.spawn("start")
    chain.shows("b_end")
    says(chain, "a.4", "take it: sbatch: error: Batch job submission failed: Required partition not available")
    assert len(list(chain.root.glob("runs/2*/.live/submitted/u*"))) <= 4
    slurm("scontrol", "update", "PartitionName=other", "State=UP")
    master.ends()
    assert len(chain.begun()) == 10


@pytest.mark.parametrize("when", ["runs", "is pending", "comes late", "never comes"])
def test_a_submission_that_timed_out_runs_once(chain, when):
    first = {
        "runs": '$real "$@"; until [ -e asked ]; do sleep 0.1; done',
        "is pending": '$real --hold "$@"',
        "comes late": 'cat >script; (until [ -s ledger ]; do sleep 0.1; done; $real --hold "$@" <script; >late) &',
        "never comes": "",
    }[when]
    shadow(chain, "sbatch", f'[ -e once ] && exec $real "$@"; touch once\n{first}\n{TIMED_OUT}')
    shadow(chain, "squeue", '$real "$@"; [ ! -s ledger ] || touch asked')
    master = chain.define('[a] | GATE | slurm = true | [b] | NOTE | after = "a"').spawn("start")
    if when == "is pending":
        says(chain, "a", "JobHeld")
        slurm("scontrol", "release", *queue())
    chain.began("a")
    until(lambda: (chain / ("late" if when == "comes late" else "asked")).exists() and len(queue()) == 1)
    chain.open()
    master.ends()
    assert chain.begun() == ["a", "b"]


@pytest.mark.parametrize("program", ["sbatch", "squeue", "scancel", "scontrol"])
def test_a_command_that_hangs_holds_up_neither_other_jobs_nor_a_cancel(chain, program):
    shadow(chain, program, 'touch hangs; until [ -e free ]; do sleep 0.1; done; exec $real "$@"')
    chain.define(f'[a] | NOTE | each = "1..3" | {PENDING} | [b] | GATE | [c] | NOTE | after = "b"')
    master = chain.spawn("start")
    if program == "scancel":
        until(queue)
        chain.run("hold", "a.1")
    until((chain / "hangs").exists)
    chain.open()
    chain.shows("c_end")
    chain.run("cancel")
    master.ends(3)
    chain.write("free")
    chain.is_quiet()
    queue_empties()


def test_a_failing_squeue_loses_no_job(chain):
    shadow(chain, "squeue", "echo >>asked; echo 'Unable to contact slurm controller' >&2; exit 1")
    master = chain.define("[a] | GATE | slurm = true").spawn("start")
    until(lambda: len(chain.lines("asked")) >= 3)
    chain.open()
    assert "Unable to contact" in master.ends()
    assert chain.begun() == ["a"]


def test_a_double_submission_runs_once(chain):
    shadow(chain, "sbatch", 'cat >script; for n in 1 2; do $real "$@" <script; done')
    chain.define('[a] | NOTE | each = "1..3" | slurm = true').run("start")
    queue_empties()
    assert sorted(chain.begun()) == ["a.1", "a.2", "a.3"]


@pytest.mark.parametrize("when", ["pending", "running"])
def test_a_job_that_somebody_cancels_in_slurm_fails_with_that_reason_and_is_not_retried(chain, when):
    master = chain.define(f"[a] | GATE | retries = 1 | {PENDING if when == 'pending' else 'slurm = true'}").spawn(
        "start"
    )
    until(queue if when == "pending" else chain.begun)
    slurm("scancel", *queue())
    master.ends(1)
    assert "CANCELLED" in chain.marker("a_fail")["reason"] and len(chain.begun()) == (when == "running")


def test_a_time_limit_fails_the_attempt_and_the_next_gets_more(chain):
    chain.define(f"""[again] | {FIRST_WAITS} | retries = 1 | slurm = "--time=${{VSLS_ATTEMPT}}0"
        only_if = '[ ! -e once ]' | [once] | GATE | slurm = "--time=5\"""")
    note_calls(chain)
    master = chain.spawn("start")
    until(lambda: (chain / "once").exists() and len(chain.begun()) == 2)
    for job in queue():
        slurm("scontrol", "update", f"job={job}", "EndTime=now+1")
    master.ends(1)
    assert "TIMEOUT" in chain.marker("once_fail")["reason"] and chain.status()["jobs"]["once"]["memory"]
    assert chain.begun()[2:] == ["again/2"] and "--time=20" in chain.lines("calls")[-1]


def test_a_job_that_is_killed_for_memory_fails_and_can_get_more_at_each_attempt(chain, configure):
    configure(
        "JobAcctGatherType=jobacct_gather/linux",
        "JobAcctGatherFrequency=task=1",
        "JobAcctGatherParams=OverMemoryKill",
        "SelectTypeParameters=CR_CPU_Memory",
    )
    chain.write(
        "eat.py",
        """#!/usr/bin/env python3
import os, time
food = b"x" * 210_000_000
time.sleep(1000 if int(os.environ["SLURM_MEM_PER_NODE"]) < 250 else 0)""",
    )
    chain.define("""[master.defaults] | step = "eat.py" | slurm = "--mem=${VSLS_ATTEMPT}99M"
        [fixed] | [grows] | retries = 1""").run("start", code=1)
    assert chain.states() == {"fixed": "failed", "grows": "done"}
    assert "OUT_OF_MEMORY" in chain.reason("fixed") and chain.marker("grows_end")["attempts"] == "2"


@pytest.mark.parametrize(
    ("mode", "key", "begun"),
    [("REQUEUE", "retries = 1", "a/2"), ("CANCEL", "rerun_lost = true", "a/1"), ("CANCEL", "", "")],
)
def test_a_preempted_job_runs_again_if_it_may(chain, configure, mode, key, begun):
    configure(
        "PreemptType=preempt/partition_prio", f"PreemptMode={mode}", "PartitionName=high Nodes=lab PriorityTier=9"
    )
    master = chain.define(f'[a] | {FIRST_WAITS} | slurm = ["-c8", "-w lab"] | {key}').spawn("start")
    until((chain / "once").exists)
    slurm("sbatch", "--partition=high", "-c8", "--output=/dev/null", "--wrap=true")
    master.ends(0 if key else 1)
    assert chain.begun() == ["a/1", *begun.split()]
    assert key or "PREEMPTED" in chain.reason("a")


def test_the_jobs_of_a_node_that_goes_down_are_lost_and_run_again_only_if_they_may(chain, configure):
    configure()
    slurm("scontrol", "update", "NodeName=lab", "State=DRAIN", "Reason=test")
    chain.define("[master.defaults] | GATE | slurm = true | retries = 1 | [a] | [b] | rerun_lost = true")
    master = chain.spawn("start")
    chain.began("a", "b")
    slurm("lab-node", "down")
    slurm("scontrol", "update", "NodeName=lab2", "State=DOWN", "Reason=test")  # as after SlurmdTimeout
    slurm("scontrol", "update", "NodeName=lab", "State=RESUME")
    chain.open()
    master.ends(1)
    assert chain.states() == {"a": "lost", "b": "done"} and "NODE_FAIL" in chain.reason("a")
    assert sorted(chain.begun()) == ["a", "b", "b"] and chain.marker("b_start")["host"] == "lab"


@pytest.mark.parametrize("how", ["cancel", "kill", "new master"])
def test_the_pause_between_attempts_holds_no_allocation(chain, how):
    chain.define("[a] | NOTE | slurm = true | retries = 2 | retry_delay = 600" + ' | when = "always"' * (how == "kill"))
    chain.write("fail/a")
    master = chain.spawn("start")
    says(chain, "a", "between attempts")
    queue_empties()
    if how == "new master":
        kill(master.pid)
        assert chain.states() == {"a": "waiting"}
        chain.define("[a] | NOTE | slurm = true | retries = 2").run("resume", code=1)
        assert chain.marker("a_fail")["attempts"] == "3"
    else:
        chain.run(how)
        master.ends(3)
    assert len(chain.begun()) == (3 if how == "new master" else 1)
    assert (chain.reason("a"), chain.marker("a_fail")["exit"]) == ("killed" if how == "kill" else "exit 7", "7")


MOMENTS = {
    "before the markers": r"link \S+ \S+a.1_queued",
    "between the markers": r"link \S+ \S+a.2_queued",
    "between the logs": r"symlink \S+a.2.log",
    "before the script": r"link \S+ \S+/submitted/[^.]+$",
    "before sbatch": "kill -9 $PPID; exit",
    "during sbatch": 'kill -9 $PPID; until [ -s ledger ]; do sleep 0.1; done; exec $real "$@"',
    "after sbatch": '$real "$@"; kill -9 $PPID; exit',
    "between attempts": r"rename \S+a.2_start",
}


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_master_that_is_killed_during_a_submission_leaves_each_job_to_run_once(chain, moment):
    chain.define("""[a] | each = "1..3" | slurm = true | retries = 1
        run = 'echo "begin $VSLS_ITEM/$VSLS_ATTEMPT" >>ledger; [ $VSLS_ITEM$VSLS_ATTEMPT != 21 ]'""")
    if "sbatch" in moment:
        shadow(chain, "sbatch", f'[ -e once ] && exec $real "$@"; touch once; {MOMENTS[moment]}')
        chain.run("start", code=-9)
    else:
        master = chain.spawn("start", pause={"pause": MOMENTS[moment]})
        chain.is_paused()
        kill(master.pid)
    chain.run("tick")
    chain.is_quiet()
    queue_empties()
    assert sorted(chain.begun()) == ["1/1", "2/1", "2/2", "3/1"]


@pytest.mark.parametrize("how", ["renamed", "hidden"])
def test_a_job_that_squeue_does_not_show_as_ours_is_not_taken_for_gone(chain, how):
    shadow(chain, "squeue", "echo >>asked; " + ('$real "$@"' if how == "renamed" else "true"))
    chain.define("""[master.defaults] | GATE | slurm = true | rerun_lost = true
        only_if = 'scontrol update JobId=$SLURM_JOB_ID JobName=mine'
        [a] | slurm = "-w lab" | [b] | slurm = "-w lab2\"""")
    master = chain.spawn("start")
    chain.began("a", "b")
    asked = len(chain.lines("asked"))
    until(lambda: len(chain.lines("asked")) >= asked + 2)
    chain.open()
    master.ends()
    assert sorted(chain.begun()) == ["a", "b"]


def test_a_job_that_slurm_has_forgotten_is_lost_once_its_wrapper_is_silent(chain, configure):
    master = chain.define('[master] | lost_after = 2 | [a] | GATE | slurm = "-w lab2"').spawn("start")
    chain.began("a")
    configure()
    master.ends(1)
    assert chain.states() == {"a": "lost"} and "no longer knows" in chain.reason("a")


def test_a_node_whose_prolog_fails_costs_no_attempt(chain, configure):
    chain.write("prolog", f"#!/bin/sh\n! mkdir {chain.root}/once\n")
    (chain / "prolog").chmod(0o755)
    configure(f"Prolog={chain.root}/prolog")
    chain.define("[a] | NOTE | slurm = true").run("start")
    assert chain.begun() == ["a"] and "attempts" not in chain.marker("a_end")


def test_a_cancel_before_the_next_attempt_leaves_the_job_failed(chain):
    chain.define("""[a] | run = 'echo begin a >>ledger; touch status/a_hold; false' | slurm = true | retries = 1""")
    master = chain.spawn("start")
    says(chain, "a", "held")
    chain.run("cancel")
    master.ends(3)
    assert chain.states() == {"a": "failed"} and chain.begun() == ["a"]


@pytest.mark.parametrize("code", [0, 1])
def test_a_script_that_ends_by_itself_because_slurm_has_killed_its_command_is_neither_done_nor_retried(chain, code):
    chain.write("a.sh", f'sh -c "echo \\$\\$ >pid; exec sleep 1000"\necho begin a >>ledger\nexit {code}\n')
    master = chain.define('[a] | step = "a.sh" | slurm = "-w lab" | retries = 1 | [b] | NOTE | after = "a"').spawn(
        "start"
    )
    (command,), (job,) = until(lambda: chain.lines("pid")), queue()
    # Slurm's own order is left to chance, so its first two moves are made here.
    with open(chain / "runs/latest/a.log", "a") as log:
        print(f"slurmstepd: error: *** JOB {job} ON lab CANCELLED AT 2030-01-01T00:00:00 ***", file=log)
    kill(command)
    chain.began("a")
    slurm("scancel", job)
    master.ends(1)
    assert "CANCELLED" in chain.reason("a") and chain.begun() == ["a"]


def test_a_task_that_is_cancelled_before_vsls_has_seen_it_fails_alone(chain):
    shadow(chain, "sbatch", 'id=$($real --hold "$@"); scancel "${id}_1"; scontrol release "$id"; echo "$id"')
    chain.define('[a] | NOTE | each = "1..3" | slurm = true').run("start", code=1)
    assert sorted(chain.begun()) == ["a.1", "a.3"] and "before it started" in chain.reason("a.2")
