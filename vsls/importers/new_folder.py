"""Writing imported chains into a folder: all of them, or none."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from itertools import count

from vsls.errors import UsageError
from vsls.importers.cron_chains import NewChain
from vsls.sharedfs.files import read_bytes, write_new
from vsls.state.folder import MOST_CHAINS, is_chain, is_open_to_all


def write_chains(root: str, chains: Mapping[str, NewChain]) -> None:
    if len(chains) > MOST_CHAINS:
        raise UsageError(f"that would be more than {MOST_CHAINS:,} chains, the limit")
    os.makedirs(root, exist_ok=True)
    if is_chain(root) or is_open_to_all(root):
        why = "is a chain itself" if is_chain(root) else "may be written to by everyone"
        raise UsageError(f"{root} {why}, so it can't be a folder of chains; name a new one with -C")
    if taken := [name for name in chains if os.path.lexists(f"{root}/{name}")]:
        raise UsageError(
            f"{root}/{taken[0]} exists, so nothing was written; if the line is new, import it elsewhere and rename it"
        )
    with ExitStack() as undo:
        notifiers = dict.fromkeys(chain.notifier for chain in chains.values() if chain.notifier)
        files = {text: _write_notifier(root, os.fsencode(text), undo) for text in notifiers}
        for name, chain in chains.items():
            # Private, as a crontab and its mails are; and hidden, so that no tick finds half a chain.
            os.mkdir(draft := f"{root}/.{name}.{os.getpid()}", 0o700)
            undo.callback(shutil.rmtree, draft, ignore_errors=True)
            for path, text in chain.files.items():
                os.makedirs(os.path.dirname(f"{draft}/{path}"), exist_ok=True)
                write_new(f"{draft}/{path}", os.fsencode(text))
            if chain.notifier:
                os.symlink(f"../../{files[chain.notifier]}", f"{draft}/jobs/notify.toml")
        for name in chains:
            os.rename(f"{root}/.{name}.{os.getpid()}", f"{root}/{name}")
            undo.callback(shutil.rmtree, f"{root}/{name}", ignore_errors=True)
        undo.pop_all()


def _write_notifier(root: str, content: bytes, undo: ExitStack) -> str:
    """One that an earlier import has written may serve."""
    names = (f"notify{f'-{number}' * (number > 1)}.toml" for number in count(1))
    name = next(one for one in names if not os.path.lexists(f"{root}/{one}") or read_bytes(f"{root}/{one}") == content)
    if not os.path.lexists(f"{root}/{name}"):
        write_new(f"{root}/{name}", content)
        undo.callback(os.unlink, f"{root}/{name}")
    return name
