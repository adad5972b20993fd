"""One script of a shell VSLS tree: what it assigns, waits for and launches, and the lines that do anything else."""

from __future__ import annotations

import re
from collections.abc import Iterator

from vsls.text import shorten

_SCHEDULERS_OWN = ("jobname", "stepscript", "sleepsecond", "exittimeout")

# These match commands as `_plain` leaves them: without quotes or braces.
_KEYWORDS = re.compile(r"(?:(?:if|elif|while|until|then|else|do)\b ?)*")
_STATUS = r"\$schedulerdir/+status/"
_PARENT = re.compile(rf"! (?:\[ |test )?-[ef] {_STATUS}([^\s$/]+)_end(?![\w.-])")
_LAUNCH = re.compile(r"(?:nohup )?(?:(?:/bin/)?(?:ba)?sh )?(?:\$schedulerdir/+job/|\./)([^\s$/]+\.sh)((?: .*?)??) ?&?")
_REDIRECTS = re.compile(r"(?: ?(?:[012&]?>>?|<) ?(?:&[12]|[^\s&]+))* ?")
_SOURCING = re.compile(r"(?:\.|source) \$schedulerdir/?\$stepscript")
_MARKER = rf"{_STATUS}(?:\$jobname|master|end)_(?:start|end|cancel)"
_TEST = rf"(?:! )?-[ef] (?:{_MARKER}|PARENT)|\$\w+ -(?:l[te]|g[te]|eq) \$exittimeout"
# What vsls does by itself.
_MECHANICS = (
    r"|fi|done|break|continue|true|false|:|wait|exit(?: [0-9]+)?|sleep [\w$.]+",
    rf"(?:! )?(?:\[\[? |test )?(?:{_TEST})(?: -[ao] (?:{_TEST}))*(?: \]\]?)?",
    rf"touch {_MARKER}|(?:date|echo [^`(>]*) ?>>? ?{_MARKER}|rm (?:-f )?{_STATUS}\*\S*",
    r"cd \$schedulerdir/+job/?|(?:export )?schedulerdir=.*",
    r"for \w+ in (?:\$\(|`)seq (?:1 )?\$exittimeout[)`]|(\w+)=\$\(\( ?\$?\1 ?\+ ?1 ?\)\)",
)


class Script:
    def __init__(self, file: str, text: str) -> None:
        self.file = file
        self.is_job = file not in ("chain.sh", "end.sh", "master.sh")
        self.variables: dict[str, str] = {}
        self.parents: list[str] = []
        self.launches: list[str] = []
        self.notes: list[str] = []
        self._depth = 0  # of loops and conditions
        self._has_sourced = False
        for self._number, line in _joined_lines(text):
            if False in [self._takes_in(command) for command in _commands(line)]:
                self._note(f"not carried over: {shorten(line.strip(), 200)}")

    def _note(self, text: str) -> None:
        self.notes.append(f"job/{self.file}:{self._number}: {text}")

    def _takes_in(self, command: str) -> bool:
        plain = _plain(command)
        bare = _KEYWORDS.sub("", plain, count=1)
        self._depth += bool(re.match(r"(?:\w+ )?(?:if|while|until|for) ", plain)) - (bare in ("fi", "done"))
        if own_name := self.variables.get("jobname"):
            bare = re.sub(rf"/status/{re.escape(own_name)}_(start|end)\b", r"/status/$jobname_\1", bare)
        for parent in _PARENT.findall(bare):
            if parent != "master":
                self.parents += [parent] * (parent not in self.parents)
                bare = re.sub(rf"{_STATUS}{re.escape(parent)}_end(?![\w.-])", "PARENT", bare)
        if any(re.fullmatch(pattern, bare) for pattern in _MECHANICS):
            return True
        if assignment := re.fullmatch(r"(?:export |readonly )?([A-Za-z_]\w*)=(.*)", command, re.S | re.A):
            return self._assigns(assignment[1], _literal(assignment[2], self.variables))
        if not self.is_job and (launch := _LAUNCH.fullmatch(bare)):
            self.launches.append(launch[1])
            is_plain = not self._depth if self.file == "chain.sh" else launch[1] in ("chain.sh", "end.sh")
            return is_plain and bool(_REDIRECTS.fullmatch(launch[2]))
        if self.is_job and (sourcing := _SOURCING.match(bare)):
            self._has_sourced = True
            return sourcing.end() == len(bare)
        return False

    def _assigns(self, name: str, value: str | None) -> bool:
        if value is None or self._depth or self._has_sourced:
            return False
        if not self.is_job and name not in _SCHEDULERS_OWN:
            return self.file == "master.sh" and value in ("0", "1")  # its counter
        self.variables[name] = value
        if name not in _SCHEDULERS_OWN:
            self._note(f"{name} is now in env")
        return True


def _joined_lines(text: str) -> Iterator[tuple[int, str]]:
    """Continued lines are joined, and numbered by their first."""
    joined, first = "", 1
    for number, line in enumerate([*text.splitlines(), ""], 1):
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
