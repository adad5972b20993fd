"""One `serve` for each host. The kernel's lock decides, and a note beside it says whom to stop.

Two at once would only waste time, since any number of ticks fire a time once.
"""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from vsls.errors import Busy, VslsError
from vsls.host import flocks
from vsls.host.identity import Owner, host_name, this_boot
from vsls.model import Settings
from vsls.sharedfs import notes
from vsls.sharedfs.liveness import Liveness
from vsls.sharedfs.publisher import Publisher
from vsls.state.chain import Chain
from vsls.state.folder import Folder
from vsls.text import safe_name

_NOTE = "1"  # format 1 numbers them


@contextmanager
def held(place: Chain | Folder) -> Iterator[None]:
    """Raises Busy."""
    place.make_folders()
    for folder in (place.serve_locks, _folder(place)):
        place.files.make_folder(folder)
    # Not the last boot's file, whose lock an NFS server may still honour; nor one that `cp -l` has linked here.
    path = f"{_folder(place)}/.{this_boot()},{os.stat(_folder(place)).st_ino}"
    with ExitStack() as stack:
        is_ours = True
        with suppress(OSError):  # some filesystems have no such locks, and there the note has to do
            os.close(place.files.open_log(path))
            fd = flocks.take(path)
            if is_ours := fd is not None:
                stack.callback(flocks.release, fd)
        if (owner := _server(place)) or not is_ours:
            raise Busy("vsls serve already runs on this host" + (f" (pid {owner.pid})" if owner else ""))
        publisher = stack.enter_context(Publisher(place.files, place.drafts, Settings().lost_after))
        for name in set(place.files.names(_folder(place)) or ()) - {os.path.basename(path)}:
            publisher.discard(f"{_folder(place)}/{name}")
        notes.publish(publisher, _folder(place), _NOTE, owner=publisher.name)
        stack.callback(publisher.discard, f"{_folder(place)}/{_NOTE}")  # we may go on, in another place
        yield


def stop(place: Chain | Folder) -> int | None:
    """Stop this host's `serve` and return its pid. A run that it started goes on."""
    owner = _server(place)
    if not owner:
        return None
    try:
        os.kill(owner.pid, signal.SIGTERM)
    except PermissionError:
        raise VslsError(
            f"vsls serve (pid {owner.pid}) is another user's; `vsls hold` keeps it from starting runs"
        ) from None
    deadline = time.monotonic() + 30
    while owner.process_lives():
        if time.monotonic() > deadline:
            raise VslsError(f"vsls serve (pid {owner.pid}) does not stop")
        time.sleep(0.01)
    return owner.pid


def _server(place: Chain | Folder) -> Owner | None:
    for name in place.files.listing(_folder(place)):
        owner = notes.owner_in(notes.read(place.files, _folder(place), name))
        if owner and owner.is_here and not Liveness().is_dead(owner, place.files, place.drafts):
            return owner
    return None


def _folder(place: Chain | Folder) -> str:
    return f"{place.serve_locks}/{safe_name(host_name())}"
