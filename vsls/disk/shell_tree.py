"""Reading a shell VSLS tree, without running any of it, and writing the same chain as TOML."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from vsls.disk.files import read_bytes
from vsls.errors import UsageError
from vsls.pure.keys import LONGEST_NAME
from vsls.pure.text import printable, shorten

_LARGEST_SCRIPT = 1 << 20
_SOURCE_THE_STEP = 'set +euo pipefail; . "$schedulerdir$stepscript"'
_LOOP_VARIABLES = ("schedulerdir", "sleepsecond", "exittimeout")

# These match commands as `_plain` leaves them: without quotes or braces.
_MARKER = r"\$schedulerdir/+status/"
_PARENT = re.compile(rf"! (?:\[ |test )?-[ef] {_MARKER}([^\s$/]+)_end(?![\w.-])")
_LAUNCH = re.compile(r"(?:nohup )?(?:(?:/bin/)?(?:ba)?sh )?(?:\$schedulerdir/+job/|\./)([^\s$/]+\.sh)((?: .*?)??) ?&?")
_REDIRECTS = re.compile(r"(?: ?(?:[012&]?>>?|<) ?(?:&[12]|[^\s&]+))* ?")
_OWN_MARKER = rf"{_MARKER}(?:\$jobname_|master_|end_|OWN_)(?:start|end|cancel)"
_TEST = rf"(?:! )?-[ef] (?:{_OWN_MARKER}|PARENT)|\$\w+ -(?:l[te]|g[te]|eq) \$exittimeout"
_MECHANICS = re.compile(
    "|".join(
        (
            r"|fi|done|break|continue|true|:|wait|exit(?: [0-9]+)?|sleep \S+",
            rf"(?:! )?(?:\[\[? |test )(?:{_TEST})(?: -[ao] (?:{_TEST}))*(?: \]\]?)?|(?:{_TEST})(?: \]\])?",
            rf"touch {_OWN_MARKER}|(?:date|echo [^`(>]*) ?>>? ?{_OWN_MARKER}|rm (?:-f )?{_MARKER}\*\S*",
            r"cd \$schedulerdir/+job/?",
            r"for \w+ in (?:\$\(|`)seq (?:1 )?\$exittimeout[)`]|(\w+)=\$\(\( ?\$?\1 ?\+ ?1 ?\)\)",
        )
    )
)
_SOURCING = re.compile(r"(?:\.|source) \$schedulerdir/?\$stepscript")


class Script(NamedTuple):
    variables: dict[str, str]
    parents: list[str]
    launches: list[str]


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
                f"cwd = {_string(self._home + '/job')}",
            ]
            variables = {name: value.replace("$", "$$") for name, value in script.variables.items()}
            lines += [
                f"env.{name} = {_string(value)}" for name, value in {**variables, "schedulerdir": self._home}.items()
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
        script = self._read(file, is_job=True)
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

    def _read(self, file: str, optional: bool = False, is_job: bool = False) -> Script:
        script, sourced, depth = Script({}, [], []), False, 0
        for number, line in self._lines(file, optional):
            understood = True
            for command in _commands(line):
                plain = _plain(command)
                keyword, bare = re.fullmatch(
                    r"((?:(?:if|elif|while|until|then|else|do) ?\b)*)(.*)", plain, re.S
                ).groups()  # type: ignore[union-attr]
                depth += (
                    bool(re.search(r"\b(if|while|until)\b", keyword))
                    + bare.startswith("for ")
                    - (bare in ("fi", "done"))
                )
                own_name = script.variables.get("jobname", "master")
                parents = [name for name in _PARENT.findall(bare) if name not in ("master", own_name)]
                script.parents.extend(name for name in parents if name not in script.parents)
                for name in parents:
                    bare = re.sub(rf"{_MARKER}{re.escape(name)}_end\b", "PARENT", bare)
                bare = bare.replace(f"/status/{own_name}_", "/status/OWN_")
                if assignment := re.fullmatch(r"(?:export |readonly )?([A-Za-z_]\w*)=(.*)", command, re.S | re.A):
                    name, value = assignment[1], _literal(assignment[2], script.variables)
                    if name == "schedulerdir" or _MECHANICS.fullmatch(bare):
                        continue
                    if value is None or depth or sourced:
                        understood = False
                    elif is_job or name in (*_LOOP_VARIABLES, "jobname"):
                        script.variables[name] = value
                        if name not in (*_LOOP_VARIABLES, "jobname", "stepscript"):
                            self.notes.append(f"job/{file}:{number}: {name} is now in env")
                    else:
                        understood &= value in ("0", "1") and file == "master.sh"  # its counter
                elif not is_job and (launch := _LAUNCH.fullmatch(bare)):
                    script.launches.append(launch[1])
                    is_mechanics = file == "chain.sh" or launch[1] in ("chain.sh", "end.sh")
                    understood &= (
                        is_mechanics and bool(_REDIRECTS.fullmatch(launch[2])) and not (depth and file == "chain.sh")
                    )
                elif is_job and (sourcing := _SOURCING.match(bare)):
                    sourced = True
                    understood &= sourcing.end() == len(bare)
                else:
                    understood &= bool(_MECHANICS.fullmatch(bare))
            if not understood:
                self.notes.append(f"job/{file}:{number}: not carried over: {shorten(line.strip(), 200)}")
        return script

    def _lines(self, file: str, optional: bool) -> Iterator[tuple[int, str]]:
        """Continued lines are joined, and numbered by their first."""
        path = f"{self.root}/job/{file}"
        try:
            data = read_bytes(path, _LARGEST_SCRIPT + 1)
            self.mode &= os.stat(path).st_mode | 0o600
        except OSError as error:
            if optional and isinstance(error, FileNotFoundError):
                return
            raise UsageError(f"{path}: {error.strerror}") from None
        if len(data) > _LARGEST_SCRIPT or b"\0" in data:
            raise UsageError(f"{path} is not a shell script in UTF-8 of up to 1 MB")
        joined, first = "", 1
        for number, line in enumerate([*data.decode("utf-8-sig", "replace").splitlines(), ""], 1):
            if line.endswith("\\") and not line.lstrip().startswith("#"):
                joined += line[:-1]
            else:
                yield first, joined + line
                joined, first = "", number + 1


def _commands(line: str) -> list[str]:
    """A line without its comment, cut at `;`, `&&` and `||`."""
    commands = [""]
    for token in re.findall(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|&&|\|\||(?:^|\s)#.*|.""", line):
        if token in (";", "&&", "||"):
            commands.append("")
        elif not re.match(r"\s#|#.", token) and (token != "#" or commands[-1]):
            commands[-1] += token
    return [command.strip() for command in commands]


def _plain(command: str) -> str:
    return " ".join(re.sub(r"""["'{}]""", "", command).split())


def _literal(value: str, variables: dict[str, str]) -> str | None:
    """The value of an assignment, if it takes no shell to know it."""
    if re.fullmatch(r"'[^']*'", value):
        return value[1:-1]
    if not re.fullmatch(r'(?:"[^"`\\]*"|[\w@%+=:,./${}-])*', value):
        return None
    pieces = re.split(r"\$\{(\w+)\}|\$(\w+)", value)
    texts, names = pieces[::3], [braced or bare for braced, bare in zip(pieces[1::3], pieces[2::3])]
    if "$" in "".join(texts) or not variables.keys() >= set(names):
        return None
    return "".join(text.replace('"', "") + variables.get(name, "") for text, name in zip(texts, [*names, ""]))


def _string(text: str) -> str:
    import json

    return json.dumps(text, ensure_ascii=False)  # JSON's strings are TOML's too


def _list(texts: list[str]) -> str:
    return _string(texts[0]) if len(texts) == 1 else f"[{', '.join(map(_string, texts))}]"
