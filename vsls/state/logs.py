"""Reading logs, which may be huge or binary."""

from __future__ import annotations

import codecs
import os
import re

from vsls.text import printable, shorten

_TAIL_BYTES = 256 * 1024
LONGEST_LINE = 300


def last_lines(path: str, count: int, after: int = 0) -> list[str]:
    """Short, printable lines; none if the log can't be read. The first `after` bytes don't count."""
    try:
        with open(path, "rb") as log:
            log.seek(max(os.fstat(log.fileno()).st_size - _TAIL_BYTES, after))
            tail = log.read(_TAIL_BYTES)
    except OSError:
        return []
    lines = []
    for raw in tail.rstrip().split(b"\n")[-count:] if count and tail.strip() else ():
        # Of a progress bar only its last state, and no colours.
        text = re.sub(rb"\x1b\[[0-9;]*[mK]", b"", raw.rstrip(b"\r").rpartition(b"\r")[2][: LONGEST_LINE * 8])
        lines.append(shorten(printable(text.decode(errors="replace").expandtabs()), LONGEST_LINE))
    return lines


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
