"""Running Slurm's commands without waiting for them.

Work that calls one is a generator. It yields whenever the loop should go on, with the descriptors worth waking for.
"""

from __future__ import annotations

import os
import select
import signal
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from subprocess import PIPE, Popen
from typing import NamedTuple, TypeVar

from vsls.config.environment import inherited
from vsls.host.allocation import as_outside
from vsls.text import printable

T = TypeVar("T")
Work = Generator[Sequence[int], None, T]
_PATIENCE = 120


class Answer(NamedTuple):
    code: int | None  # None if the command did not end by itself
    output: str
    errors: str  # in one line


class Task:
    """Work that begins anew whenever it has ended or raised."""

    def __init__(self, begin: Callable[[], Work[None]]) -> None:
        self._begin = begin
        self._work: Work[None] | None = None
        self.descriptors: Sequence[int] = ()

    @property
    def is_under_way(self) -> bool:
        return self._work is not None

    def advance(self) -> None:
        work, self._work, self.descriptors = self._work or self._begin(), None, ()
        if (descriptors := next(work, None)) is not None:
            self._work, self.descriptors = work, descriptors

    def close(self) -> None:
        if self._work:
            self._work.close()


def finish(work: Work[T]) -> T:
    """For a process that has nothing else to do."""
    try:
        while True:
            select.select(next(work), (), (), 0.02)
    except StopIteration as end:
        result: T = end.value
        return result


def call(command: Sequence[str], stdin: str = os.devnull, cwd: str = "/", gives_up_on: bytes = b"\0") -> Work[Answer]:
    """`gives_up_on` is a word by which the command says that it will be long."""
    # The SQUEUE_ and SCANCEL_ variables would filter what those commands see.
    variables = as_outside(inherited())
    variables = {name: value for name, value in variables.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))}
    with open(stdin, "rb") as given:
        try:
            process = Popen(
                command, stdin=given, stdout=PIPE, stderr=PIPE, env=variables, cwd=cwd, start_new_session=True
            )
        except OSError as error:
            return Answer(
                127 if isinstance(error, (FileNotFoundError, PermissionError)) else None,
                "",
                f"{command[0]}: {error.strerror}",
            )
    assert process.stdout and process.stderr
    output, errors, deadline = bytearray(), bytearray(), time.monotonic() + _PATIENCE
    pipes = {process.stdout.fileno(): output, process.stderr.fileno(): errors}
    with process.stdout, process.stderr:
        try:
            while True:
                code = process.poll()
                pipes = {fd: heard for fd, heard in pipes.items() if _read_into(heard, fd)}
                if code is not None or time.monotonic() > deadline or gives_up_on in errors:
                    break
                yield list(pipes)
        finally:
            if process.poll() is None:
                with suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
    said = _complaint_in(errors.decode(errors="replace")) or f"{command[0]}: {f'exit {code}' if code else 'no answer'}"
    return Answer(None if code is None or code < 0 else code, output.decode(errors="replace"), said)


def _complaint_in(text: str) -> str:
    """A site's banner, or what --verbose prints, comes before it."""
    lines = list(filter(None, map(str.strip, text.splitlines())))
    first = next((at for at, line in enumerate(lines) if ": error: " in line), 0)
    return printable("; ".join(lines[first:]))[-900:]


def _read_into(heard: bytearray, fd: int) -> bool:
    """False once the pipe is at its end."""
    os.set_blocking(fd, False)
    with suppress(BlockingIOError):
        while data := os.read(fd, 1 << 16):
            heard += data
        return False
    return True
