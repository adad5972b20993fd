"""Reading a crontab as cron does."""

from __future__ import annotations

import os
import pwd
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from vsls.config.commands import find_program
from vsls.errors import UsageError
from vsls.text import quoted

_VARIABLE = r"""("[^"]+"|'[^']+'|[^\s=*@\d-][^\s=]*)\s*=\s*(.*?)\s*"""
_ENTRY = r"(@\w+|-?[\d*~]\S*(?:[ \t]+\S+){4})[ \t]+(\S.*)"
_USER = r"([A-Za-z_][\w.-]*)[ \t]+(\S.*)"
_BUILT_IN = {"cd", "command", "eval", "exec", "export", "for", "if", "set", "source", "ulimit", "umask", "while"}


class Line(NamedTuple):
    number: int
    text: str
    times: str = ""  # empty for a variable's line
    user: str = ""  # only in the system's form
    command: str = ""
    variables: Mapping[str, str] = {}  # as the lines above have set them
    comments: Sequence[str] = ()  # those just above it


class Crontab:
    def __init__(self, name: str, data: bytes, form: str | None) -> None:
        """`form` is "user" or "system"; by default the path or the lines tell."""
        self.name = name
        self.lines = self._read(os.fsdecode(data.removeprefix(b"\xef\xbb\xbf")))
        self.is_systems = form == "system" if form else self._has_users()
        if self.is_systems:
            self.lines = [self._with_user(line) if line.times else line for line in self.lines]

    def _read(self, text: str) -> list[Line]:
        lines: list[Line] = []
        variables: dict[str, str] = {}
        comments: list[str] = []
        for number, written in enumerate(re.split(r"\r\n?|\n", text), 1):
            if "\0" in written:
                raise self._fault(number, "not text in UTF-8; save the file as UTF-8")
            if written.lstrip().startswith("#"):
                comments.append(written.strip())
                continue
            above, comments = comments, []
            if not written.strip():
                continue
            if setting := re.fullmatch(_VARIABLE, written.lstrip()):
                variables = {**variables, _unquoted(setting[1]): _unquoted(setting[2])}
                lines.append(Line(number, written))
            elif entry := re.fullmatch(_ENTRY, written.lstrip()):
                lines.append(Line(number, written, entry[1], "", entry[2], variables, above))
            else:
                raise self._fault(
                    number, f"expected five time fields and a command, or NAME=value, not {quoted(written)}"
                )
        return lines

    def _has_users(self) -> bool:
        if re.fullmatch(r"/etc/(crontab|cron\.d/.*)", os.path.realpath(self.name)):
            return True
        entries = [line for line in self.lines if line.times]
        guesses = [_begins_with_user(line) for line in entries]
        if (False in guesses) == (True in guesses) and entries:
            line = entries[guesses.index(True) if True in guesses else 0]
            raise self._fault(line.number, "is the word after the time a user? Say --form system or --form user")
        return False not in guesses

    def _with_user(self, line: Line) -> Line:
        if not (found := re.fullmatch(_USER, line.command)):
            raise self._fault(line.number, "expected a user and a command after the time")
        return line._replace(user=found[1], command=found[2])

    def _fault(self, number: int, text: str) -> UsageError:
        return UsageError(f"{self.name}:{number}: {text}")


def command_and_input(written: str) -> tuple[str, str]:
    """The first % without a backslash ends the command, and each further one is a line break of its input."""
    found = re.fullmatch(r"((?:\\.?|[^\\%])*)(?:%(.*))?", written)
    assert found
    command = re.sub(r"\\(.)", lambda pair: pair[1] if pair[1] in "%\\" else pair[0], found[1])
    given = re.sub(r"\\?%", lambda part: "\n" if part[0] == "%" else "%", found[2] or "")
    return command, given + "\n" * bool(given and not given.endswith("\n"))


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def _begins_with_user(line: Line) -> bool | None:
    """None if it may be either. `backup`, `mail` and `sync` are the names of users as well as of programs."""
    if not (found := re.fullmatch(_USER, line.command)):
        return False
    first, second = found[1], found[2].split()[0]
    is_user = False
    with suppress(KeyError):
        is_user = bool(pwd.getpwnam(first))
    if second.startswith(("-", ">", "|", "&", "2>")):
        return False
    if _is_program(first, line.variables):
        return None if is_user else False
    if is_user:
        return True
    return None if second[0] in "/[" or _is_program(second, line.variables) else False


def _is_program(word: str, variables: Mapping[str, str]) -> bool:
    return word in _BUILT_IN or bool(find_program(word, variables, os.environ.get("PATH", "")))
