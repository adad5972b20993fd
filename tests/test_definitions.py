import json

import jsonschema
import pytest
import tomli

from tests.support import ROOT

FAULTY = """\
[extract]
run = "true"
retrys = 2

[load]
step = "steps/missing.sh"
after = "extrct"
timeout = true

[one]
after = "two"

[two]
after = "one"

["a/b"]
run = "true"
"""


@pytest.mark.parametrize("command", ["start", "check"])
def test_all_faults_are_reported_at_once_and_the_last_run_is_untouched(chain, command):
    chain.define("[a] | NOTE").run("start")
    before = {name: chain.marker(name) for name in chain.markers()}
    chain.define(FAULTY).write("jobs/more.toml", "[Extract]\n")
    text = chain.run(command, code=2)
    for expected in (
        'jobs/chain.toml:3: extract: unknown key "retrys", did you mean "retries"?',
        "jobs/chain.toml:6: load: step steps/missing.sh: No such file",
        'jobs/chain.toml:7: load: unknown parent "extrct", did you mean "extract"?',
        "jobs/chain.toml:8: load: timeout: expected a duration",
        "cycle: one -> two -> one",
        "jobs/chain.toml:16: a/b: not a valid name",
        'jobs/more.toml:1: Extract: duplicate of "extract" in jobs/chain.toml',
    ):
        assert expected in text
    assert {name: chain.marker(name) for name in chain.markers()} == before


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "no jobs"),
        ("[a] | run = echo", "jobs/chain.toml:2: not valid TOML"),
        ('[a] | run = "x" | step = "y"', "both step and run"),
        ('[a] | args = "$UNSET" | step = "true"', "$UNSET is not set"),
        ('[a] | env_file = "no.env"', "no.env: No such file"),
        ('[a] | cwd = "nowhere"', "not a directory"),
        ('[a] | each = "5..1"', "counts up"),
        ('[a] | each = "jobs/chain.toml"', "it names a file"),
        ('[a] | each = "1..$N"', "expands no variable"),
        ('[a] | each = "0..48..6"', "a range has no step"),
        (f'[a] | each = "1..{10**20}"', "at most 18 digits"),
        *(
            (f'[a] | each = "{text}"', f'"1..500". If one item is meant, write ["{text}"]')
            for text in ("1-5", "{1..5}")
        ),
        *((f'[a] | each = "{text}"', "its own quotes") for text in ("eu,us", "eu us asia")),
        ('[a] | each = "missing.csv"', "it names a file"),
        ('[a] | each = "in/"', "use each_file"),
        ("[a] | each = 5", 'write "1..5"'),
        ('[a] | wait_for = "@(a|b)"', "a glob has only"),
        ('[a] | wait_for = "s3://bucket/key"', "not for addresses"),
        ('[a] | each = "*.csv"', "use each_file"),
        ('[a] | wait_for = "in/{a,b}"', "write a list"),
        ('[a] | [master.defaults] | wait_for = "`date`"', "runs no $(command)"),
        ('[a] | wait_for = "~ftp/x"', "your own home"),
        ('[a] | host = "a,b"', "a list such as"),
        ('[a] | [master.defaults] | step = "x" | run = "y"', "both step and run"),
        ('[a] | each = ["x", "x"]', '"x" twice'),
        ('[a] | each = [1, 2] | each_row = "s.csv"', "each = { size = [1, 2] }"),
        ('[a] | each_line = "l" | each_file = "*"', "has both each_file and each_line"),
        ("[a] | each = { n = [] }", "each: n: has no items"),
        ('[a] | each = { "a b" = [1] }', "a name for a variable"),
        ("[a] | each = { PATH = [1] }", "would replace $PATH"),
        ('[a] | each = { x = ["a.b", "a"], y = ["c", "b.c"] }', 'two combinations are both "a.b.c"'),
        ('[a] | each = { x = "1..1000", y = "1..1000" }', "more than 200,000 jobs"),
        ('[dump] | each = [1] | [a] | each_of = "dmp"', 'did you mean "dump"'),
        ('[b] | [a] | each_of = "b"', "b has no items"),
        ('[a] | each_of = "b" | [b] | each_of = "a"', "each_of: cycle"),
        ('[a] | each_line = "l" | after = "b" | [b] | each_of = "a"', "cycle: "),
        ('[a] | each_row = "s" | after = "a.$before"', "can't wait for each other"),
        ('[a] | each_line = "l" | after = "nobody.$VSLS_ITEM"', 'unknown parent "nobody"'),
        ('[a] | each_line = "$NOWHERE/l"', "each_line: $NOWHERE is not set"),
        ('[a] | each_line = "$VSLS_ITEM"', "can't depend on its own items"),
        ("[a] | allow_empty = true", "allow_empty needs"),
        ('[a] | step = "made.sh"', "under $VSLS_SCRATCH or name it in wait_for"),
        ('[a] | env_file = "made.env"', "under $VSLS_SCRATCH or name it in wait_for"),
        ('[a] | after = "z*"', "matches no job"),
        ('[a] | after = "a"', "cycle: a -> a"),
        ("[a] | [defaults] | retries = 2", "[master.defaults]"),
        ('[a] | [a.east] | run = "true"', "chain.toml:2: a.east: a name can't hold a dot"),
        ('[a] | wait_for = "in/$(date +%F)"', "runs no $(command)"),
        ("[a] | slots = 2", "belongs in [master]"),
        ("[a] | [master] | slots = 0", "whole number"),
        ('[a] | [master] | timezone = "Europe/Berln"', 'did you mean "Europe/Berlin"'),
        ('[a] | [notify.x] | on = "fail"', "exactly one of"),
        ('[a] | each = "1..200001"', "200,000"),
        ('[a] | each = "1..150000" | [b] | each = "1..50001"', "200,000 jobs"),
    ],
)
def test_a_fault_is_named(chain, text, expected):
    assert expected in chain.define(text).run("start", code=2)
    assert not chain.markers()


def test_sizes_beyond_the_limits_are_refused(chain):
    chain.write("jobs/a.toml", "".join(f"[j{number}]\n" for number in range(200_001)))
    assert "200,000 jobs" in chain.run("start", code=2)
    chain.write("jobs/a.toml", "[a]\n" + "#" * (32 << 20))
    assert "32 MB" in chain.run("start", code=2)


def test_a_file_as_people_save_it_means_the_same(chain):
    chain.write(
        "jobs/Nightly.TOML",
        '\ufeff\r\n[A]\r\nRun = """\r\necho one\r\necho two\r\n"""\r\n\r\n[b]\r\nAFTER = "a"\r\nWhen = "Always"',
    )
    chain.write("jobs/.#lock.toml", "not toml")
    chain.run("start")
    assert chain.log("A") == "one\ntwo\n"
    chain.write("jobs/Nightly.TOML", "[a]".encode("utf-16"))
    assert "save the file as UTF-8" in chain.run("start", code=2)


def test_unquoted_numbers_and_times_reach_the_step_as_they_were_written(either):
    written = [
        "3.10",
        "1e3",
        "+1",
        "2030_01",
        "0o755",
        "-0.0",
        "nan",
        "06:00:00.50",
        "2030-01-01T06:00:00Z",
        "7",
        "true",
    ]
    either.define(
        f"[master.defaults] | env = {{ V = 22.10, W = '1_0 \" # 3.10' }} | timeout = 1_000.5 # it's 3.10 | "
        f"[2030_01] | each = [3.9, 3.10, 3.1] | args = [{', '.join(written)}] | run = 'echo $VSLS_ITEM $V \"$W\" $@'"
    ).run("start")
    assert either.log("2030_01.3.10") == f'3.10 22.10 1_0 " # 3.10 {" ".join(written)}\n'


def test_brackets_say_that_one_item_is_meant(chain):
    chain.define('[a] | NOTE | each = ["1..5"] | [b] | NOTE | each = "eu"').run("start")
    assert sorted(chain.begun()) == ["a.1..5", "b.eu"]


@pytest.mark.parametrize(
    ("default", "own"), [('each_file = "in/*"', 'each = ["x"]'), ("each = 1", 'each_file = "my/*"')]
)
def test_a_jobs_own_list_wins_over_the_other_kind_in_the_defaults(chain, default, own):
    chain.write("in/1"), chain.write("my/x")
    chain.define(f"[master.defaults] | {default} | [a] | NOTE | {own}").run("start")
    assert chain.begun() == ["a.x"]


def test_a_chain_that_is_named_by_a_link_is_as_after_cd(make_chain):
    real, beside = make_chain("releases/one"), make_chain("beside")
    real.define('[a] | NOTE | each_file = "../in/*"').write("../in/right")
    beside.write("in/wrong")
    (beside / "current").symlink_to(real.root)
    beside.run("-C", "current", "start")
    assert real.begun() == ["a.right"]


def test_a_glob_for_each_item_is_not_compared_with_every_job(chain):
    tables = "".join(f'[{name}] | each = "1..6000" | ' for name in ("dl-a", "dl-b", "m"))
    assert "18,000 jobs" in chain.define(tables + 'after = "dl-*.$VSLS_ITEM"').run("check")


def test_a_large_file_is_read_like_a_small_one(chain):
    padding = "".join(f"[j{number}]\nrun = '''\n[not-a-table]\n{'#' * 400}\n'''\n" for number in range(1000))
    chain.write("jobs/a.toml", padding)
    assert chain.run("check").startswith("1,000 jobs")
    chain.write("jobs/a.toml", padding.replace("[not-a-table]", "") + "[j0]\n")
    assert "jobs/a.toml:5001" in chain.run("check", code=2)


def test_a_bad_env_file_is_named_by_line_and_never_quoted(chain):
    chain.write("a.env", "A=1\n\nhunter2 oops\n")
    text = chain.define('[a] | env_file = "a.env"').run("start", code=2)
    assert "a.env: line 3" in text
    assert "hunter2" not in text


def test_init_writes_a_chain_that_runs_and_overwrites_nothing(chain):
    chain.run("init", "new")
    chain.run("-C", "new", "start")
    assert "safe" in chain.run("-C", "new", "check")
    chain.write("new/jobs/chain.toml", "[mine]")
    chain.run("init", "new", code=2)
    assert chain.lines("new/jobs/chain.toml") == ["[mine]"]


def test_a_filesystem_without_hard_links_is_refused(chain):
    chain.define("[a] | NOTE").rig["fail"] = ["^link", "EPERM", 1000, "before"]
    assert "not safe" in chain.run("check", code=2)
    assert "hard links" in chain.run("start", code=1)
    assert not chain.begun()


def test_the_schema_accepts_the_examples_and_refuses_what_check_does(chain):
    schema = json.loads(chain.run("schema"))
    files = [*ROOT.glob("jobs/*.toml"), *ROOT.glob("examples/*/jobs/*.toml")]
    assert len(files) > 3
    for file in files:
        jsonschema.validate(tomli.loads(file.read_text()), schema)
    for wrong in ({"a": {"retrys": 1}}, {"a": {"when": "never"}}, {"a/b": {}}, {"master": {"slots": 0}}):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(wrong, schema)
