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


def complain(error: Exception) -> int:
    """Returns the exit code."""
    text = "\n".join(map(printable, explain(error).split("\n")))
    with suppress(OSError):
        print(text if isinstance(error, DefinitionError) else f"vsls: {text}", file=sys.stderr, flush=True)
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
