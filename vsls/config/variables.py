"""The `$` syntax, for job files and env files alike: $NAME, ${NAME}, ${NAME:-word} and kin, ${NAME:%Y%m%d}."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple, Union

from vsls.text import VARIABLE_NAME, escaped, printable, quoted, shorten

LONGEST_VALUE = 130_000  # bytes; Linux passes no argument or variable longer than 128 KiB
TOO_LONG = f"is longer than {LONGEST_VALUE:,} bytes, the most that Linux passes to a program"
FORMS = "$NAME, ${NAME}, ${NAME:-word}, ${NAME:+word}, ${NAME:?why} or ${NAME:%Y%m%d}"
_REFERENCE = rf"\$(?:({VARIABLE_NAME})|\{{({VARIABLE_NAME})(?:\}}|(:?[-+?])|:(?!=)([^}}]*%[^}}]*)\}}))"
_DEEPEST = 50


class Reference(NamedTuple):
    name: str
    operator: str = ""  # as in the shell, or "%" for a time format
    word: Word = ()
    may_be_secret: bool = False  # it could be the tail of a password, so no message names it


Word = Sequence[Union[str, Reference]]
HOME = Reference("HOME")


class Unset(ValueError):
    """A variable that is needed has no value."""


class BadSyntax(ValueError):
    pass


def read_reference(
    text: str, at: int, depth: int, read_word: Callable[[int], tuple[Word, int]]
) -> tuple[str | Reference, int]:
    """What the `$` at this place begins, and where that ends. `read_word` reads up to a closing brace."""
    match = re.compile(_REFERENCE).match(text, at)
    if not match and not text.startswith("${", at):
        return "$", at + 1
    if match and match[4]:
        return Reference(match[2], "%", (match[4],)), match.end()
    if match and not match[3]:
        in_word = bool(match[1]) and (text[at - 1 : at].isalnum() or not match[1].isupper())
        return Reference(match[1] or match[2], may_be_secret=in_word), match.end()
    if match and depth < _DEEPEST:
        word, end = read_word(match.end())
        if text.startswith("}", end):
            return Reference(match[2], match[3], word), end + 1
    raise BadSyntax(f"write a variable as {FORMS}")


def value_of(word: Word, variables: Mapping[str, str], as_glob: bool = False, discreet: bool = False) -> str:
    """With `as_glob`, the variables' values match only themselves."""
    pieces, size = [], 0
    for part in word:
        pieces.append(part if isinstance(part, str) else _resolve(part, variables, as_glob, discreet))
        size += size_of(pieces[-1])
        if size > LONGEST_VALUE:
            raise ValueError(f"the value {TOO_LONG}")
    return "".join(pieces)


def size_of(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def expand(template: str, variables: Mapping[str, str], as_glob: bool = False) -> str:
    """A text from a job file, where quotes and backslashes are plain characters and `$$` is a dollar sign."""
    if "$" not in template and not template.startswith("~"):
        return template
    return value_of(parse(template), variables, as_glob)


def names_in(template: str) -> set[str]:
    """The variables that a text refers to; none if it is no valid template."""

    def names(word: Word) -> set[str]:
        return {name for part in word if isinstance(part, Reference) for name in (part.name, *names(part.word))}

    try:
        return names(parse(template)) if "$" in template else set()
    except BadSyntax:
        return set()


def as_wildcards(template: str) -> str:
    """A glob for whatever the text may expand to."""
    return "".join(part if isinstance(part, str) else "*" for part in parse(template))


@lru_cache(maxsize=256)
def parse(template: str) -> Word:
    def read_word(at: int, depth: int) -> tuple[Word, int]:
        parts: list[str | Reference] = []
        if template[at : at + 2] in ("~", "~/") or (depth and template.startswith("~}", at)):
            parts, at = [HOME], at + 1
        while at < len(template) and not (depth and template[at] == "}"):
            part: str | Reference
            if template.startswith("$$", at):
                part, at = "$", at + 2
            elif plain := re.compile(r"[^$}]+|\}").match(template, at):
                part, at = plain[0], plain.end()
            else:
                part, at = read_reference(template, at, depth, lambda inside: read_word(inside, depth + 1))
            parts.append(part)
        return parts, at

    try:
        return read_word(0, 0)[0]
    except BadSyntax as error:
        raise BadSyntax(f"{quoted(template)}: {error}") from None


def _resolve(reference: Reference, variables: Mapping[str, str], as_glob: bool, discreet: bool) -> str:
    name, operator, word, may_be_secret = reference
    value = variables.get(name)
    is_missing = value is None or (operator.startswith(":") and not value)
    if operator.endswith("+"):
        return "" if is_missing else value_of(word, variables, as_glob, discreet)
    if is_missing and operator.endswith("-"):
        return value_of(word, variables, as_glob, discreet)
    if is_missing and operator.endswith("?"):
        why = printable(shorten(value_of(word, variables, discreet=discreet), 200))
        raise Unset(f"${name} is {'not set' if value is None else 'empty'}" + f": {why}" * bool(why))
    if value is None:
        shown = "a $NAME in the value" if discreet and may_be_secret else f"${name}"
        advice = "; for a literal $, put the value in single quotes, or write ${NAME:-} if it may be unset"
        raise Unset(f"{shown} is not set" + advice * discreet)
    if operator == "%":
        value = _format_time(name, value, str(word[0]))
    return escaped(value) if as_glob else value


def _format_time(name: str, value: str, time_format: str) -> str:
    try:
        return value and datetime.fromisoformat(value).strftime(time_format)
    except ValueError:
        raise ValueError(f"${name} takes no format, as it is not an ISO 8601 time") from None
