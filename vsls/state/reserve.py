"""A little space that each run sets aside, so that it can be stopped and ended when the disk is full."""

from __future__ import annotations

import os
from contextlib import suppress

from vsls.sharedfs import notes
from vsls.sharedfs.files import NO_SPACE, Files
from vsls.sharedfs.publisher import Publisher
from vsls.state.chain import RunFolder

_PARTS, _PART_SIZE = 8, 8192  # several files, since it may be the number of files that has run out


def set_aside(files: Files, run: RunFolder) -> None:
    for part in range(_PARTS):
        with suppress(OSError):
            files.create(f"{run.reserve}.{part}", os.urandom(_PART_SIZE))  # zeros may take no space


def draw_on(run: RunFolder) -> bool:
    """False if nothing is left."""
    for part in range(_PARTS):
        with suppress(OSError):
            os.unlink(f"{run.reserve}.{part}")
            return True
    return False


def squeeze_in(files: Files, run: RunFolder | None, path: str, content: bytes) -> None:
    """Make a file as `touch` would, with its content if that fits."""
    while True:
        try:
            files.create(path, content)
        except FileExistsError:
            pass
        except OSError as error:
            if error.errno not in NO_SPACE:
                raise
            if not files.exists(path):
                if run and draw_on(run):
                    continue
                raise
        return


def publish_order(
    files: Files, run: RunFolder | None, publisher: Publisher | None, path: str, reason: str | None
) -> None:
    """A cancel, kill or hold. Without `publisher`, there was no space even for those."""
    try:
        if publisher:
            notes.publish(publisher, *os.path.split(path), reason=reason)
            return
    except OSError as error:
        if error.errno not in NO_SPACE:
            raise
    if not files.exists(path):
        if run:
            draw_on(run)
        squeeze_in(files, run, path, notes.lines({"time": notes.now_text(), "reason": reason}).encode())
