"""The job files as bytes, and the faults found in them."""

from __future__ import annotations

import os
import re
from typing import NamedTuple
from zlib import adler32, crc32

from vsls.errors import DefinitionError
from vsls.sharedfs.files import read_bytes
from vsls.state.chain import Chain
from vsls.text import printable

MOST_BYTES = 32 << 20
MOST_FAULTS_SHOWN = 200


class Sources(NamedTuple):
    files: dict[str, bytes]  # by path within the chain
    mode: int  # the permissions that all of them share
    unreadable: list[str]

    def fingerprint(self) -> str:
        data = repr((self.files, self.unreadable)).encode(errors="replace")
        return f"{crc32(data):08x}{adler32(data):08x}"


def read_sources(chain: Chain) -> Sources:
    files, unreadable, mode, size = {}, [], 0o666, 0
    try:
        names = sorted(name for name in chain.files.listing(chain.jobs) if name.lower().endswith(".toml"))
        searchable = os.stat(chain.jobs).st_mode & 0o111
        mode &= searchable * 0o6 | 0o600
    except OSError as error:
        return Sources({}, mode, [f"jobs: {error.strerror}"])
    for name in names:
        try:
            status = os.stat(f"{chain.jobs}/{name}")
            mode &= status.st_mode | 0o600
            size += status.st_size
            if size > MOST_BYTES:
                return Sources({}, mode, [f"jobs/{printable(name)}: the job files hold more than 32 MB, the limit"])
            files[f"jobs/{name}"] = read_bytes(f"{chain.jobs}/{name}", MOST_BYTES)
        except OSError as error:
            unreadable.append(f"jobs/{printable(name)}: {error.strerror}")
    return Sources(files, mode, unreadable)


def decode(data: bytes) -> str:
    """As text that reaches a step or a path as the same bytes, whatever the locale."""
    try:
        return os.fsdecode(data.decode("utf-8-sig").encode())
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8; save the file as UTF-8") from None


class Faults:
    """Collects faults, so that all are reported at once. Line numbers are looked up only for these."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._found: dict[tuple[str, str, str, str], None] = {}
        self._keys: set[tuple[str, str]] = set()
        self._lines: dict[str, dict[tuple[str, str], int]] = {}
        self.file_of: dict[tuple[str, str], str] = {}  # by (table, key); the key is empty for a whole table

    def __len__(self) -> int:
        return len(self._found)

    def add(self, table: str, key: str, message: str, file: str = "") -> None:
        file = file or self.file_of.get((table, key)) or self.file_of.get((table, ""), "jobs")
        self._found[file, table, key, message] = None
        self._keys.add((table, key))

    def has(self, table: str, key: str) -> bool:
        return (table, key) in self._keys

    def raise_any(self) -> None:
        if not self._found:
            return
        found = [(file, self._line(file, table, key), table, text) for file, table, key, text in self._found]
        lines = [
            ": ".join(filter(None, (f"{file}:{line}" if line else file, table, text)))
            for file, line, table, text in sorted(found, key=lambda fault: fault[:2])[:MOST_FAULTS_SHOWN]
        ]
        more = [f"and {len(found) - len(lines):,} more"] if len(found) > len(lines) else []
        raise DefinitionError("\n".join(map(printable, lines + more)))

    def _line(self, file: str, table: str, key: str) -> int:
        if file not in self._lines:
            lines = self._lines[file] = {}
            current = ""
            text = self._sources.files.get(file, b"").decode("utf-8-sig", "replace")
            for number, line in enumerate(text.lower().replace('"', "").replace("'", "").split("\n"), 1):
                if header := re.match(r"\s*\[+\s*([^\]]*?)\s*\]+\s*(#|$)", line):
                    lines.setdefault((current := header[1], ""), number)
                elif assignment := re.match(r"\s*([^\s=.#]+)\s*[=.]", line):
                    lines.setdefault((current, assignment[1]) if current else (assignment[1], ""), number)
        lines, table = self._lines[file], table.lower()
        return lines.get((table, key.lower())) or lines.get((table, ""), 0)
