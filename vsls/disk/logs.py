"""Reading logs, which may be huge or binary."""

from __future__ import annotations

import os

from vsls.pure.text import printable, shorten

_TAIL_BYTES = 256 * 1024
LONGEST_LINE = 300


def last_lines(path: str, count: int) -> list[str]:
    """Short, printable lines; none if the log can't be read."""
    import re

    try:
        with open(path, "rb") as log:
            log.seek(max(os.fstat(log.fileno()).st_size - _TAIL_BYTES, 0))
            tail = log.read(_TAIL_BYTES)
    except OSError:
        return []
    lines = []
    for raw in tail.rstrip().split(b"\n")[-count:] if count and tail.strip() else ():
        # Of a progress bar only its last state, and no colours.
        text = re.sub(rb"\x1b\[[0-9;]*[mK]", b"", raw.rstrip(b"\r").rpartition(b"\r")[2][: LONGEST_LINE * 8])
        lines.append(shorten(printable(text.decode(errors="replace").expandtabs()), LONGEST_LINE))
    return lines
