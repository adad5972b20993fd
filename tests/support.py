"""A chain on disk, driven through the real command."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.procfs import processes_of

ROOT = Path(__file__).resolve().parent.parent
VSLS = [str(Path(sys.executable).with_name("vsls"))]
RIG = [sys.executable, str(ROOT / "tests/rig.py")]
PATIENCE = float(os.environ.get("VSLS_TEST_PATIENCE", 60))
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith(("VSLS_", "PYTHON", "NO_COLOR")) and not name.lower().endswith("_proxy")
} | {"TZ": "UTC", "TERM": "xterm", "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

# A step notes its beginning and end in the ledger. It fails if fail/JOB exists; a gate first waits for go/JOB.
_NOTE = """#!/bin/sh
cd "{side}"
echo "begin $VSLS_JOB" >>ledger
{wait}[ ! -e "fail/$VSLS_JOB" ] || exit 7
echo "end $VSLS_JOB" >>ledger
"""
_WAIT = 'until [ -e "go/$VSLS_JOB" ] || [ -e go/all ]; do sleep 0.02; done\n'


def until(condition, what=""):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"never happened: {what or condition.__code__.co_firstlineno}"
        time.sleep(0.01)
    return value


def call(*command, **options):
    return subprocess.run(
        command, check=True, text=True, stdout=subprocess.PIPE, **{"env": ENVIRONMENT, **options}
    ).stdout


def build_zipapp(target):
    call(sys.executable, ROOT / "tools/build_zipapp.py", target)
    return target


def require(condition, what):
    if not condition:
        (pytest.fail if os.environ.get("VSLS_TEST_NO_SKIPS") else pytest.skip)(f"needs {what}")


def is_alive(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    return False


def children_of(pid):
    return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()


def kill(pid, number=signal.SIGKILL):
    with suppress(ProcessLookupError):
        os.kill(int(pid), number)
    if number == signal.SIGKILL:
        until(lambda: not is_alive(pid))


class Process(subprocess.Popen):
    def __init__(self, command, output, **options):
        self.output = output
        with open(output, "wb") as file:
            super().__init__(command, stdin=subprocess.DEVNULL, stdout=file, stderr=subprocess.STDOUT, **options)

    @property
    def text(self):
        return self.output.read_text(errors="replace")

    def ends(self, code=0):
        self.wait(PATIENCE)
        assert "Traceback" not in self.text, self.text
        assert code is None or self.returncode == code, f"exit {self.returncode}\n{self.text}"
        return self.text


class Chain:
    def __init__(self, root, scratch):
        self.root, self.scratch = Path(root), Path(scratch)
        self.side = None  # where the ledger and the gates are, if not in the chain
        self.prefix, self.program = [], VSLS
        self.environment = {**ENVIRONMENT, "TEST_CHAIN": str(scratch)}
        self.rig = {}
        self.scratch.mkdir(parents=True, exist_ok=True)
        self.root.mkdir(parents=True, exist_ok=True)

    def __truediv__(self, path):
        return self.root / path

    def write(self, path, content=""):
        (self / path).parent.mkdir(parents=True, exist_ok=True)
        (self / path).write_bytes(content if isinstance(content, bytes) else content.encode())
        return self

    def define(self, text):
        """NOTE and GATE stand for the two steps; ` | ` for a new line."""
        for name, wait in (("note", ""), ("gate", _WAIT)):
            if not (self / f"steps/{name}.sh").exists():
                self.write(f"steps/{name}.sh", _NOTE.format(side=self.side or ".", wait=wait))
            text = text.replace(name.upper(), f'step = "steps/{name}.sh"')
        self.write("jobs/.part", text.replace(" | ", "\n") + "\n")
        (self / "jobs/.part").replace(self / "jobs/chain.toml")
        return self

    def spawn(self, *words, env=(), **rig):
        """Keywords go to tests/rig.py."""
        rig = {**self.rig, **rig}
        environment = {**self.environment, **dict(env), "RIG": json.dumps({**rig, "folder": str(self.scratch)})}
        command = [*self.prefix, *(RIG if rig else self.program), *map(str, words)]
        output = self.scratch / f"output-{time.monotonic_ns()}"
        return Process(command, output, cwd=self.root, env=environment, start_new_session=True)

    def run(self, *words, code=0, **options):
        return self.spawn(*words, **options).ends(code)

    def status(self, *words, **options):
        return json.loads(self.run("status", "--json", *words, **options))

    def states(self, *words):
        return {name: job["state"] for name, job in self.status(*words)["jobs"].items()}

    def reason(self, job):
        return self.status()["jobs"][job]["reason"]

    def history(self, **options):
        return json.loads(self.run("history", "--json", **options))

    def markers(self):
        with suppress(FileNotFoundError):
            return {name for name in os.listdir(self / "status") if name[0] != "."}
        return set()

    def marker(self, name):
        return dict(line.split(": ", 1) for line in (self / f"status/{name}").read_text().splitlines())

    def shows(self, *markers):
        until(lambda: self.markers() >= set(markers), markers)

    def log(self, job):
        return (self / f"runs/latest/{job}.log").read_text()

    def lines(self, path="ledger"):
        with suppress(FileNotFoundError):
            return ((self.side or self.root) / path).read_text().splitlines()
        return []

    def begun(self):
        return [line.split()[1] for line in self.lines() if line.startswith("begin")]

    def began(self, *jobs):
        until(lambda: set(self.begun()) >= set(jobs), jobs)

    def open(self, job="all"):
        self.write((self.side or self.root) / f"go/{job}")

    def is_paused(self, name="pause"):
        until(lambda: (self.scratch / f"{name}.reached").exists(), name)

    def unpause(self, name="pause"):
        (self.scratch / f"{name}.go").touch()

    def leap(self):
        (self.scratch / "leap").touch()

    def processes(self):
        return processes_of(self.environment["TEST_CHAIN"])

    def kill_everything(self):
        while pids := self.processes():
            for number in (signal.SIGSTOP, signal.SIGKILL):
                for pid in pids:
                    with suppress(ProcessLookupError):
                        os.kill(pid, number)
            until(lambda: not any(map(is_alive, pids)))

    def is_quiet(self):
        until(lambda: not self.processes(), "the last process ending")


def most_at_once(ledger):
    running = most = 0
    for line in ledger:
        running += 1 if line.startswith("begin") else -1
        most = max(most, running)
    return most


def on_terminal(chain, *words, env=()):
    """The process, and our end of its controlling terminal."""
    ours, theirs = os.openpty()
    environment = {**chain.environment, **dict(env)}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    process = subprocess.Popen(["setsid", "--ctty", *VSLS, *words], cwd=chain.root, env=environment, **streams)
    os.close(theirs)
    return process, ours


def read_terminal(fd, up_to=None):
    seen = b""
    with suppress(OSError):
        while (up_to is None or up_to.encode() not in seen) and (more := os.read(fd, 65536)):
            seen += more
    return seen.decode()
