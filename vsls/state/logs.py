"""Reading logs, which may be huge or binary."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from vsls.plan.marks import MASTER
from vsls.text import LONGEST_LINE, printable, shorten

_TAIL_BYTES = 256 * 1024
_MOST_PRINTED, _PRINTED_BYTES = 30, 60_000
_OWN_NOTE = r"vsls: (attempt \d|run again at|no further attempt|.*; trying again)"


def tail_of(path: str, after: int = 0) -> bytes:
    """Empty if the log can't be read. The first `after` bytes don't count."""
    try:
        with open(path, "rb") as log:
            log.seek(max(os.fstat(log.fileno()).st_size - _TAIL_BYTES, after))
            return log.read(_TAIL_BYTES)
    except OSError:
        return b""


def last_lines(path: str, count: int, after: int = 0) -> list[str]:
    """Short and printable."""
    tail = tail_of(path, after)
    lines = tail.rstrip().split(b"\n")[-count:] if count and tail.strip() else ()
    return [shorten(_readable(line, LONGEST_LINE * 8), LONGEST_LINE) for line in lines]


class Printed(NamedTuple):
    texts: dict[str, str]  # by job
    sizes: dict[str, int]  # of those logs
    jobs: int  # that have printed anything


def printed(folder: str, known: Mapping[str, int], between: Callable[[], object]) -> Printed:
    """What a run's jobs have printed beyond the `known` sizes: of a long log both ends, and of many the first."""
    sizes = {}
    for job in sorted(name[:-4] for name in os.listdir(folder) if name.endswith(".log") and name[:-4] != MASTER):
        between()
        with suppress(OSError):
            if (size := os.stat(f"{folder}/{job}.log").st_size) > known.get(job, 0):
                sizes[job] = size
    texts, shown = {}, dict(islice(sizes.items(), _MOST_PRINTED))
    for job, size in shown.items():
        with suppress(OSError):
            text = _both_ends(f"{folder}/{job}.log", known.get(job, 0), size, _PRINTED_BYTES // len(shown))
            if not all(re.match(_OWN_NOTE, line) for line in text.split("\n")):
                texts[job] = text
    return Printed(texts, shown, len(texts) + len(sizes) - len(shown))


def _both_ends(path: str, start: int, end: int, most: int) -> str:
    with open(path, "rb") as log:
        log.seek(start)
        data = log.read(end - start if end - start <= most else most // 2)
        if end - start > most:
            log.seek(end - most // 2)
            data += f"\n[... {end - start - most:,} bytes left out ...]\n".encode() + log.read(most // 2)
    return "\n".join(map(_readable, data.removesuffix(b"\n").split(b"\n")))


def _readable(line: bytes, most: int | None = None) -> str:
    """Of a progress bar only its last state, and no colours."""
    text = re.sub(rb"\x1b\[[0-9;]*[mK]", b"", line.rstrip(b"\r").rpartition(b"\r")[2][:most])
    return printable(text.decode(errors="replace").expandtabs())


class LogReader:
    """Passes a log on, piece by piece as it grows. Only a terminal gets anything but the exact bytes."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._offset = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def copy_to(self, fd: int) -> bool:
        """False if there is no log. Opening it anew each time is what makes an NFS client fetch the rest."""
        try:
            log = open(self.path, "rb", buffering=0)  # noqa: SIM115
        except FileNotFoundError:
            return False
        with log, open(fd, "wb", closefd=False) as output:
            log.seek(self._offset)
            while piece := log.read(1 << 18):
                self._offset += len(piece)
                output.write(self._harmless(piece) if output.isatty() else piece)
        return True

    def _harmless(self, piece: bytes) -> bytes:
        """Colours stay. Whatever else could steer a terminal is spelled out."""
        controls = r"\x1b(?!\[[0-9;]*m)|[\x00-\x08\x0b\x0c\x0e-\x1a\x1c-\x1f\x7f-\x9f]"
        text = re.sub(controls, lambda match: printable(match[0]), self._decoder.decode(piece))
        return (text + "\x1b[0m" * ("\x1b" in text)).encode()
