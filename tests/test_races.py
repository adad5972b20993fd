"""Each race is staged by pausing one process at the step where it is open. Those of networks are in in_labs/."""

from tests.rules import needs_rule
from tests.support import kill, most_at_once, until

CLAIM = "^(link|rename) .*/drafts/.*status/{}_start"


@needs_rule("exclusive claim", or_else=r"\['a', 'a'\]")
def test_of_two_wrappers_one_runs_the_job(chain, without):
    chain.define("[a] | GATE")
    master = chain.spawn("start", pause={"pause": CLAIM.format("a")}, without=without)
    chain.is_paused()
    rival = chain.spawn("job", "a")
    chain.began("a")
    chain.unpause()
    until(lambda: len(chain.begun()) > 1 or not list(chain.root.glob("runs/latest/.live/drafts/*/[0-9]*")))
    pid = chain.marker("a_start")["pid"]
    chain.open()
    master.ends(), rival.ends()
    assert (chain.begun(), chain.marker("a_end")["pid"]) == (["a"], pid)


@needs_rule("token", or_else="a lost: its wrapper died")
def test_a_link_that_reports_failure_after_success_counts_as_ours(chain, without):
    chain.define("[a] | NOTE")
    chain.run("start", fail=[CLAIM.format("a"), "EEXIST", 1, "after"], without=without)
    assert chain.begun() == ["a"]


@needs_rule("link retry", or_else="File exists")
def test_a_link_that_is_refused_for_a_name_that_is_gone_is_tried_again(chain, without):
    chain.define("[a] | NOTE").run("start", fail=[CLAIM.format("master"), "EEXIST", 3, "before"], without=without)


@needs_rule("second look", or_else=r"assert not \['a'\]")
def test_a_cancel_between_the_decision_and_the_claim_holds(chain, without):
    master = chain.define("[a] | NOTE").spawn("start", pause={"pause": CLAIM.format("a")}, without=without)
    chain.is_paused()
    assert "no job is running" in chain.run("cancel")
    chain.unpause()
    master.ends(3)
    assert not chain.begun()
    assert "a_start" not in chain.markers()


@needs_rule("new requests", or_else="'begin b' != 'end a'")
def test_a_rerun_of_the_parent_between_the_decision_and_the_claim_holds_the_child(chain, without):
    chain.define('[a] | GATE | [b] | NOTE | after = "a"').open("a")
    chain.spawn("start", pause={"pause": CLAIM.format("b")}, without=without)
    chain.is_paused()
    (chain / "go/a").unlink()
    chain.spawn("rerun", "a", "--alone")
    until(lambda: len(chain.begun()) == 2)
    chain.unpause()
    until(
        lambda: (
            "b" in chain.begun()
            or not list(chain.root.glob("runs/latest/.live/drafts/*/[0-9]*"))
            and "b_start" not in chain.markers()
        )
    )
    chain.open()
    chain.run("wait")
    assert chain.lines() == ["begin a", "end a", "begin a", "end a", "begin b", "end b"]


@needs_rule("fencing a run", or_else=": cancelled after")
def test_a_late_cancel_does_not_land_in_the_next_run(chain, without):
    first = chain.define("[a] | GATE").spawn("start")
    chain.began("a")
    late = chain.spawn("cancel", pause={"pause": "^link .*master_cancel"})
    chain.is_paused()
    chain.open("a")
    first.ends()
    (chain / "go/a").unlink()
    second = chain.spawn("start", without=without)
    until(lambda: len(chain.begun()) == 2)
    chain.unpause()
    late.ends()
    chain.open()
    second.ends()


@needs_rule("second listing", or_else="2 = most_at_once")
def test_a_slow_contender_does_not_get_a_lock_by_a_number_that_was_used_meanwhile(chain, make_chain, without):
    slow = make_chain("slow").define('[a] | GATE | lock = "../db"')
    (slow / "ledger").symlink_to(chain / "ledger")
    late = slow.spawn("start", pause={"pause": r"^link .*db\.vsls/1$"}, without=without)
    slow.is_paused()
    holder = chain.define('[b] | NOTE | lock = "../db" | [c] | GATE | lock = "../db" | after = "b"').spawn("start")
    chain.began("c")
    slow.unpause()
    until(lambda: "a" in chain.begun() or len(list((chain / "../db.vsls/drafts").iterdir())) == 1)
    chain.open(), slow.open()
    holder.ends(), late.ends()
    assert most_at_once(chain.lines()) == 1


@needs_rule("master_start first", or_else=r"len\(\['[az]', '[az]', 'a'\]\)")
def test_a_crash_while_markers_are_archived_is_not_taken_for_a_run_to_resume(chain, without):
    chain.define("[a] | NOTE | [z] | NOTE").run("start")
    second = chain.spawn("start", pause={"pause": "^rename .*status/master_end"}, without=without)
    chain.is_paused()
    kill(second.pid)
    chain.run("resume", code=None)
    assert len(chain.begun()) == 2
    assert (chain.status()["state"], chain.states()) == ("ok", {"a": "done", "z": "done"})


@needs_rule("request last", or_else=r"\['a', 'b'\] == ")
def test_a_successor_finishes_a_rerun_that_was_half_applied(chain, without):
    chain.define('[a] | NOTE | [b] | NOTE | after = "a"').run("start")
    rerun = chain.spawn("rerun", "a", pause={"pause": "^rename .*status/a_end"}, without=without)
    chain.is_paused()
    kill(rerun.pid)
    chain.run("tick")
    assert chain.begun() == ["a", "b", "a", "b"]


@needs_rule("history before moving", or_else=r"len\(\['a', 'a', 'a'\]\)")
def test_a_time_that_fired_stays_fired_when_its_run_is_archived(chain, without):
    chain.define('[master] | schedule = "daily 06:00" | first = "now" | [a] | GATE')
    master = chain.spawn("tick", now="2030-01-05T07:00+00:00")
    chain.began("a")
    chain.kill_everything()
    master.ends(None)
    chain.open()
    unrecorded = ["history at the end"]
    chain.run("start", "--date", "2030-01-01", now="2030-01-05T07:01+00:00", without=unrecorded + without)
    chain.run("tick", now="2030-01-05T07:02+00:00")
    assert len(chain.begun()) == 2


@needs_rule("events before moving", or_else="nobody was told")
def test_a_failure_that_nobody_has_told_of_survives_the_next_run(chain, without):
    chain.define('[notify.x] | run = "cat >>told" | [a] | GATE').write("fail/a")
    master = chain.spawn("start")
    chain.began("a")
    kill(master.pid)
    chain.open()
    chain.is_quiet()
    (chain / "fail/a").unlink()
    chain.run("start", without=without)
    chain.is_quiet()
    assert any("a failed" in line for line in chain.lines("told")), "nobody was told"


@needs_rule("stored messages", or_else="At index 1 diff")
def test_a_message_that_a_crash_interrupted_is_sent_again_under_the_same_id(chain, without):
    chain.define("[notify.x] | run = 'echo $VSLS_MESSAGE_ID >>ids; sh steps/gate.sh' | [a] | run = 'false'")
    chain.spawn("start", without=without)
    until(lambda: chain.lines("ids"))
    chain.kill_everything()
    chain.open()
    chain.run("tick", code=None)
    chain.is_quiet()
    assert chain.lines("ids") == chain.lines("ids")[:1] * 2
