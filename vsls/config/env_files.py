"""Files of NAME=value lines, read as bash reads them but without running anything.

No error quotes a value: it may be a secret.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from vsls.config.sources import decode
from vsls.config.variables import HOME, BadSyntax, Reference, Word, read_reference
from vsls.sharedfs.files import read_bytes
from vsls.text import VARIABLE_NAME

LARGEST = 1 << 20
_NOTHING = re.compile(rf"(?:[ \t\n]+|#.*|export(?:[ \t]+{VARIABLE_NAME})+[ \t]*(?=\n))*")
_HEAD = re.compile(rf"(export[ \t]+)?({VARIABLE_NAME})[ \t]*=")
_BLANKS = re.compile(r"(?:[ \t]|\\\n)*")
_PLAIN = re.compile(r"""[^ \t\n\\'"$`;:}]+|.""", re.DOTALL)
_TILDE = re.compile(r"~([A-Za-z_][\w.-]*)?")
_FOR_A_SHELL = re.compile(r"`|\$[$(\[0-9@*#?!-]")
_ANOTHER = re.compile(rf"{VARIABLE_NAME}\+?=")
_QUOTE_IT = "put the value in single quotes"


class Assignment(NamedTuple):
    line: int
    name: str
    value: Word


def read(path: str) -> list[Assignment]:
    """Raises OSError or ValueError."""
    return _parse(read_bytes(path, LARGEST + 1))


@lru_cache(maxsize=32)
def _parse(data: bytes) -> list[Assignment]:
    if len(data) > LARGEST:
        raise ValueError("larger than 1 MB, the limit")
    return list(_assignments(re.sub(r"\r\n?", "\n", decode(data)) + "\n"))


def _assignments(text: str) -> Iterator[Assignment]:
    line, counted, at = 1, 0, 0
    while (at := _skip(_NOTHING, text, at)) < len(text):
        line, counted = line + text.count("\n", counted, at), at
        head = _HEAD.match(text, at)
        if not head:
            raise ValueError(f"line {line} is not NAME=value")
        try:
            value, at = _value(text, head.end(), exported=bool(head[1]))
            if "\0" in text[head.end() : at]:
                raise BadSyntax("the value holds a NUL character")
        except BadSyntax as error:
            raise ValueError(f"line {line}: {head[2]}: {error}") from None
        yield Assignment(line, head[2], value)


def _value(text: str, at: int, exported: bool) -> tuple[Word, int]:
    """Bash can't read `A = 1` or `A=two words`. People write both, and they can mean only one thing."""
    began = at
    parts, at = _word(text, at, 0, False)
    is_bare = not exported and not re.search(r"""["']""", text[began:at])
    while (start := _skip(_BLANKS, text, at)) < len(text) and text[start] not in "#\n":
        if _ANOTHER.match(text, start) or (parts and not is_bare):
            raise BadSyntax(f"more follows the value; give each NAME=value a line, or {_QUOTE_IT}")
        more, end = _word(text, start, 0, False)
        parts += [text[at:start].replace("\\\n", ""), *more] if parts else more
        at = end
    return parts, start


def _word(text: str, at: int, depth: int, in_quotes: bool, end: str = " \t\n") -> tuple[list[str | Reference], int]:
    """Up to one of the characters in `end`. `depth` counts the ${...} around it."""
    parts: list[str | Reference] = []
    may_be_home = not in_quotes
    while at < len(text) and (char := text[at]) not in end:
        if _FOR_A_SHELL.match(text, at) or (not in_quotes and text.startswith(("$'", '$"'), at)):
            raise BadSyntax(f"$(...), backticks, $$, $1 and the like need a shell; for these characters, {_QUOTE_IT}")
        if may_be_home and (tilde := _TILDE.match(text, at)) and text[tilde.end()] in "/:" + end:
            parts.append(os.path.expanduser(tilde[0]) if tilde[1] else HOME)
            at = tilde.end()
        elif char == "\\":
            escaped = text[at + 1]
            if escaped != "\n":
                is_special = not in_quotes or escaped in '$`"\\' or (depth and escaped == "}")
                parts.append(escaped if is_special else char + escaped)
            at += 2
        elif char == "$":
            part, at = read_reference(text, at, depth, lambda inside: _word(text, inside, depth + 1, in_quotes, "}"))
            parts.append(part)
        elif char == '"' or (char == "'" and not in_quotes):
            inside, at = _quoted(text, at, depth if in_quotes else 0)
            parts += inside
        elif char == ";" and not in_quotes and not depth and (text[at + 1] in end or _ANOTHER.match(text, at + 1)):
            raise BadSyntax(f"a shell would end the value at its semicolon; remove that, or {_QUOTE_IT}")
        else:
            parts.append(text[at : (at := _skip(_PLAIN, text, at))])
        may_be_home = char == ":" and not in_quotes
    return parts, at


def _quoted(text: str, at: int, depth: int) -> tuple[Word, int]:
    parts: Word
    if text[at] == "'":
        end = text.find("'", at + 1)
        parts = [text[at + 1 : end]]
    else:
        parts, end = _word(text, at + 1, depth, True, '"')
    if not at < end < len(text):
        raise BadSyntax("a quote is not closed")
    return parts or [""], end + 1


def _skip(pattern: re.Pattern[str], text: str, at: int) -> int:
    match = pattern.match(text, at)
    return match.end() if match else at
