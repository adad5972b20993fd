"""The lines of a list and the rows of a sheet, as people save them. Every cell stays text."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Container, Iterable, Iterator
from itertools import chain, islice

from vsls.config.items import MOST_JOBS, TOO_MANY_JOBS
from vsls.config.sources import decode
from vsls.config.variables import LONGEST_VALUE, TOO_LONG, size_of
from vsls.model import Item
from vsls.text import counted, quoted

LARGEST, MOST_CELLS = 32 << 20, 2_000_000
TOO_MANY_CELLS = f"more than {MOST_CELLS:,} cells, the limit"
_SEPARATORS = "\t;,"  # a header with more than one kind has the later ones inside its names
Numbered = Iterator[tuple[int, Item]]


def lines_in(data: bytes) -> list[Item]:
    """Raises ValueError."""
    lines = enumerate(io.StringIO(_text_of(data)), 1)
    return _distinct((number, Item(line.rstrip(" \t\n"))) for number, line in lines if not line.isspace())


def rows_in(data: bytes, taken: Container[str]) -> list[Item]:
    """Raises ValueError. `taken` are the variables that no column may replace."""
    return _distinct(_rows(_text_of(data), taken))


def _text_of(data: bytes) -> str:
    if len(data) > LARGEST:
        raise ValueError(f"larger than {LARGEST >> 20} MB, the limit")
    if data.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise ValueError("a workbook or an archive, and not text; save it as CSV in UTF-8")
    text = decode(data).replace("\r\n", "\n").replace("\r", "\n")
    if (at := text.find("\0")) >= 0:
        raise ValueError(f"line {text.count(chr(10), 0, at) + 1} holds a NUL character; save the file as text in UTF-8")
    return text


def _distinct(items: Iterable[tuple[int, Item]]) -> list[Item]:
    found: list[Item] = []
    lines: dict[str, int] = {}
    for line, item in items:
        if (first := lines.setdefault(item.text, line)) != line:
            raise ValueError(f"line {line} repeats the item {quoted(item.text)} of line {first}")
        if size_of(item.text) > LONGEST_VALUE:
            raise ValueError(f"line {line} {TOO_LONG}")
        if len(found) == MOST_JOBS:
            raise ValueError(f"line {line} makes {TOO_MANY_JOBS}")
        found.append(item)
    return found


def _rows(text: str, taken: Container[str]) -> Numbered:
    records = _records(text)
    top, header = next(records, (0, []))
    names, cells_seen = _names_in(header, top, taken), 0
    first_rows = list(islice(records, 2))
    if len(names) == 1 and _is_like_title(header[0], top, first_rows):
        advice = "begin with the header, a short name with its rows right below"
        raise ValueError(f"line {top}: {quoted(header[0])} looks like a title; {advice}")
    for line, cells in chain(first_rows, records):
        if len(cells) < len(names) or any(cells[len(names) :]):
            raise ValueError(_why_ragged(top, len(names), line, cells))
        if not cells[0]:
            raise ValueError(f"line {line} has nothing in the first column, which is the item")
        if cells[: len(names)] == header[: len(names)]:
            raise ValueError(f"line {line} repeats the header")
        if (cells_seen := cells_seen + len(names)) > MOST_CELLS:
            raise ValueError(f"line {line} makes {TOO_MANY_CELLS}")
        variables = dict(zip(names, cells))
        if variables.pop("", None) is not None and any(cell for name, cell in zip(names, cells) if not name):
            raise ValueError(f"line {line} has a value in a column that has no name in the header, line {top}")
        yield line, Item(cells[0], "", variables)


def _records(text: str) -> Iterator[tuple[int, list[str]]]:
    """Those that are not empty, each with its first line."""
    separator = _separator_in(text)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        cause = f"a cell {TOO_LONG}" if "field limit" in str(error) else "a quote is not closed, or text follows it"
        raise ValueError(f"line {line}: {cause}") from None


def _separator_in(text: str) -> str:
    """That of the first line that has any. If that is not the header, the rows will be found too wide."""
    unquoted = re.sub(r'"[^"]*"', "x", text[:1_000_000])
    for line in unquoted.split("\n"):
        if line.strip(_SEPARATORS + " ") and (found := [sign for sign in _SEPARATORS if sign in line.strip()]):
            return found[0]
    return next((sign for sign in _SEPARATORS if sign in unquoted), ",")


def _names_in(header: list[str], line: int, taken: Container[str]) -> list[str]:
    """A variable's name for each column, up to the last that has one."""
    names = [re.sub(r"^(?=[0-9])|[^a-z0-9_]", "_", cell.lower()) for cell in header]
    while names and not names[-1]:
        names.pop()
    seen: dict[str, str] = {}
    for name, cell in zip(names, header):
        if name in seen:
            raise ValueError(f"line {line}: the columns {quoted(seen[name])} and {quoted(cell)} would both be ${name}")
        if name in taken:
            raise ValueError(f"line {line}: the column {quoted(cell)} would replace ${name}, which is set; rename it")
        seen.update({name: cell} if name else {})
    return names


def _is_like_title(text: str, line: int, below: list[tuple[int, list[str]]]) -> bool:
    """Above a single column, no row is too wide for a title. It stands apart, or is no plain name."""
    if any(cell for _, cells in below for cell in cells[1:]):
        return False
    stands_apart = len(below) == 2 and line + 1 < below[0][0] == below[1][0] - 1
    return stands_apart or not re.fullmatch(r"#?\w[\w./()-]*(?: [\w./()-]+){0,2}", text)


def _why_ragged(top: int, width: int, line: int, cells: list[str]) -> str:
    found = f"line {line} has {counted(len(cells), 'cell')}, but the header in line {top} has {width}"
    if len(cells) < width:
        return f"{found}; each row needs all its separators"
    return f"{found}; remove any title above the header, and put a cell that holds a separator in quotes"
