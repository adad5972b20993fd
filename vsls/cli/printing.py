"""Standard output and standard error."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import TextIO

from vsls.errors import FAILED, DefinitionError, explain
from vsls.text import printable


def say(lines: Iterable[str], stream: TextIO | None = None) -> bool:
    """False if the reader has gone, which changes neither what a command does nor its exit code."""
    stream = stream or sys.stdout
    try:
        stream.write("".join(f"{line}\n" for line in lines))
        stream.flush()
    except BrokenPipeError:
        return False
    return True


def complain(error: Exception, chain: str = "") -> int:
    """Returns the exit code. `chain` is its name in a folder."""
    text = "\n".join(printable(f"{chain}: " * bool(chain) + line) for line in explain(error).split("\n"))
    with suppress(OSError):
        print(text if chain or isinstance(error, DefinitionError) else f"vsls: {text}", file=sys.stderr, flush=True)
    return getattr(error, "exit_code", FAILED)


def is_terminal() -> bool:
    return os.isatty(1) and os.environ.get("TERM") != "dumb"


def wants_colour() -> bool:
    return is_terminal() and not os.environ.get("NO_COLOR")


def way_to(path: str) -> str:
    """From the user's directory, if that is still there."""
    with suppress(OSError):
        return os.path.relpath(path)
    return path


def redraw(lines: list[str]) -> None:
    height = os.get_terminal_size(1).lines or 24
    if len(lines) >= height:
        lines = [*lines[: height - 2], f"and {len(lines) - height + 2} more lines"]
    # Wrapping is off meanwhile, so that a long line can't scroll the screen.
    sys.stdout.write("\x1b[H\x1b[?7l" + "".join(f"{line}\x1b[K\n" for line in lines) + "\x1b[J\x1b[?7h")
    sys.stdout.flush()
