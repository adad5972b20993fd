"""Going on with an earlier night."""

import pytest

from tests.support import kill, most_at_once
from vsls.state.history import PAGE

NIGHTLY = """[master] | schedule = "daily 02:00" | [notify.n] | run = "head -1 >>told" | on = ["fail", "recover"]
    [list] | NOTE | [load] | after = "list" | each_line = "l"
    run = '''echo "$VSLS_ITEM $VSLS_DATE ${VSLS_SINCE:0:10} ${WHO:-} $(ls "$VSLS_SCRATCH")" >>out
    touch "$VSLS_SCRATCH/of-$VSLS_DATE"; [ ! -e "bad-$VSLS_DATE-$VSLS_ITEM" ]'''"""


def night(chain, day, *words, code=0):
    chain.run("start", "--date", f"2025-01-{day}", *words, code=code)
    return chain.marker("master_start")["run"]


def results(chain):
    return [(entry["date"][-2:], entry["result"]) for entry in chain.history()]


def test_an_earlier_night_goes_on_with_all_that_it_had(chain):
    chain.define(NIGHTLY).write("l", "a\nb\n").write("bad-2025-01-02-b")
    night(chain, "01")
    failed = night(chain, "02", "WHO=me", code=1)
    newest = night(chain.write("l", "z\n"), "03")
    assert f"resume --run {failed}" in chain.run("status", "--run", failed)
    chain.is_quiet()
    told = len(chain.lines("told"))

    chain.run("resume", "--date", "2025-01-02", code=1), chain.is_quiet()
    assert len(chain.lines("told")) == told + 1 and "load.b" in chain.lines("told")[-1]
    (chain / "bad-2025-01-02-b").unlink()
    chain.run("resume")
    assert chain.lines("out")[5:] == ["b 2025-01-02 2025-01-01 me of-2025-01-02"] * 2
    assert chain.status()["run"] == failed and chain.status()["last_whole"]["run"] == newest
    assert results(chain) == [("01", "ok"), ("02", "ok"), ("03", "ok")]
    assert "nothing to do" in chain.run("backfill", "2025-01-01", "2025-01-03")

    assert night(chain, "04") > newest and chain.lines("out")[-1] == "z 2025-01-04 2025-01-03  "
    assert chain.states("--run", failed) == {"list": "done", "load.a": "done", "load.b": "done"}
    assert chain.states("--run", newest) == {"list": "done", "load.z": "done"}


def test_a_good_earlier_night_does_not_mend_the_newest(chain):
    chain.define(NIGHTLY).write("l", "a\n").write("bad-2025-01-02-a")
    first = night(chain, "01")
    night(chain, "02", code=1)
    chain.run("rerun", "--run", first[:-2], "load.a"), chain.is_quiet()
    assert not [line for line in chain.lines("told") if "recover" in line]
    assert "the last whole run" in chain.run("status")
    (chain / "bad-2025-01-02-a").unlink()
    chain.write("l", "a\nb\n").run("resume", "--date", "2025-01-02"), chain.is_quiet()
    assert "recover" in chain.lines("told")[-1] and "load.b_end" in chain.markers()


def test_a_good_night_that_fails_when_run_again_counts_as_failed(chain):
    chain.define(NIGHTLY).write("l", "a\n").write("bad-2025-01-03-a")
    night(chain, "01"), night(chain, "02"), night(chain, "03", code=1)
    chain.write("bad-2025-01-02-a").run("rerun", "--date", "2025-01-02", "load", code=1)
    night(chain, "04"), night(chain, "04")
    assert chain.lines("out")[-2:] == ["a 2025-01-04 2025-01-01  "] * 2


def test_what_can_not_be_done_changes_nothing(chain):
    chain.define(NIGHTLY.replace("[master]", "[master] | keep = 2")).write("l", "a\n")
    night(chain, "01"), night(chain, "02")
    newest = night(chain, "03")
    assert "no logs or markers are kept" in chain.run("resume", "--date", "2025-01-01", code=2)
    assert "start --date 2024-12-24" in chain.run("resume", "--date", "2024-12-24", code=2)
    assert "unknown job" in chain.run("rerun", "--date", "2025-01-02", "nobody", code=2)
    assert "nothing to resume" in chain.run("resume", "--date", "2025-01-02")
    assert chain.status()["run"] == newest
    chain.run("hold", "list"), chain.run("rerun", "-d", "list")
    assert "is going" in chain.run("rerun", "--date", "2025-01-02", "list", code=4)
    kill(chain.processes()[0])
    assert "is not over" in chain.run("rerun", "--date", "2025-01-02", "list", code=4)


@pytest.mark.long
def test_a_run_keeps_its_place_on_an_earlier_page_of_history(chain):
    chain.define('[master] | schedule = "daily 02:00" | [a] | NOTE').write("fail/a")
    night(chain, "01", code=1)
    (chain / "fail/a").unlink()
    chain.define('[master] | schedule = "daily 02:00" | [a]').run("backfill", "2025-01-02", "2025-09-20")
    chain.run("resume", "--date", "2025-01-01"), night(chain, "02")
    history = chain.history()
    assert len(history) > PAGE and history[0]["date"] == "2025-01-01" and {run["result"] for run in history} == {"ok"}
    assert len({run["run"] for run in history}) == len(history)


def test_slots_can_be_changed_for_one_resume(chain):
    chain.define("""[a] | each = "1..3" | run = '[ -e ok ]; echo begin >>ledger; sleep 0.05; echo end >>ledger'""")
    chain.run("start", code=1)
    chain.write("ok").run("resume", "--slots", 1)
    assert most_at_once(chain.lines()) == 1 and len(chain.lines()) == 6


def test_backfill_can_stop_at_the_first_failure(chain):
    chain.define(NIGHTLY).write("l", "a\n").write("bad-2025-01-02-a")
    assert "1 of 3 runs ok, 1 not begun" in chain.run(
        "backfill", "--stop-on-failure", "2025-01-01", "2025-01-03", code=1
    )
    assert results(chain) == [("01", "ok"), ("02", "failed")]
