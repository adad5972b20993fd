"""Whether a chain's filesystem does what the protocol relies on."""

from __future__ import annotations

import os

from vsls.errors import UsageError, VslsError, explain
from vsls.model import Settings
from vsls.sharedfs.files import filesystem_of, sync_folder
from vsls.sharedfs.publisher import Publisher
from vsls.state.chain import Chain

_TESTED_ACROSS_HOSTS = {"nfs": "NFS", "nfs4": "NFS", "fuse.glusterfs": "GlusterFS", "fuse.sshfs": "sshfs"}


def verdict(chain: Chain) -> str:
    """Raises UsageError if no run would be safe here."""
    kind = filesystem_of(chain.root)
    try:
        chain.make_folders()
        with Publisher(chain.files, chain.drafts, Settings().lost_after) as publisher:
            for folder in (chain.status, chain.runs):
                _try_protocol(chain, publisher, folder)
    except (OSError, VslsError) as error:
        raise UsageError(f"filesystem {kind}: not safe: {explain(error)}") from None
    if not chain.files.shared:
        return f"filesystem {kind}: safe" + (", but a reboot erases it" if kind in ("tmpfs", "ramfs") else "")
    if kind in _TESTED_ACROSS_HOSTS:
        return f"filesystem {kind}: safe from any number of hosts, as tested on {_TESTED_ACROSS_HOSTS[kind]}"
    return (
        f"filesystem {kind}: safe from this host. From several hosts it is untested: "
        "it is safe if a hard link that one host makes excludes the others"
    )


def _try_protocol(chain: Chain, publisher: Publisher, folder: str) -> None:
    name = f".probe-{publisher.token()}"
    path = f"{folder}/{name}"
    try:
        if not publisher.publish(path, b"first", durable=True) or publisher.publish(path, b"second"):
            raise VslsError(f"{folder}: two processes could claim the same job")
        if name not in (chain.files.names(folder) or ()) or chain.files.read(path) != b"first":
            raise VslsError(f"{folder}: a new file does not show")
        sync_folder(folder)
        publisher.remove(path)
        if chain.files.exists(path):
            raise VslsError(f"{folder}: a removed file still shows")
        publisher.point(path, os.curdir)
    finally:
        publisher.discard(path)
