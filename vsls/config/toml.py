"""A job file's text as tables, with unquoted numbers and times kept as they were written where they stand for text."""

from __future__ import annotations

import json
import re
from typing import Any

import tomli

Table = dict[str, Any]
_PLAIN_HEADER, _PIECE = re.compile(r"\n(?=\[[\w-]+\])"), 100_000
_TEXT_KEYS = ("args", "each", "env")
_STRING_OR_COMMENT = r'''"""(?:\\.|[^\\])*?"{3,5}|"(?:\\.|[^\\"])*"''' + r"""|'''.*?'{3,5}|'[^']*'|\#[^\n]*"""
_KEY = r"^[ \t]*\[[\w. -]*|(?<![\w.+-])[\w.-]+(?=[ \t]*=)"
_NUMBER_OR_TIME = r"(?<![\w.+-])(?:[-+]?(?:inf|nan)\b(?![.-])|[-+]?[0-9](?:[\w.:+-]| (?=[0-9]{2}:))*)"


def load(text: str) -> Table:
    """Raises TOMLDecodeError."""
    tables = _load_in_pieces(text)
    # 3.10 and 2030_01 are numbers to TOML. A second reading, with them in quotes, has their spelling.
    if _has_unquoted(tables) and (quoted := _with_quotes(text)) != text:
        _respell(tables, _load_in_pieces(quoted), False)
    return tables


def _has_unquoted(table: Table) -> bool:
    for key, value in table.items():
        if key.lower() in _TEXT_KEYS:
            values = value.values() if isinstance(value, dict) else value if isinstance(value, list) else (value,)
            if not all(isinstance(one, str) for one in values):
                return True
        if isinstance(value, dict) and _has_unquoted(value):
            return True
    return False


def _with_quotes(text: str) -> str:
    def quote(match: re.Match[str]) -> str:
        return f'"{match[1]}"' if match[1] and not re.fullmatch(r"0|-?[1-9][0-9]*", match[1]) else match[0]

    return re.sub(rf"(?sm){_STRING_OR_COMMENT}|{_KEY}|({_NUMBER_OR_TIME})", quote, text)


def _respell(table: Table, written: Table, is_text: bool, depth: int = 0) -> None:
    for key, value in table.items():
        stands_for_text = is_text or (depth > 0 and key.lower() in _TEXT_KEYS)
        if isinstance(value, dict):
            _respell(value, written.get(key, value), stands_for_text, depth + 1)
        elif stands_for_text:
            table[key] = written.get(key, value)


def _load_in_pieces(text: str) -> Table:
    """The parser's bookkeeping is several times the size of its result: at 100,000 jobs, a tenth of a run's memory."""
    tables: Table = {}
    start = 0
    while start < len(text):
        header = _PLAIN_HEADER.search(text, start + _PIECE)
        end = header.end() if header else len(text)
        try:
            piece = tomli.loads(text[start:end])
        except tomli.TOMLDecodeError:  # a fault, or a cut through a string: the whole text tells
            return tomli.loads(text)
        if not tables.keys().isdisjoint(piece):
            return tomli.loads(text)
        tables.update(piece)
        start = end
    return tables


def toml_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)  # JSON's strings are TOML's too
