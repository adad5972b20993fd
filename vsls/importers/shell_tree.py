"""A shell VSLS tree as the same chain in TOML."""

from __future__ import annotations

import os
import re

from vsls.config.keys import LONGEST_NAME
from vsls.config.sources import decode
from vsls.config.toml import toml_string
from vsls.errors import UsageError
from vsls.importers.shell_script import Script
from vsls.sharedfs.files import read_bytes
from vsls.text import printable

_LARGEST_SCRIPT = 1 << 20
_SOURCE_THE_STEP = 'set +euo pipefail; . "$schedulerdir$stepscript"'


class ShellTree:
    def __init__(self, root: str, chain_root: str) -> None:
        self.root = os.path.abspath(root)
        self.notes: list[str] = []
        self.mode = 0o666  # no easier to read than the scripts
        inside = os.path.relpath(self.root, chain_root)
        self._home = self.root.replace("$", "$$")
        if inside.split("/")[0] != "..":  # so that the two can be moved together
            self._home = os.path.normpath("$VSLS_DIR/" + inside.replace("$", "$$"))
        launched = dict.fromkeys(self._read("chain.sh").launches)
        self.jobs: dict[str, Script] = {}
        for file in launched:
            if file not in ("end.sh", "master.sh"):
                self._add_job(file)
        if not self.jobs:
            raise UsageError(
                f"{self.root}/job/chain.sh launches no job: expected `nohup ${{schedulerdir}}/job/NAME.sh &`"
            )
        for file in sorted(os.listdir(f"{self.root}/job")):
            if file.endswith(".sh") and file not in (*launched, "chain.sh", "end.sh", "master.sh"):
                self.notes.append(f"job/{file}: not carried over, as chain.sh does not launch it")
        self._names = self._choose_names()

    def toml(self) -> str:
        lines = ["# Each step is sourced by plain bash in job/, as the shell scheduler did.", *self._master()]
        for old_name, script in self.jobs.items():
            lines += [
                "",
                f"[{self._names[old_name]}]",
                f"run = '{_SOURCE_THE_STEP}'",
                f"cwd = {toml_string(self._home + '/job')}",
            ]
            variables = {name: value.replace("$", "$$") for name, value in script.variables.items()}
            lines += [
                f"env.{name} = {toml_string(value)}"
                for name, value in {**variables, "schedulerdir": self._home}.items()
            ]
            if parents := self._known(script.parents):
                lines.append(f"after = {_list(parents)}")
            if outside := [name for name in script.parents if name not in self.jobs]:
                lines.append(f"wait_for = {_list([f'{self._home}/status/{name}_end' for name in outside])}")
                self.notes += [f"{old_name}: no job makes {name}_end, so it waits for that file" for name in outside]
        return "\n".join(lines) + "\n"

    def _master(self) -> list[str]:
        lines = [f"slots = {min(len(self.jobs), 4096)}"] if len(self.jobs) > 16 else []
        ends = self._read("end.sh", optional=True).parents
        if known := self._known(ends):
            lines.append(f"end_after = {_list(known)}")
        self.notes += [
            f"job/end.sh: not carried over: no job makes {name}_end" for name in ends if name not in self.jobs
        ]
        variables = self._read("master.sh", optional=True).variables
        rounds, pause = (variables.get(name, "") for name in ("exittimeout", "sleepsecond"))
        if re.fullmatch(r"[0-9]{1,9} [0-9]{0,6}\.?[0-9]{1,6}", f"{rounds} {pause}") and int(rounds) * float(pause):
            lines.append(f'timeout = "{int(rounds) * float(pause):.12g}s"')
        elif rounds:
            self.notes.append("job/master.sh: not carried over: exittimeout times sleepsecond gives no timeout")
        return ["", "[master]", *lines] if lines else []

    def _known(self, parents: list[str]) -> list[str]:
        return [self._names[name] for name in parents if name in self.jobs]

    def _add_job(self, file: str) -> None:
        script = self._read(file)
        name, step = script.variables.get("jobname"), script.variables.get("stepscript")
        if not name or not step:
            raise UsageError(
                f"{self.root}/job/{file} does not assign plain text to {'stepscript' if name else 'jobname'}"
            )
        if name in self.jobs:
            raise UsageError(f'{self.root}/job/{file}: another job is called "{printable(name)}" too')
        script.variables["stepscript"] = step = "/" + step.lstrip("/")
        if not os.path.isfile(self.root + step):
            self.notes.append(f"job/{file}: its step {self.root}{step} does not exist")
        elif b"\r\n" in read_bytes(self.root + step, 4096):
            self.notes.append(
                f"job/{file}: its step {self.root}{step} has Windows line endings (CRLF), which bash trips on"
            )
        self.jobs[name] = script

    def _choose_names(self) -> dict[str, str]:
        names, taken = {}, {"master", "notify"}
        for old in self.jobs:
            new = re.sub(r"[^A-Za-z0-9_-]", "_", old).lstrip("_-")[: LONGEST_NAME - 10] or "job"
            while new.lower() in taken:
                new += "_"
            taken.add(new.lower())
            names[old] = new
            if new != old:
                self.notes.append(f"{old}: now called {new}; $jobname stays as it was")
        return names

    def _read(self, file: str, optional: bool = False) -> Script:
        path, data = f"{self.root}/job/{file}", b""
        try:
            data = read_bytes(path, _LARGEST_SCRIPT + 1)
            self.mode &= os.stat(path).st_mode | 0o600
        except OSError as error:
            if not (optional and isinstance(error, FileNotFoundError)):
                raise UsageError(f"{path}: {error.strerror}") from None
        try:
            if len(data) > _LARGEST_SCRIPT:
                raise ValueError("larger than 1 MB, the limit")
            script = Script(file, decode(data))
        except ValueError as error:
            raise UsageError(f"{path}: {error}") from None
        self.notes += script.notes
        return script


def _list(texts: list[str]) -> str:
    return toml_string(texts[0]) if len(texts) == 1 else f"[{', '.join(map(toml_string, texts))}]"
