"""Reading logs, which may be huge or binary."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from vsls.plan.marks import MASTER
from vsls.text import LONGEST_LINE, printable, shorten

_TAIL_BYTES = 256 * 1024
_MOST_PRINTED, _PRINTED_BYTES = 30, 60_000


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
    jobs: int  # that have printed anything


def printed(folder: str, between: Callable[[], object]) -> Printed:
    """What the jobs of a run have printed: of a long log its beginning and end, and of many logs the first."""
    logs = []
    for name in sorted(os.listdir(folder)):
        between()
        with suppress(OSError):
            if name.endswith(".log") and name != f"{MASTER}.log" and (size := os.stat(f"{folder}/{name}").st_size):
                logs.append((name, size))
    texts, shown = {}, logs[:_MOST_PRINTED]
    for name, size in shown:
        with suppress(OSError):
            text = _both_ends(f"{folder}/{name}", size, _PRINTED_BYTES // len(shown))
            if not all(line.startswith("vsls: ") for line in text.split("\n")):
                texts[name.removesuffix(".log")] = text
    return Printed(texts, len(texts) + len(logs) - len(shown))


def _both_ends(path: str, size: int, most: int) -> str:
    with open(path, "rb") as log:
        data = log.read(most if size <= most else most // 2)
        if size > most:
            log.seek(size - most // 2)
            data += f"\n[... {size - most:,} bytes left out ...]\n".encode() + log.read(most // 2)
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
