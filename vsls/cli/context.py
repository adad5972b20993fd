"""What several commands need of their surroundings."""

from __future__ import annotations

import os
import re
import sys
from argparse import Namespace
from collections.abc import Iterable, Sequence
from typing import TextIO

from vsls.errors import UsageError
from vsls.text import VARIABLE_NAME, quoted


def say(lines: Iterable[str], stream: TextIO | None = None) -> bool:
    """False if the reader has gone, which changes neither what a command does nor its exit code."""
    stream = stream or sys.stdout
    try:
        stream.write("".join(f"{line}\n" for line in lines))
        stream.flush()
    except BrokenPipeError:
        return False
    return True


def own_command(arguments: Namespace) -> str:
    """How to call vsls again for the same chain, for advice that can be pasted."""
    program = sys.argv[0]
    if os.path.basename(program) == "__main__.py":
        words = [os.path.basename(sys.executable), "-m", "vsls"]
    elif os.path.dirname(program) in os.environ.get("PATH", "").split(":") and "/" in program:
        words = [os.path.basename(program)]
    elif "/" in program and os.access(program, os.X_OK):
        words = [program]
    else:
        words = [os.path.basename(sys.executable), program]
    words += ["-C", arguments.C] if arguments.C else []
    if all(re.fullmatch(r"[\w./-]+", word) for word in words):
        return " ".join(words)
    import shlex

    return shlex.join(words)


def parameters_in(words: Sequence[str]) -> dict[str, str]:
    parameters = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not equals:
            raise UsageError(f"expected KEY=VALUE, not {quoted(word)}; to run one job, use --only")
        if not re.fullmatch(VARIABLE_NAME, name):
            raise UsageError(f"{quoted(name)} is not a variable name")
        if name.startswith("VSLS_"):
            raise UsageError(f"{name}: variables that begin with VSLS_ are vsls's own")
        parameters[name] = value
    return parameters
