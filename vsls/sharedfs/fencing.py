"""Taking a drafts folder away, so that its owner can publish nothing more."""

from __future__ import annotations

import errno
import os
import time
from contextlib import suppress

from vsls.host.identity import Owner
from vsls.sharedfs.files import NO_SPACE, Files

FENCED = ".fenced"


def fence(files: Files, folder: str) -> None:
    """Take a folder away from whoever writes in it, or finish doing so.

    A rename alone lets a client that knows the folder go on, and removal alone loses the race with a writer.
    """
    parent, name = os.path.split(folder)
    deadline = time.monotonic() + 30
    while left := {name, name + FENCED}.intersection(files.names(parent) or ()):
        try:
            if name + FENCED not in left:
                os.rename(folder, folder + FENCED)
            files.remove_tree(folder + FENCED)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EROFS, errno.EIO) or time.monotonic() > deadline:
                raise
            if error.errno in NO_SPACE:
                files.remove_tree(folder)
            time.sleep(0.02)


def fence_owner(owner: Owner | None, files: Files, drafts: str) -> None:
    """Fence an owner that counts as dead, in case it is only frozen."""
    if owner and not (owner.is_here and owner.process_lives()):  # else a wrapper that has moved on
        fence(files, f"{drafts}/{owner.name}")


def sweep(files: Files, drafts: str) -> None:
    """Remove the folders that this host's dead processes left."""
    for name in files.listing(drafts):
        owner = Owner.parse(name.removesuffix(FENCED))
        if owner and (name.endswith(FENCED) or owner.is_here or owner.has_rebooted):
            with suppress(OSError):
                fence_owner(owner, files, drafts)
