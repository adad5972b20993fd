import json
import os
import shutil

import pytest


def run_step(chain, content, name="steps/a step.sh", code=0):
    chain.write(name, content)
    return chain.define(f'[a] | step = "{name}"').run("start", code=code)


@pytest.mark.parametrize(
    "content",
    [
        "#!/bin/sh\necho hello",
        "[[ -n bash ]] && echo hello",
        "#!/usr/bin/env python3\nprint('hello')",
        "#! /bin/sh -e\ncat; echo hello",
        "yes hello 2>&1 | head -1; [ ${PIPESTATUS[0]} = 141 ]",
    ],
)
def test_a_step_runs_unmodified_without_the_exec_bit_from_a_path_with_spaces(chain, content):
    run_step(chain, content)
    assert chain.log("a") == "hello\n"
    assert (chain / "steps/a step.sh").read_text() == content
    assert not os.access(chain / "steps/a step.sh", os.X_OK)


@pytest.mark.parametrize("folder", ["$VSLS_DIR/venv/bin", "venv/bin"])
@pytest.mark.parametrize("step", ["cat", "script"])
def test_a_program_is_looked_up_when_its_step_starts(chain, folder, step):
    chain.write("ours", "#!/bin/sh\necho ours\n"), chain.write("script", "#!cat\n")
    chain.define(
        f'[master] | slots = 1 | [master.defaults] | env = {{ PATH = "{folder}:$PATH" }} | [early] | step = "{step}" | '
        f'[make] | after = "early" | run = "install -D ours venv/bin/cat" | [a] | step = "{step}" | after = "make"'
    ).run("start")
    assert chain.log("a") == "ours\n"


def test_a_program_that_a_parent_puts_on_the_path_need_not_exist_before(chain):
    chain.write("ours", "#!/bin/sh\necho ours\n")
    chain.define(
        '[make] | run = "install -D ours venv/bin/new-tool" | '
        '[a] | step = "new-tool" | after = "make" | env = { PATH = "$VSLS_DIR/venv/bin:$PATH" }'
    ).run("start")
    assert chain.log("a") == "ours\n"


def test_a_compiled_step_needs_no_exec_bit(chain):
    shutil.copyfile(shutil.which("sh"), chain / "program")
    chain.define('[a] | step = "program" | args = ["-c", "echo compiled"]').run("start")
    assert chain.log("a") == "compiled\n"


def test_a_step_has_default_signals_and_only_three_descriptors(chain):
    chain.prefix = ["sh", "-c", 'trap "" INT QUIT USR2; exec "$@" 7</dev/null', "-"]
    chain.define(
        '[a] | step = "grep" | args = ["-E", "^Sig(Ign|Blk)", "/proc/self/status"] | '
        '[b] | step = "ls" | args = "/proc/self/fd"'
    ).run("start")
    # The C library keeps signals 32 and 33 for itself.
    assert [int(line.split()[1], 16) & 0x7FFFFFFF for line in chain.log("a").splitlines()] == [0, 0]
    assert chain.log("b").split() == ["0", "1", "2", "3"]  # the last is ls's own


@pytest.mark.long
def test_gigabytes_and_binary_reach_the_log_exactly(chain):
    chain.define('[big] | run = "head -c 2200M /dev/zero" | [odd] | run = "printf \'\\\\377\\\\0\\\\033[2J\'"')
    chain.run("start")
    size = (chain / "runs/latest/big.log").stat().st_size
    (chain / "runs/latest/big.log").unlink()
    assert size == 2200 << 20
    shown = chain.spawn("log", "odd")
    shown.ends()
    assert shown.output.read_bytes() == b"\xff\0\x1b[2J"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"#!/bin/sh\r\necho hello\r\n", "CRLF"),
        (b"echo hello\r\n", "CRLF"),
        (b"\xef\xbb\xbf#!/bin/sh\n", "BOM"),
        ("echo hello\n".encode("utf-16"), "UTF-8"),
        (b"#!/no/such/shell\n", "/no/such/shell"),
    ],
)
def test_a_step_that_cannot_work_is_named_before_anything_runs(chain, content, cause):
    text = run_step(chain, content, code=2)
    assert cause in text
    assert "steps/a step.sh" in text
    assert not chain.markers()


def test_a_failure_inside_a_pipeline_fails_the_job(chain):
    chain.define('[a] | run = "false|cat"').run("start", code=1)


def test_variables_come_from_the_start_then_the_file_then_env_then_parameters(chain):
    chain.write("a.env", "\ufeff# settings\r\n\r\nB=file\r\nexport C='file'\r\nD=file\r\nE=\"two words ${A}\"\r\n")
    chain.write("sub/here")
    chain.define(
        '[master.defaults] | env_file = "a.env" | [a] | cwd = "sub" | env = { C = "$$env-$B", D = "env" } | '
        "run = 'echo $A $B $C $D $E $VSLS_JOB $VSLS_ATTEMPT * $VSLS_DIR'"
    )
    chain.run("start", "D=parameter", env={"A": "start", "B": "start"})
    assert chain.log("a") == f"start file $env-file parameter two words start a 1 here {chain.root}\n"


def test_arguments_expand_without_being_split(chain):
    chain.define('[a] | step = "printf" | args = ["<%s>", "$WORDS", "~/x", "${VSLS_WINDOW_END:%Y}", 5]')
    chain.run("start", "--date", "2020-02-03", env={"WORDS": "two  words *", "HOME": "/home/x"})
    assert chain.log("a") == "<two  words *></home/x/x><2020><5>"


AWKWARD = [
    "two words",
    "a/b",
    "../up",
    'it\'s "q"',
    "$(touch pwned)",
    "`touch pwned`",
    "line\nbreak",
    "é ü",
    "-rf",
    "\x1b[2J",
    "*",
]


def test_items_and_parameters_reach_the_step_exactly_and_stay_text_elsewhere(chain):
    chain.define(
        f"[a] | each = {json.dumps(AWKWARD)} | run = 'printf %s \"$VSLS_ITEM|$P\"' | "
        f'[b] | each = {json.dumps(AWKWARD)} | after = "a.$VSLS_ITEM" | run = "false"'
    )
    shown = chain.run("start", f"P={''.join(AWKWARD)}", code=1)
    jobs = {job["item"]: name for name, job in chain.status()["jobs"].items() if name.startswith("a.")}
    for item in AWKWARD:
        assert chain.log(jobs[item]) == f"{item}|{''.join(AWKWARD)}"
    shown += "".join(chain.run(*words) for words in (["status", "*"], ["graph"], ["history"], ["start", "-n"]))
    assert "\x1b" not in shown
    assert not (chain / "pwned").exists()
    assert all(name.replace("_", "").replace(".", "").replace("-", "").isalnum() for name in chain.markers())


def test_accents_reach_the_step_in_an_ascii_locale(chain):
    chain.write("a.env", "A=café")
    chain.define('[a] | env_file = "a.env" | run = "echo $A über"')
    chain.run("start", env={"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"})
    assert chain.log("a") == "café über\n"


def test_parameters_are_for_the_owners_eyes_and_come_back_on_resume(chain):
    chain.define("[a] | run = '[ -e fixed ]; echo ${#TOKEN} $VSLS_DATE >seen'")
    chain.run("start", "TOKEN=hunter2", "--date", "2020-02-03", code=1)
    holders = [path for path in chain.root.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]
    assert [path.stat().st_mode & 0o077 for path in holders] == [0]
    chain.write("fixed")
    chain.run("resume")
    assert chain.lines("seen") == ["7 2020-02-03"]
