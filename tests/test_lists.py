"""Jobs whose items are found during the run."""

import json
import os

import pytest

from tests.support import most_at_once, until

LISTED = """[list] | run = 'echo begin list >>ledger; [ ! -e fail/list ]; cp names "$VSLS_SCRATCH/names"'"""
DUMP = '[dump] | after = "list" | each_line = "$VSLS_SCRATCH/names"'


def listing(chain, more, names="a\nb\n", dump="NOTE"):
    chain.write("names", names)
    return chain.define(f"{LISTED} | {DUMP} | {dump} | {more}")


def test_the_chunks_that_a_parent_makes_are_all_merged(either):
    either.write("chunks/left-over")
    either.define("""[split] | run = 'rm chunks/*; seq 10|split -l 2 - chunks/'
        [work] | after = "split" | each_file = "chunks/*" | run = 'cp "$VSLS_FILE" "$VSLS_SCRATCH"'
        [merge] | after = "work" | run = 'cat "$VSLS_SCRATCH"/* >merged'""")
    either.run("start")
    assert either.lines("merged") == [str(number) for number in range(1, 11)]
    assert list(either.states()) == ["split", *(f"work.a{letter}" for letter in "abcde"), "merge"]


def test_an_item_goes_on_as_soon_as_its_own_parent_has_ended(chain):
    more = 'parallel = 2 | [verify] | NOTE | each_of = "dump" | [prune] | NOTE | after = "verify"'
    listing(chain, more, "a\nb\nc\n", dump="GATE").write("fail/dump.c")
    run = chain.spawn("start")
    chain.began("dump.a", "dump.b")
    chain.open("dump.b")
    chain.shows("verify.b_end")
    assert chain.reason("verify.a") == "waiting for dump.a (running)"
    chain.open()
    run.ends(1)
    states = chain.states()
    assert [states[job] for job in ("verify.a", "verify.c", "prune")] == ["done", "blocked", "blocked"]
    assert most_at_once([line for line in chain.lines() if "dump" in line]) == 2


def test_rows_times_combinations_are_gathered_by_row(chain):
    chain.write("s.csv", "Sample,Read 1\ns1,007\nmy [s]*,$(x) 'y'\n")
    chain.define("""[call] | each_row = "s.csv" | each = { chr = ["1", "X"], v = 3.10 }
        run = 'echo "$sample/$read_1/$chr/$v/$VSLS_ITEM" >>out; [ "$sample" = s1 ] || [ "$chr" = 1 ]'
        [gather] | each_row = "s.csv" | after = "call.$sample.*" | NOTE""")
    chain.run("start", code=1)
    assert sorted(chain.lines("out"))[::3] == ["my [s]*/$(x) 'y'/1/3.10/my [s]*.1.3.10", "s1/007/X/3.10/s1.X.3.10"]
    assert chain.begun() == ["gather.s1"]
    assert list(chain.states("gather.my [s]*").values()) == ["blocked"]


def test_a_written_table_gives_its_variables_to_the_jobs_that_take_its_items(chain):
    chain.define("""[fit] | each = { size = [1, 2], seed = "08..09" } | GATE
        [score] | each_of = "FIT" | each = { way = ["x"] } | run = 'echo "$size $seed $way" >>out'
        [best] | each = { size = [1, 2] } | after = "score.$size.*" | NOTE""")
    assert "score (4 items)" in chain.run("graph")
    run = chain.spawn("start")
    chain.open("fit.2.08"), chain.open("fit.2.09")
    chain.shows("best.2_end")
    assert sorted(chain.lines("out")) == ["2 08 x", "2 09 x"]
    chain.open()
    run.ends()


def test_what_is_named_through_the_item_is_awaited_by_each_and_the_rest_before_the_list(chain):
    chain.write("in/a.csv").write("in/a.csv.done")
    chain.define("""[load] | NOTE | each_file = "in/*.csv" | env = { FLAG = "$VSLS_FILE.done" }
        wait_for = ["in/ready", "$FLAG"]""")
    run = chain.spawn("start")
    chain.shows("master_start")
    assert chain.reason("load") == "items not yet known; waiting for file in/ready"
    chain.write("in/b.csv"), chain.write("in/ready")
    chain.shows("load.a_end")
    (chain / "in/ready").unlink()
    assert chain.states()["load.b"] == "waiting"
    chain.write("in/b.csv.done")
    run.ends()


def test_jobs_with_the_same_source_share_one_list(chain):
    chain.write("in/a"), chain.write("other/z"), chain.write("l", "a\n")
    chain.define("""[load] | each_file = "in/*" | run = 'touch in/late'
        [between] | after = "load"
        [archive] | each_file = "./in/*" | after = "between" | NOTE
        [else] | each_file = "$WHERE/*" | env = { WHERE = "other" } | after = "between" | NOTE
        [dump] | each_line = "l" | run = 'echo b >>l'
        [verify] | each_line = "l" | after = ["dump.$VSLS_ITEM", "dump"] | NOTE""")
    chain.run("start")
    assert sorted(chain.begun()) == ["archive.a", "else.z", "verify.a"]


def test_a_file_that_only_one_of_two_ancestors_saw_is_left_alone(chain):
    chain.write("in/a")
    chain.define("""[one] | each_file = "in/*" | [arrive] | run = "touch in/b"
        [two] | each_file = "in/*" | after = "arrive"
        [archive] | each_file = "in/*" | after = ["one", "two"] | NOTE""")
    chain.run("start")
    assert chain.begun() == ["archive.a"] and "two.b_end" in chain.markers()


def test_a_job_may_name_items_before_they_are_known(chain):
    more = """[first] | NOTE | after = "dump.a" | [some] | NOTE | each = ["b", "c"] | after = "dump.$VSLS_ITEM"
        [glob] | NOTE | after = "d*.[ax]" | [all] | NOTE | after = "dump.*\""""
    listing(chain, more, "a\nb\n*\n", dump="GATE")
    run = chain.spawn("start")
    chain.open("dump.a"), chain.open("dump.b")
    chain.shows("first_end", "some.b_end", "glob_end")
    assert chain.states()["all"] == "waiting"
    chain.open()
    run.ends(1)
    assert chain.reason("some.c") == 'it is to run after "dump.c", but the list has no such item'


@pytest.mark.parametrize(("key", "state", "code"), [("", "failed", 1), ("allow_empty = true", "skipped", 0)])
def test_an_empty_list_fails_or_skips_only_its_job(chain, key, state, code):
    listing(chain, f'{key} | [verify] | NOTE | each_of = "dump" | [last] | after = "verify" | [other]', "\n \n")
    chain.run("start", code=code)
    rest = ("blocked", "blocked") if code else ("skipped", "done")
    assert chain.states() == {"list": "done", "dump": state, "verify": rest[0], "last": rest[1], "other": "done"}
    assert ("allow_empty" in chain.reason("dump")) == bool(code)


def test_an_empty_inbox_is_not_searched_again_by_the_job_that_archives(chain):
    chain.define("""[load] | each_file = "in/*" | allow_empty = true
        [arrive] | after = "load" | run = "mkdir in; touch in/x"
        [archive] | each_file = "in/*" | after = "arrive" | NOTE""")
    chain.run("start")
    assert chain.states()["archive"] == "skipped"


SHEET = {"a": {"id": "a", "read_1": "1,5", "_2nd": ""}, "b c": {"id": "b c", "read_1": 'say "x"', "_2nd": "é"}}


def test_a_sheet_as_people_save_it_gives_the_same_items(chain):
    sheets = [
        'id,Read 1,2nd\na,"1,5",\nb c,"say ""x""",é\n',
        '\ufeffID;READ-1;2ND\r\na;1,5;\r\n;;\r\nb c;"say ""x""";é',
        '\n\t\t\n id \tread 1\t2nd\t\na\t1,5\t\t\r\rb c\tsay "x"\té\t\n\n',
        '"id", "read 1", "2nd"\n"a", "1,5", ""\n"b c", "say ""x""", "é"\n',
    ]
    show = """run = 'printf "%s\\n" "$id" "$read_1" "$_2nd" >"out/$VSLS_JOB"'"""
    for number, text in enumerate(sheets):
        chain.write(f"{number}.csv", text)
    chain.write("out/.keep")
    chain.define(" | ".join(f'[s{n}] | each_row = "{n}.csv" | {show}' for n in range(len(sheets)))).run("start")
    jobs = chain.status()["jobs"]
    assert [job["item"] for job in jobs.values()] == [*SHEET] * len(sheets)
    assert all(chain.lines(f"out/{name}") == [*SHEET[job["item"]].values()] for name, job in jobs.items())


def test_lines_stay_text(chain):
    chain.write("l", "\ufeff007\r\n\r\n a,b \r\n$(touch x)\n-rf")
    chain.define("""[a] | each_line = "l" | run = 'echo "[$VSLS_ITEM]" >>out'""").run("start", "--slots", 1)
    assert chain.lines("out") == ["[007]", "[ a,b]", "[$(touch x)]", "[-rf]"]


BAD = {
    "missing": ("each_line", None, "No such file"),
    "twice": ("each_line", "a\n\nb\na\n", 'line 4 repeats the item "a" of line 1'),
    "latin": ("each_line", b"a\n\xe9\n", "line 2 is not UTF-8"),
    "nul": ("each_line", "a\0b\0", "line 1 holds a NUL"),
    "many": ("each_line", "".join(f"{number}\n" for number in range(200_001)), "more than 200,000 jobs"),
    "huge": ("each_line", "\n" * (33 << 20), "larger than 32 MB"),
    "long": ("each_line", "x" * 130_001, "line 1 is longer than 130,000 bytes"),
    "title": (
        "each_row",
        "Samples\nid,n\na,1\n",
        "line 2 has 2 cells, but the header in line 1 has 1; remove any title",
    ),
    "padded": ("each_row", "Samples;;\n\nid;n;m\na;1;2\n", "remove any title"),
    "apart": ("each_row", "Samples\n\nid\na\n", '"Samples" looks like a title'),
    "remark": ("each_row", "# From: lab\nid\na\n", "looks like a title"),
    "short": ("each_row", "id,n\na,1\nTotal\n", "line 3 has 1 cell"),
    "again": ("each_row", "id,n\na,1\nid,n\n", "line 3 repeats the header"),
    "no-item": ("each_row", "id,n\n,1\n", "line 2 has nothing in the first column"),
    "no-name": ("each_row", "id,,n\na,1,2\n", "line 2 has a value in a column that has no name"),
    "same": ("each_row", "id,A b,a-b\na,1,2\n", '"A b" and "a-b" would both be $a_b'),
    "set": ("each_row", "id,Region\na,1\n", 'line 1: the column "Region" would replace $region'),
    "quote": ("each_row", 'id,n\na,"1\nb,2\n', "line 2: a quote is not closed"),
    "header": ("each_row", "id,n\n", "allow_empty"),
    "workbook": ("each_row", b"PK\3\4...", "save it as CSV"),
}


def test_a_bad_list_fails_only_its_job_and_check_says_so_beforehand(chain):
    for name, (_, content, _) in BAD.items():
        if content is not None:
            chain.write(name, content)
    os.mkfifo(chain / "pipe")
    bad = {**BAD, "pipe": ("each_line", None, "not a plain file")}
    chain.define(" | ".join(["[good]", *(f'[{name}] | {key} = "{name}"' for name, (key, _, _) in bad.items())]))
    checked = chain.run("check", "region=eu", code=2).splitlines()
    chain.run("start", "region=eu", code=1)
    jobs = chain.status()["jobs"]
    assert jobs.pop("good")["state"] == "done"
    for name, (key, _, cause) in bad.items():
        assert jobs[name]["state"] == "failed" and jobs[name]["reason"].startswith(f"{key} {name}: ")
        assert cause in jobs[name]["reason"] and any(line.endswith(jobs[name]["reason"]) for line in checked)


def test_check_tries_the_first_lists_and_leaves_the_later_ones(chain):
    chain.write("s.csv", "id,n\na,1\n")
    listing(chain, '[row] | each_row = "s.csv" | NOTE | args = "$m"')
    assert "row: $m is not set; its items have $id, $n" in chain.run("check", code=2)
    assert "items not yet known: dump" in listing(chain, '[row] | each_row = "s.csv" | NOTE | args = "$n"').run("check")


def test_a_job_that_takes_rows_from_another_may_not_set_their_columns(chain):
    chain.write("s", "id,n\na,1\n").define('[a] | each_row = "s" | [b] | each_of = "a" | each = { n = [1, 2] }')
    assert "b: each_of a: the column would replace $n" in chain.run("check", code=2)


def test_a_step_and_values_that_an_earlier_job_makes(chain):
    chain.write(
        "make.sh", """cd "$VSLS_SCRATCH"; echo 'echo "$1" >>out' >do.sh; echo BATCH=b7 >batch.env; echo x >b7"""
    )
    chain.define("""[make] | step = "make.sh"
        [use] | after = "make" | step = "$VSLS_SCRATCH/do.sh" | env_file = "$VSLS_SCRATCH/batch.env" | args = "$BATCH"
        [list] | after = "use" | each_line = "$VSLS_SCRATCH/$BATCH" | env_file = "$VSLS_SCRATCH/batch.env"
        [late] | step = "./late.sh" | env_file = "late.env" | wait_for = ["late.sh", "late.env", "$FLAG"]""")
    run = chain.spawn("start")
    chain.shows("list.x_end")
    chain.write("late.sh", "echo late >>out"), chain.write("late.env", "FLAG=flag")
    until(lambda: "$FLAG" in chain.reason("late"))
    chain.write("flag")
    run.ends()
    assert chain.lines("out") == ["b7", "late"]


def test_the_scratch_folder_is_kept_for_resume_and_pruned_with_the_run(chain):
    listing(chain, "[master] | keep = 1").write("fail/dump.a")
    chain.run("start", code=1)
    scratch = (chain / "runs/latest/scratch").resolve()
    (chain / "fail/dump.a").unlink()
    chain.run("resume")
    assert (scratch / "names").exists() and chain.begun().count("list") == 1
    chain.run("start")
    assert not scratch.exists()


def test_a_private_sheet_is_stored_privately(chain):
    chain.write("s.csv", "id,password\na,hunter2\n"), (chain / "s.csv").chmod(0o600)
    chain.define('[a] | each_row = "s.csv" | [b] | each_of = "a"').run("start")
    holders = [path for path in (chain / "runs").rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]
    assert {path.stat().st_mode & 0o077 for path in holders} == {0}


def test_views_know_the_job_before_and_after_its_list(chain):
    listing(chain, '[verify] | each_of = "dump" | [last] | after = "verify"').run("hold", "dump")
    assert "dump (items not yet known)" in chain.run("graph") and "(items not yet known)" in chain.run("graph", "--dot")
    assert "(each_of dump: items not yet known)" in chain.run("start", "-n")
    run = chain.spawn("start")
    chain.shows("list_end")
    assert chain.states() == {"list": "done", "dump": "held", "verify": "waiting", "last": "waiting"}
    assert "items not yet known" in chain.run("report")
    followers = [chain.spawn("wait", "verify.b"), chain.spawn("log", "-f", "dump.a")]
    assert "release dump" in chain.run("release", "dump.a", code=2)
    chain.run("release", "dump")
    for process in (run, *followers):
        process.ends()
    assert "verify (2 items in this run)" in chain.run("graph") and "verify.b" in chain.run("report")
    chain.write("names", "c\n"), chain.run("start")
    assert [past["job"] for past in json.loads(chain.run("history", "dump", "--json"))] == [
        "dump.a",
        "dump.b",
        "dump.c",
    ]
    words = {"_VSLS_COMPLETE": "bash_complete", "COMP_WORDS": "vsls log verify.", "COMP_CWORD": "2"}
    assert chain.run(env=words).split() == ["plain,verify.c"]


@pytest.mark.parametrize(
    ("words", "ran"),
    [
        ("--skip dump", "list verify.a verify.b last"),
        ("--skip verify", "list dump.a dump.b last"),
        ("--skip dump.a --skip verify.[b]", "list dump.b verify.a last"),
        ("--only list --only verify.b", "list verify.b"),
    ],
)
def test_only_and_skip_reach_items_that_are_not_yet_known(chain, words, ran):
    listing(chain, '[verify] | NOTE | each_of = "dump" | [last] | NOTE | after = "verify"')
    assert "partial" in chain.run("start", "--slots", 1, *words.split())
    assert sorted(chain.begun()) == sorted(ran.split()) and chain.begun()[-1] == ran.split()[-1]
    chain.run("rerun", "--alone", "verify.a")
    assert "verify.a" in chain.begun()[len(ran.split()) :]


def test_only_with_an_item_that_never_comes_is_no_success(chain):
    assert '"dump.z", as given to --only' in listing(chain, "").run(
        "start", "--only", "list", "--only", "dump.z", code=1
    )


def test_holds_kills_and_touches_reach_items_that_are_not_yet_known(chain):
    listing(chain, '[verify] | NOTE | each_of = "dump" | [never] | NOTE | each_of = "dump"', "a\nb\nc\nd\n")
    chain.run("hold", "list", "dump.a")
    run = chain.spawn("start")
    chain.shows("master_start")
    chain.run("kill", "dump.b", "never"), chain.write("status/dump.c_skip")
    assert "not yet known" in chain.run("kill", "dump.x*", code=2)
    chain.run("release", "list")
    chain.shows("verify.c_end", "verify.d_end", "dump.b_fail", "never_fail")
    assert chain.states()["dump.a"] == "held"
    chain.run("release", "dump.a")
    run.ends(1)
    assert sorted(chain.begun()) == ["dump.a", "dump.d", "list", "verify.a", "verify.c", "verify.d"]


def test_when_goes_by_each_item(chain):
    more = (
        """[aside] | NOTE | each_of = "dump" | when = "failure" | [tidy] | NOTE | each_of = "dump" | when = "always\""""
    )
    listing(chain, more).write("fail/dump.b")
    chain.run("start", code=1)
    assert sorted(chain.begun()) == ["aside.b", "dump.a", "dump.b", "list", "tidy.a", "tidy.b"]
    chain.write("fail/list"), chain.run("start", code=1)
    assert chain.states() == {"list": "failed", "dump": "blocked", "aside": "skipped", "tidy": "skipped"}


def test_one_item_can_be_run_by_hand_without_a_master(chain):
    chain.write("in/a"), chain.write("in/b")
    chain.define('[load] | NOTE | each_file = "in/*"').run("job", "load.b")
    assert chain.states() == {"load.a": "waiting", "load.b": "done"}
    chain.run("job", "load.a")
    assert chain.status()["state"] == "ok"


def test_a_mistyped_skip_stays_a_fault_and_a_glob_need_not_match_in_every_list(chain):
    listing(chain.write("l", "z\n"), '[other] | NOTE | each_line = "l"').run("start", "--skip", "dump.A", code=1)
    chain.run("resume", code=1), (chain / "ledger").unlink()
    chain.run("start", "--skip", "*.a")
    assert sorted(chain.begun()) == ["dump.b", "list", "other.z"]


def test_the_list_of_a_job_that_is_left_out_is_still_made_once(chain):
    chain.write("in/a").define("""[load] | each_file = "in/*" | [check] | each_of = "load" | run = "touch in/late"
        [archive] | NOTE | each_of = "load" | after = "check\"""").run("start", "--skip", "load")
    assert chain.begun() == ["archive.a"] and chain.states()["load.a"] == "skipped"
    for path in chain.root.glob("in/*"):
        path.unlink()
    assert "no file matches" in chain.run("start", "--only", "archive", code=1)


def test_a_pattern_that_comes_from_an_earlier_job_is_shared_only_where_it_is_the_same(chain):
    keys = 'each_file = "${D:-in}/*" | NOTE | env_file = "$VSLS_SCRATCH/'
    chain.write("one/a").write("two/b").define(f"""[make] | run = 'cd "$VSLS_SCRATCH"; echo D=one >1; echo D=two >2'
        [x] | after = "make" | {keys}1" | [arrive] | after = "x" | run = "touch one/late"
        [y] | after = "arrive" | {keys}2" | [z] | after = "arrive" | env = {{ E = 1 }} | {keys}1\"""")
    chain.run("start")
    assert sorted(chain.begun()) == ["x.a", "y.b", "z.a"]


def test_an_undo_job_finds_its_files_though_the_ancestor_with_its_pattern_never_ran(chain):
    chain.write("in/a").write("fail/stop").define("""[stop] | NOTE | [load] | after = "stop" | each_file = "in/*"
        [go] | NOTE | after = "load" | undoes = "stop" | each_file = "in/*\"""").run("start", code=1)
    assert chain.begun() == ["stop", "go.a"]


def test_a_glob_over_items_does_not_wait_for_a_list_below_it(chain):
    chain.write("in/a").define("""[load] | NOTE | each = { chr = ["1..2", "X"] } | [report] | NOTE | after = "*.X"
        [archive] | NOTE | after = "report" | each_file = "in/*\"""").run("start")
    assert sorted(chain.begun()) == ["archive.a", "load.1", "load.2", "load.X", "report"]
