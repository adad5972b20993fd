"""`resume`, `rerun` and carrying on: what runs again, and with what."""

import shutil

import pytest

from tests.support import is_alive, kill, most_at_once, until

MERGE = (
    '[part] | NOTE | each = "1..{}" | [merge] | NOTE | after = {} | [publish] | NOTE | after = "merge" | [other] | NOTE'
)
MOUNT = (
    '[prep] | {prep} | [mount] | NOTE | after = "prep" | [work] | {work} | after = "mount" | '
    '[umount] | {umount} | after = "work" | undoes = "mount"'
)
# A command that stops here has read the markers, and has stored nothing yet.
BEFORE_STORING = {"pause": r"^link .*\.definitions/[0-9]"}


def mounting(chain, more="", **steps):
    return chain.define(MOUNT.format(**{"prep": "NOTE", "work": "NOTE", "umount": "NOTE", **steps}) + more)


def since_now(chain):
    before = len(chain.begun())
    return lambda: chain.begun()[before:]


@pytest.mark.parametrize(
    ("items", "after", "more", "new"),
    [
        (3, '"part"', "", "part.3"),
        (2, '["part", "extra"]', " | [extra] | NOTE", "extra"),
        (2, '"part*"', " | [partner] | NOTE", "partner"),
    ],
)
@pytest.mark.parametrize("command", [["resume"], ["rerun", "other", "--alone"]])
def test_a_finished_job_that_gains_a_parent_runs_again_with_its_descendants(chain, command, items, after, more, new):
    chain.define(MERGE.format(2, after if "*" in after else '"part"')).run("start")
    begun = since_now(chain)
    chain.define(MERGE.format(items, after) + more).run(*command)
    assert [job for job in begun() if job != "other"] == [new, "merge", "publish"]


@pytest.mark.parametrize(("child", "parent", "again"), [("a", "b", ["a"]), ("b", "a", [])])
def test_a_job_that_gains_a_finished_parent_runs_again_only_if_it_ran_before_that(chain, child, parent, again):
    chain.define("[master] | slots = 1 | [a] | NOTE | [b] | NOTE").run("start")
    chain.define(f'[{child}] | NOTE | after = "{parent}" | [{parent}] | NOTE').run("resume")
    assert chain.begun() == ["a", "b", *again]


@pytest.mark.parametrize("then", ["is killed", "is overtaken"])
def test_a_new_parent_is_not_forgotten_when_the_command_that_brought_it(chain, then):
    jobs = '[a] | NOTE | after = {} | [b] | NOTE | wait_for = "go/b" | [other] | [slow] | GATE'
    chain.define(jobs.format([])).run("start", "-d")
    chain.shows("a_end", "other_end")
    pause = BEFORE_STORING if then == "is overtaken" else {"pause": "^link .*requests/again-"}
    rerun = chain.define(jobs.format(["b"])).spawn("rerun", "other", pause=pause)
    chain.is_paused()
    chain.open("b"), chain.shows("b_end")
    kill(rerun.pid) if then == "is killed" else (chain.unpause(), rerun.ends())
    chain.open(), chain.run("wait"), chain.run("resume")
    assert [job for job in chain.begun() if job != "slow"] == ["a", "b", "a"]


def test_a_new_parent_that_will_not_run_leaves_its_child_alone(chain):
    chain.define('[a] | NOTE | [b] | NOTE | after = "a"').run("start")
    chain.define('[a] | NOTE | [r] | NOTE | after = "a" | when = "failure" | [b] | NOTE | after = ["a", "r"]').run(
        "resume"
    )
    assert chain.begun() == ["a", "b"]


def test_a_new_item_of_a_job_that_was_left_out_is_left_out(chain):
    chain.define(MERGE.format(2, '"part"')).run("start", "--skip", "part")
    begun = since_now(chain)
    chain.define(MERGE.format(3, '"part"')).run("resume")
    assert (begun(), chain.states()["part.3"]) == ([], "skipped")


def test_a_job_that_waits_to_run_alone_stays_alone_under_the_next_master(chain):
    chain.define('[a] | NOTE | [b] | NOTE | after = "a"').run("start")
    chain.run("hold", "a")
    master = chain.spawn("rerun", "a", "--alone")
    until(lambda: "a_start" not in chain.markers() and chain.states()["a"] == "held")
    kill(master.pid)
    chain.run("release", "a")
    chain.run("tick")
    assert chain.begun() == ["a", "b", "a"]


@pytest.mark.parametrize("live", [True, False])
def test_two_reruns_at_once_both_run(chain, live):
    chain.define("[a] | NOTE | [b] | NOTE | [slow] | GATE").run("start", "-d", "--skip", "a", "--skip", "b")
    chain.shows("a_skip", "b_skip")
    if not live:
        chain.open("slow"), chain.run("wait")
    chain.run("hold")
    first = chain.spawn("rerun", "a", "-d", pause=BEFORE_STORING)
    chain.is_paused()
    second = chain.spawn("rerun", "b", "-d")
    second.ends() if live else until(lambda: len(list(chain.root.glob(".vsls/drafts/*"))) == 2)
    chain.unpause()
    first.ends(), second.ends()
    chain.open(), chain.run("release"), chain.run("wait")
    assert sorted(chain.begun()) == ["a", "b", "slow"]


def test_rerun_of_a_running_job_says_that_it_waits(chain):
    chain.define("[a] | GATE").run("start", "-d")
    chain.began("a")
    assert "waits for a to end" in chain.run("rerun", "a")


def test_a_start_that_a_late_rerun_clears_is_still_undone(chain):
    master = mounting(chain, prep="GATE", work="GATE").spawn("start")
    chain.began("prep")
    rerun = chain.spawn("rerun", "prep", pause=BEFORE_STORING)
    chain.is_paused()
    chain.open("prep")
    chain.began("work")
    chain.write("fail/prep"), chain.unpause(), rerun.ends(), chain.open()
    master.ends(1)
    assert chain.begun() == ["prep", "mount", "work", "prep", "umount"]


def test_an_undo_that_was_skipped_while_a_rerun_was_on_its_way_runs(chain):
    master = mounting(chain, " | [slow] | GATE", prep="GATE").spawn("start")
    chain.began("prep")
    rerun = chain.spawn("rerun", "prep", "--alone", pause=BEFORE_STORING)
    chain.is_paused()
    chain.write("fail/prep"), chain.open("prep")
    chain.shows("umount_skip")
    (chain / "fail/prep").unlink()
    chain.unpause(), rerun.ends(), chain.open()
    master.ends()
    assert chain.begun()[2:] == ["prep", "mount", "work", "umount"]


def test_an_undo_that_a_cancel_skipped_runs_after_a_rerun_of_its_job(chain):
    mounting(chain).run("hold", "mount")
    chain.run("start", "-d")
    chain.shows("prep_end")
    chain.run("cancel"), chain.run("wait", code=3), chain.run("release", "mount")
    chain.run("rerun", "mount", "--alone", code=3)
    assert chain.begun() == ["prep", "mount", "umount"]


def test_jobs_that_are_freed_while_there_is_no_master_are_cleaned_up_after(chain):
    mounting(chain, ' | [tidy] | NOTE | after = "work" | when = "always" | [slow] | GATE').write("fail/prep")
    master = chain.spawn("start")
    chain.shows("umount_skip", "tidy_end", "slow_start")
    kill(master.pid)
    chain.write("status/prep_end"), chain.open()
    assert "`vsls resume`" in chain.run("job", "mount", code=4)
    begun = since_now(chain)
    chain.run("tick")
    assert sorted(set(begun()) - {"slow"}) == ["mount", "tidy", "umount", "work"]


def test_work_that_is_freed_after_an_undo_that_failed_gets_its_pair_again(chain):
    chain.define(
        '[mount] | NOTE | [prep] | NOTE | [work] | NOTE | after = ["mount", "prep"] | '
        '[umount] | NOTE | after = "work" | undoes = "mount"'
    )
    chain.write("fail/prep"), chain.write("fail/umount")
    chain.run("start", code=1)
    chain.write("status/prep_end"), (chain / "fail/umount").unlink()
    begun = since_now(chain)
    chain.run("resume")
    assert begun() == ["mount", "work", "umount"]


def test_a_lost_job_that_a_cancel_keeps_from_running_again_is_still_undone(chain):
    chain.define('[mount] | GATE | rerun_lost = true | [umount] | NOTE | undoes = "mount"').spawn("start")
    chain.began("mount")
    chain.kill_everything()
    chain.run("hold", "mount")
    successor = chain.spawn("tick")
    until(lambda: chain.states()["mount"] == "held")
    chain.run("cancel")
    successor.ends(3)
    assert chain.begun() == ["mount", "umount"]


@pytest.mark.parametrize("command", [["start"], ["backfill", "2020-01-01", "2020-01-01"]])
def test_a_new_run_first_undoes_what_the_interrupted_one_did(chain, command):
    mounting(chain, ' | [master] | schedule = "@daily"', work="GATE").spawn("start")
    chain.began("work")
    chain.kill_everything()
    chain.write("fail/prep"), chain.run("hold", "umount")
    assert "has to run first" in chain.run(*command, code=4)
    chain.run("release", "umount")
    assert "first, for the interrupted run" in chain.run("start", "-n")
    assert "umount, which runs first" in chain.run(*command, code=1)
    assert chain.begun() == ["prep", "mount", "work", "umount", "prep"]
    assert [entry["result"] for entry in chain.history()] == ["interrupted", "failed"]


def interrupted_in(chain, job, *words):
    chain.spawn("start", *words)
    chain.began(job)
    chain.kill_everything()
    chain.open()


def test_a_new_run_is_refused_rather_than_held_up_by_a_hold_above_the_undo(chain):
    chain.define(
        '[mount] | GATE | [tidy] | after = "mount" | when = "always" | [umount] | after = "tidy" | undoes = "mount"'
    ).run("hold", "tidy")
    interrupted_in(chain, "mount")
    assert "release`: tidy" in chain.run("start", code=4)


def test_a_new_run_first_repeats_an_undo_that_was_cut_short_and_may_run_twice(chain):
    interrupted_in(mounting(chain, umount="GATE | rerun_lost = true"), "umount")
    chain.run("start", "--only", "prep")
    assert chain.begun()[3:] == ["umount", "umount", "prep"]


@pytest.mark.parametrize("parameters", [[], ["P=1"]])
def test_an_undo_is_not_dropped_silently_when_the_runs_folder_is_gone(chain, parameters):
    interrupted_in(mounting(chain, ' | [notify.x] | run = "cat >>told"', work="GATE"), "work", *parameters)
    shutil.rmtree(chain / "runs")
    assert "interrupted before umount" in chain.run("start", "--only", "prep", code=4 if parameters else 0)
    assert chain.begun()[3:] == ([] if parameters else ["umount", "prep"])
    if parameters:
        assert "umount has not undone its work" in chain.run("tick", code=1)
        until(lambda: any("umount has not undone" in line for line in chain.lines("told")))


def test_an_edit_cannot_drop_an_undo_that_is_owed(chain):
    pair = '[stop] | NOTE | each = {0} | [work] | GATE | after = "stop" | [up] | NOTE | each = {0} | after = "work" | '
    interrupted_in(chain.define(pair.format(["a", "b"]) + 'undoes = "stop.$VSLS_ITEM"'), "work")
    assert "up.b has yet to undo" in chain.define(pair.format(["a"]) + 'undoes = "stop.a"').run("resume", code=4)


def test_resume_does_not_run_a_lost_job_for_the_sake_of_its_pair(chain):
    chain.define(
        '[fetch] | NOTE | [stop] | GATE | [work] | NOTE | after = ["fetch", "stop"] | '
        '[up] | NOTE | after = "work" | undoes = "stop"'
    ).write("fail/fetch")
    chain.spawn("start")
    chain.began("stop"), chain.shows("fetch_fail"), chain.kill_everything(), chain.open()
    chain.run("tick", code=1)
    (chain / "fail/fetch").unlink()
    chain.run("resume", code=1)
    assert (chain.begun().count("stop"), chain.states()["stop"]) == (1, "lost")


def test_a_slow_kill_spares_the_jobs_that_it_sets_free(chain):
    more = ' | [tidy] | GATE | after = "work" | when = "always" | [slow] | GATE'
    master = mounting(chain, more, work='wait_for = "never"', umount="GATE").spawn("start")
    chain.shows("mount_end")
    killer = chain.spawn("kill", slow=["^link .*master_(cancel|kill)", 1, 1.5])
    chain.began("umount", "tidy")
    killer.ends(), chain.shows("slow_fail"), chain.open(), master.ends(3)
    assert (chain.states()["umount"], chain.states()["tidy"]) == ("done", "done")


@pytest.mark.parametrize(("words", "state"), [([], "done"), (["*"], "done"), (["umount"], "failed")])
def test_a_running_undo_is_killed_only_by_its_name(chain, words, state):
    master = mounting(chain, " | [slow] | GATE", umount="GATE").spawn("start")
    chain.began("umount", "slow")
    chain.run("kill", *words)
    chain.shows("umount_fail" if state == "failed" else "slow_fail")
    chain.open(), master.ends(None)
    assert chain.states()["umount"] == state


@pytest.mark.parametrize("gone", ["runs/*", "runs/2*/.definitions/parameters"])
@pytest.mark.parametrize("command", [["resume"], ["rerun", "a"]])
def test_a_run_whose_parameters_are_gone_does_not_go_on_with_the_defaults(chain, gone, command):
    chain.define("[a] | env = { TARGET = 'production' } | run = 'echo $TARGET >>ledger; false'")
    chain.run("start", "TARGET=staging", code=1)
    chain.prefix = ["sh", "-c", f'rm -rf {gone}; exec "$@"', "-"]
    assert "without knowing its KEY=VALUE parameters" in chain.run(*command, code=1)
    assert chain.lines() == ["staging"]


@pytest.mark.parametrize(("words", "code"), [([], 0), (["--only", "a"], 1)])
def test_a_run_whose_folder_is_gone_goes_on_only_if_nothing_was_lost_with_it(chain, words, code):
    chain.define("[a] | NOTE | [b] | NOTE").write("fail/a")
    chain.run("start", *words, code=1)
    shutil.rmtree(chain / "runs"), shutil.rmtree(chain / "fail")
    chain.run("resume", code=code)
    assert chain.begun().count("a") == 2 - code


def test_a_run_that_cannot_be_carried_on_does_not_cost_the_next_night(chain):
    chain.define('[master] | schedule = "daily 06:00" | [a] | GATE').run("tick", now="2030-01-01T12:00+00:00")
    chain.spawn("start", "P=1", now="2030-01-01T13:00+00:00")
    chain.began("a")
    chain.kill_everything()
    shutil.rmtree(chain / "runs"), chain.open()
    assert "parameters" in chain.run("tick", now="2030-01-02T06:00+00:00", code=1)
    assert [entry["result"] for entry in chain.history()] == ["interrupted", "ok"]


@pytest.mark.parametrize("command", ["resume", "tick"])
@pytest.mark.parametrize("victim", ["master", "wrapper"])
def test_the_run_keeps_its_slots_and_jobs_that_it_adopts_count(chain, command, victim):
    master = chain.define('[a] | GATE | each = "1..6" | [probe] | wait_for = "never" | wait_timeout = 1').spawn(
        "start", "--slots", 2
    )
    chain.began("a.1", "a.2")
    kill(master.pid if victim == "master" else chain.marker("a.1_start")["pid"])
    successor = chain.spawn(command) if victim == "master" else master
    chain.shows("probe_fail")  # by now it has had time to start more
    chain.open(), successor.ends(1)
    assert (len(chain.begun()), most_at_once(chain.lines())) == (6, 2)


@pytest.mark.parametrize("command", ["tick", "resume"])
def test_a_job_that_takes_its_master_down_runs_three_more_times_in_all(chain, command):
    chain.define(
        "[a] | rerun_lost = true | run = 'echo begin a >>ledger; kill -9 $(cut -d\" \" -f4 /proc/$PPID/stat) $PPID'"
    )
    for words in ("start", *[command] * 6):
        chain.run(words, code=None)
        chain.is_quiet()
    assert (len(chain.begun()), chain.states()) == (4, {"a": "lost"})


LEAVES = (
    "[ ! -e pid ] || ! grep -qs 'State:.[^Z]' /proc/$(cat pid)/status || touch beside; "
    "[ ! -e pid ] || exit 0; $DETACH sleep 1000 & echo $! >pid; exit 1"
)


@pytest.mark.parametrize("detach", ["", "setsid"])
@pytest.mark.parametrize("by", ["retry", "resume"])
def test_what_a_failed_attempt_left_running_is_killed_before_the_next(chain, by, detach):
    chain.environment["DETACH"] = detach
    chain.write("step.sh", LEAVES)
    chain.define(f'[a] | step = "step.sh" | retries = {int(by == "retry")}').run("start", code=int(by == "resume"))
    assert is_alive(chain.lines("pid")[0]) == (by == "resume")
    chain.run("resume")
    assert not (chain / "beside").exists()
