"""Parsing, help and completion, with the click that is installed and with the zipapp's."""

import os
import re
import shutil
import subprocess

import pytest

from tests.support import VSLS, read_terminal, require
from vsls.cli.main import COMMANDS

JOBS = '[a] | [end] | after = "a" | each = ["x", "y"] | [cleanup] | after = "a"'


def test_help_fits_a_screen_and_each_command_has_an_example(either):
    overview = either.run("--help")
    assert overview == either.run("help") == either.run("help", "-h") == either.run("-h") == either.run(code=2)
    assert len(overview.splitlines()) <= 23
    assert max(map(len, overview.splitlines())) <= 80
    assert re.findall(r"(?m)^  (\w+) ", overview)[:3] == ["start", "cancel", "status"]
    for name in COMMANDS:
        assert re.search(rf"\b{name}\b", overview)
        assert re.search(rf"example:\n  .*vsls.* {name}\b", either.run(name, "--help"))
    assert either.run("help", "log") == either.run("log", "-h")
    assert re.fullmatch(r"vsls [0-9.]+\n", either.run("--version"))


def test_wrong_usage_names_the_cause_and_does_nothing(either):
    either.define("[a] | NOTE")
    for words, cause in {
        "staus": 'did you mean "status"',
        "done a": "touch status/a_end",
        "start --dry": "--dry",
        "start --\x1b[2J": "\\x1b[2J",
        "start --slots 0": "--slots: expected a whole number from 1 to 4,096",
        "next --count x": "--count: expected a whole number",
        "report -o --help": "needs a file's name",
        "start --only": "--only",
        "start a": "KEY=VALUE",
        "rerun": "JOB",
        "cancel a": "(a)",
        "wait --timeout soon": "a duration",
        "completion csh": "fish",
        "-C": "-C",
    }.items():
        assert cause in either.run(*words.split(), code=2)
    assert not either.markers()


def test_options_and_arguments_come_in_any_order(either, make_chain):
    elsewhere = make_chain("elsewhere")
    elsewhere.program = either.program
    either.define("[a] | run = 'echo $A$B' | [b] | NOTE")
    for words in (
        "-C ../chain start A=1 --only a B=-2",
        "start --only=a -C../chain -- A=1 B=-2",
        "-C=../chain start --skip b A=1 B=-2",
    ):
        elsewhere.run(*words.split())
        assert (either.log("a"), either.begun()) == ("1-2\n", [])


SHELLS = {
    "bash": ("bash --norc -i", 'eval "$(vsls completion)"'),
    "zsh": ("zsh -f -i", 'eval "$(vsls completion zsh)"'),
    "fish": ("fish --no-config -i", "vsls completion fish | source"),
}


@pytest.mark.parametrize("shell", SHELLS)
def test_a_shell_completes_commands_flags_jobs_runs_and_folders(either, shell):
    require(shutil.which(shell), shell)
    either.define(JOBS).run("start")
    run_id = either.status()["run"]
    # This `vsls` completes as the real one does, and else only notes what it was called with.
    real = " ".join(map(str, either.program))
    either.write("bin/vsls", f'#!/bin/sh\n[ -z "$_VSLS_COMPLETE" ] && [ "$1" != completion ] || exec {real} "$@"\n')
    with open(either / "bin/vsls", "a") as file:
        file.write('echo "$*" >>called; echo "call $(wc -l <called)."\n')
    (either / "bin/vsls").chmod(0o755)
    path = f"{either.root}/bin:{either.environment['PATH']}"
    environment = {**either.environment, "PATH": path, "HOME": str(either.root), "TERM": "dumb"}
    ours, theirs = os.openpty()
    command, setup = SHELLS[shell]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    subprocess.Popen(["setsid", "--ctty", *command.split()], cwd=either.root, env=environment, **streams)
    os.close(theirs)
    os.write(ours, f"{setup}; vsls ready\n".encode())
    read_terminal(ours, "call 1.")
    expected = {
        "stat": "status",
        "rerun c": "rerun cleanup",
        "log end.y": "log end.y",
        "start --sk": "start --skip",
        "-C ~ start --only e": f"-C {either.root} start --only end",
        "status --run 2": f"status --run {run_id}",
        "-C ste": "-C steps",
    }
    for number, typed in enumerate(expected, 2):
        os.write(ours, f"vsls {typed}\t\n".encode())
        read_terminal(ours, f"call {number}.")
    assert [line.rstrip("/") for line in either.lines("called")[1:]] == list(expected.values())
    os.close(ours)


@pytest.mark.parametrize(
    ("command", "absent"),
    [
        ("start", "psutil filelock smtplib ssl email cronsim zoneinfo"),
        ("status", "psutil filelock subprocess vsls.engine"),
        ("cancel", "psutil filelock tomli vsls.engine.loop"),
        ("tick", "psutil filelock tomli vsls.engine"),
    ],
)
def test_a_command_imports_only_what_it_uses(chain, command, absent):
    chain.define("[a] | NOTE").run("start")
    chain.run("tick")
    environment = {**chain.environment, "PYTHONPROFILEIMPORTTIME": "1"}
    report = subprocess.run([*VSLS, command], cwd=chain.root, env=environment, capture_output=True, text=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "vsls.state.chain" in imported
    assert not imported & set(absent.split())
