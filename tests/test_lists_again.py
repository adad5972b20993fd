"""What `resume`, `rerun` and a crash do to a list."""

import pytest

from tests.support import kill
from tests.test_lists import listing

BELOW = '[verify] | NOTE | each_of = "dump" | [last] | NOTE | after = "verify"'
SHEET = """[call] | NOTE | each_row = "s.csv" | each = { chr = [1, 2] }
    [gather] | NOTE | each_row = "s.csv" | after = "call.$id.*" | [merge] | NOTE | after = "gather\""""


def then(chain, *words, code=0):
    """What this command runs."""
    before = len(chain.begun())
    chain.run(*words, code=code)
    return " ".join(sorted(chain.begun()[before:]))


def items(chain):
    return " ".join(sorted({name.rpartition("_")[0] for name in chain.markers() if "." in name}))


@pytest.mark.parametrize(
    ("words", "ran", "left"),
    [
        ("list", "dump.b dump.c last list verify.b verify.c", "bc"),
        ("--alone list", "list", "ab"),
        ("dump", "dump.b dump.x last verify.b verify.x", "bx"),
        ("--alone dump", "dump.b dump.x last verify.x", "bx"),
        ("dump.a", "dump.a last verify.a", "ab"),
        ("dump.*", "dump.a dump.b last verify.a verify.b", "ab"),
        ("verify", "last verify.a verify.b", "ab"),
    ],
)
def test_rerun_makes_a_list_anew_if_it_names_the_job_or_runs_its_parent(chain, words, ran, left):
    listing(chain, BELOW).run("start")
    chain.write("names", "b\nc\n").write("runs/latest/scratch/names", "b\nx\n")
    assert then(chain, "rerun", *words.split()) == ran
    assert items(chain).split() == [f"{table}.{item}" for table in ("dump", "verify") for item in left]
    assert set(chain.states().values()) == {"done"}


def test_a_parent_that_runs_only_for_its_undo_pair_leaves_the_list(chain):
    listing(chain, '[start] | NOTE | after = "dump" | undoes = "list"').run("start")
    chain.write("names", "c\n")
    assert then(chain, "rerun", "dump.a") == "dump.a list start"


def test_a_rerun_in_a_live_run_lets_the_old_items_end_first(chain):
    listing(chain, BELOW, dump="GATE")
    run = chain.spawn("start")
    chain.began("dump.a", "dump.b")
    assert "waits for dump.a, dump.b" in chain.write("names", "c\n").run("rerun", "list")
    chain.open()
    run.ends()
    assert chain.begun()[3:] == ["list", "dump.c", "verify.c", "last"] and items(chain) == "dump.c verify.c"


def test_resume_does_only_what_an_edit_of_the_sheet_calls_for(chain):
    chain.write("s.csv", "id,n\na,1\nb,1\n").define(SHEET).run("start")
    assert then(chain.write("s.csv", "\ufeffID;N\r\nb;1\r\na;1\r\n"), "resume") == ""
    assert then(chain.write("s.csv", "id,n\na,1\nb,1\nc,1\n"), "resume") == "call.c.1 call.c.2 gather.c merge"
    assert then(chain.write("s.csv", "id,n\na,2\nb,1\nc,1\n"), "resume") == "call.a.1 call.a.2 gather.a merge"
    assert then(chain.write("s.csv", "id,n\na,2\nc,1\n"), "resume") == "merge"
    assert ".b" not in items(chain) and "gather.b" not in chain.states()
    assert (
        then(chain.define(SHEET.replace("[1, 2]", "[1, 2, 3]")), "resume")
        == "call.a.3 call.c.3 gather.a gather.c merge"
    )
    for text, cause in (("id,n\na,2\na,3\n", "line 3 repeats"), ("id,n\n", "allow_empty")):
        assert cause in chain.write("s.csv", text).run("resume", code=2)
    (chain / "s.csv").unlink()
    assert "s.csv is gone, so the stored list stands" in chain.run("resume")
    assert then(chain, "rerun", "gather.a") == "gather.a merge"


def test_a_list_below_one_that_has_changed_is_made_anew(chain):
    chain.write("l", "a\nb\n").define("""[make] | each_line = "l" | run = 'touch "$VSLS_SCRATCH/$VSLS_ITEM"'
        [use] | NOTE | after = "make" | each_file = "$VSLS_SCRATCH/*\"""").run("start")
    assert then(chain.write("l", "a\nb\nc\n"), "resume") == "use.a use.b use.c"
    (chain / "runs/latest/scratch/a").unlink()
    assert then(chain.write("l", "b\nc\n"), "resume") == "use.b use.c"


@pytest.mark.parametrize(("key", "code"), [("", 1), ("allow_empty = true", 0)])
def test_resume_searches_again_only_if_nothing_was_found(chain, key, code):
    chain.define(f'[dump] | NOTE | each_file = "in/*" | {key} | {BELOW}').run("start", code=code)
    assert then(chain, "resume", code=code) == ""
    assert then(chain.write("in/a"), "resume") == "dump.a last verify.a"
    assert then(chain.write("in/b"), "resume") == ""
    assert not {"dump_skip", "dump_fail", "verify_skip"} & chain.markers()


def test_a_resume_that_dies_before_its_request_still_gets_the_new_files_done(chain):
    chain.define(f'[dump] | NOTE | each_file = "in/*" | allow_empty = true | {BELOW}').run("start")
    dying = chain.write("in/a").spawn("resume", pause={"pause": "^link .*requests/again-"})
    chain.is_paused(), kill(dying.pid)
    assert then(chain, "resume") == "dump.a last verify.a"


def test_a_list_that_was_made_in_a_cancelled_run_goes_when_its_parent_runs_after_all(chain):
    chain.write("in/old").define("""[make] | run = "touch in/new" | wait_for = "go"
        [tidy] | NOTE | after = "make" | when = "always" | each_file = "in/*\"""")
    run = chain.spawn("start")
    chain.shows("master_start"), chain.run("cancel"), run.ends(3)
    assert then(chain.write("go"), "resume") == "tidy.new tidy.old"


@pytest.mark.parametrize("after", ["work", "work.$VSLS_ITEM"])
@pytest.mark.parametrize("how", ["rerun", "resume", "start"])
def test_an_item_is_undone_even_if_the_new_list_lacks_it(chain, after, how):
    more = f"""[work] | NOTE | each_of = "dump" | wait_for = "go"
        [undo] | NOTE | each_of = "dump" | after = "{after}" | undoes = "dump.$VSLS_ITEM\""""
    listing(chain, more).run("start", "-d")
    chain.shows("dump.a_end", "dump.b_end")
    kill(chain.marker("master_start")["pid"])
    chain.write("names", "b\nc\n").write("runs/latest/scratch/names", "b\nc\n").write("go")
    ran = then(chain, *{"rerun": ["rerun", "list"]}.get(how, [how])).split()
    assert {job for job in ran if job.startswith("undo")} == {"undo.a", "undo.b", "undo.c"} and "work.a" not in ran


def test_an_undo_job_that_is_owed_and_has_no_items_fails(chain):
    listing(chain, 'allow_empty = true | [undo] | each_of = "dump" | undoes = "list"', "").run("start", code=1)
    assert chain.reason("undo") == "it has to undo list, but has no items"


def test_a_stored_list_outlasts_the_master_and_its_definitions(chain):
    chain.write("in/a").write("in/b").define('[load] | NOTE | each_file = "in/*"').run("hold", "load.b")
    chain.run("start", "-d"), chain.shows("load.a_end")
    kill(chain.marker("master_start")["pid"])
    for path in (chain / "runs/latest/.definitions").iterdir():
        path.write_text("")
    chain.write("in/c").run("release", "load.b")
    assert then(chain, "tick") == "load.b"


def test_a_damaged_list_fails_its_job_and_resume_makes_it_anew(chain):
    listing(chain, BELOW).run("start")
    (chain / "runs/latest/.lists/dump@0").write_text("{")
    chain.run("resume", code=None), chain.run("resume")
    assert set(chain.states().values()) == {"done"} and items(chain) == "dump.a dump.b verify.a verify.b"


FILES = 'NOTE | each_file = "in/*"'


@pytest.mark.parametrize(
    ("before", "after", "ran"),
    [
        (f"[load] | {FILES}", f'[fix] | {FILES} | [load] | {FILES} | after = "fix"', "fix.a fix.b load.a load.b"),
        ("[load] | NOTE", f"[load] | {FILES}", "load.a load.b"),
        ('[load] | NOTE | each = ["a", "c"]', f"[load] | {FILES}", "load.a load.b"),
        ('[load] | NOTE | each_line = "l"', '[load] | NOTE | each_line = "m"', "load.b"),
        ('[load] | NOTE | each_line = "l" | host = "*"', '[load] | NOTE | each_line = "l" | host = "far"', ""),
    ],
)
def test_resume_after_an_edit_of_the_keys(chain, before, after, ran):
    chain.write("in/a").write("in/b").write("l", "a\n").write("m", "a\nb\n").define(before).run("start")
    assert then(chain.write("l", "z\n").define(after), "resume") == ran
    assert set(chain.states().values()) == {"done"} and "load.c" not in items(chain)


def test_a_list_that_is_older_than_a_new_parent_is_made_anew(chain):
    text = f'[load] | {FILES} | [fetch] | run = "touch in/b" | wait_for = "status/load.a_end"'
    chain.write("in/a").define(text).run("start")
    assert then(chain.define(text.replace("[load]", '[load] | after = "fetch"')), "resume") == "load.a load.b"


def test_one_item_of_a_job_that_was_left_out_can_be_run(chain):
    chain.write("in/a").write("in/b").define(f"[load] | {FILES}").run("start", "--skip", "load")
    assert then(chain, "rerun", "load.a") == "load.a"
    assert then(chain, "rerun", "load") == "load.a load.b"


def test_resume_forgets_the_kill_of_an_item_that_was_never_known(chain):
    listing(chain, "").run("hold", "list")
    chain.run("start", "-d"), chain.run("kill", "dump.a"), chain.run("cancel"), chain.run("wait", code=3)
    chain.run("release", "list")
    assert then(chain, "resume") == "dump.a dump.b list"


def test_a_row_can_not_change_under_an_undo_that_is_owed(chain):
    note = """run = 'echo "$VSLS_JOB=$at" >>out; [ ! -e "fail/$VSLS_JOB" ]'"""
    chain.define(f"""[mount] | each_row = "s" | {note}
        [umount] | each_of = "mount" | undoes = "mount.$VSLS_ITEM" | {note}""")
    chain.write("s", "id,at\na,1\n").write("fail/umount.a").run("start", code=1)
    (chain / "fail/umount.a").unlink()
    assert "umount.a has yet to undo" in chain.write("s", "id,at\na,2\n").run("resume", code=2)
    chain.run("rerun", "mount", code=1), chain.run("resume")
    assert chain.lines("out")[2:] == ["umount.a=1", "mount.a=2", "umount.a=2"]
