import json
import re
import shutil
import subprocess

import pytest

from tests.support import on_terminal, read_terminal, require, until

DIAMOND = (
    '[a] | [end] | after = "a" | each = ["x", "y"] | [c] | after = "a" | [d] | after = ["end", "c"] | when = "always"'
)


def test_status_says_why_each_job_is_not_running_and_failures_come_first(chain):
    chain.define(
        '[master] | slots = 2 | [bad] | run = "exit 3" | [blocked] | after = "bad" | [busy] | GATE | lock = "db" | '
        '[child] | after = "busy" | [locked] | lock = "db" | [file] | wait_for = "in.csv" | [held] | '
        '[far] | host = "nowhere*" | [busy2] | GATE | [crowded]'
    )
    chain.run("hold", "held")
    chain.run("start", "-d")
    chain.began("busy", "busy2")
    reasons = {name: job["reason"] for name, job in chain.status()["jobs"].items()}
    for job, expected in {
        "bad": "exit 3",
        "blocked": "bad failed",
        "child": "waiting for busy (running)",
        "locked": "lock db (held by busy",
        "file": "file in.csv",
        "held": "held_hold",
        "far": "nowhere*",
        "crowded": "a slot",
    }.items():
        assert expected in reasons[job]
    assert chain.run("status").splitlines()[1].split()[:2] == ["failed", "bad"]


def test_a_big_fan_out_folds_into_a_line_unless_it_is_named(chain):
    chain.define('[a] | NOTE | each = "1..300"').write("fail/a.77")
    chain.run("start", code=1)
    lines = chain.run("status").splitlines()
    assert len(lines) == 4
    assert "a.77" in lines[1]
    assert "299 of 300" in lines[2]
    assert len(chain.run("status", "a").splitlines()) > 300


def test_a_failed_run_ends_with_the_last_lines_and_the_command_that_resumes(chain):
    text = chain.define('[a] | run = "seq 100; false"').run("-C", chain.root, "start", code=1)
    assert "  | 100\n" in text
    assert "  | 50\n" not in text
    assert text.endswith(f"vsls -C {chain.root} resume\n")


@pytest.mark.parametrize("command", ["start", "status", "history"])
def test_colour_is_for_terminals_only_and_respects_no_color(chain, command):
    chain.define("[a] | NOTE").run("start")

    def is_coloured(**env):
        process, terminal = on_terminal(chain, command, env=env)
        text = read_terminal(terminal)
        assert process.wait() == 0
        return bool(re.search(r"\x1b\[[0-9;]+m", text))

    assert is_coloured()
    assert not is_coloured(NO_COLOR="1")
    assert not re.search(r"[\x1b\r]", chain.run(command))


def test_the_live_line_estimates_the_time_left_from_earlier_runs(chain):
    chain.define("[a] | GATE").write("fail/a")
    chain.open()
    chain.run("start", skew=-600, code=1)
    (chain / "fail/a").unlink()
    chain.run("resume")  # which makes a good run of ten minutes
    (chain / "go/all").unlink()
    master, terminal = on_terminal(chain, "start")
    assert re.search(r"0/1 .*about (10m|9m)\S* left +running a", read_terminal(terminal, "running a"))
    chain.open()
    assert master.wait() == 0


def test_watch_and_log_follow_until_the_end(chain):
    chain.define('[a] | run = "echo one; sh steps/gate.sh; echo two"').run("start", "-d")
    watcher, terminal = on_terminal(chain, "status", "--watch")
    follower = chain.spawn("log", "a", "-f")
    assert "running" in read_terminal(terminal, "running")
    until(lambda: follower.text == "one\n")
    chain.open()
    assert follower.ends() == "one\ntwo\n"
    assert "1 done" in read_terminal(terminal)
    assert watcher.wait() == 0


def test_a_log_cannot_steer_a_terminal(chain):
    chain.define("[a] | run = 'printf \"\\033]0;title\\a\\033[31mred\"'").run("start")
    process, terminal = on_terminal(chain, "log", "a")
    assert read_terminal(terminal) == "\\x1b]0;title\\x07\x1b[31mred\x1b[0m"
    assert process.wait() == 0


def test_graph_as_text_and_mermaid(chain):
    assert chain.define(DIAMOND).run("graph").splitlines() == [
        "1  a",
        "2  end (2 items)  after a",
        "   c              after a",
        "3  d              after end, c (always)",
    ]
    assert {'  n1["end (2 items)"]', "  n0 --> n1", "  n2 -. always .-> n3"} <= set(
        chain.run("graph", "--mermaid").splitlines()
    )


def test_graphviz_reads_the_dot_graph(chain):
    require(shutil.which("dot"), "graphviz")
    laid_out = subprocess.check_output(["dot", "-Tplain"], input=chain.define(DIAMOND).run("graph", "--dot"), text=True)
    assert sorted(re.findall(r"edge (\w+) (\w+)", laid_out)) == [("a", "c"), ("a", "end"), ("c", "d"), ("end", "d")]


@pytest.mark.parametrize(("pattern", "count"), [("load", 2), ("LOAD", 2), ("load.*", 2), ("lo*", 2), ("load.a b", 1)])
def test_the_history_of_a_job_has_the_items_that_only_earlier_runs_had(chain, pattern, count):
    chain.define("""[load] | each_file = "in/*" | run = 'rm "$VSLS_FILE"' | [other]""")
    for item in ("a b", "c"):
        chain.write(f"in/{item}"), chain.run("start")
    rows = json.loads(chain.run("history", pattern, "--json"))
    assert [row["job"][:6] for row in rows] == ["load.a", "load.c"][:count]
