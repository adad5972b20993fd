"""Making and pruning the folders in runs/. All of it is for the holder of the master lock."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import suppress

from vsls.model import Run, Settings
from vsls.plan.marks import MASTER_START
from vsls.sharedfs import notes
from vsls.sharedfs.publisher import Publisher
from vsls.state import reserve, runs
from vsls.state.chain import Chain
from vsls.text import epoch_of


def open_folders(chain: Chain, publisher: Publisher, run: Run, is_new: bool = False) -> None:
    files, folder = chain.files, chain.run(run.id)
    for path in (folder.path, folder.live, folder.scratch):
        files.make_folder(path)
    for path in (folder.drafts, folder.requests, folder.locks, folder.submitted):
        files.make_folder(path)
        with suppress(FileExistsError):
            files.create(f"{path}/.keep", b"This keeps the folder from being tidied away as empty.\n")
    reserve.set_aside(files, folder)
    if not is_new and not os.path.islink(chain.latest):
        point_latest(chain, publisher, run)


def point_latest(chain: Chain, publisher: Publisher, run: Run) -> None:
    # A copy that followed links has a folder here. It is pruned with the run.
    if os.path.isdir(chain.latest) and not os.path.islink(chain.latest):
        os.rename(chain.latest, f"{chain.run(run.id).path}/.was-latest-{publisher.token()}")
    publisher.point(chain.latest, run.id)


def _began(chain: Chain, run_id: str) -> float:
    """IDs never go back, so after a clock that was ahead they are ahead too."""
    if runs.time_of_id(run_id) <= time.time():
        return runs.time_of_id(run_id)
    return epoch_of(notes.read(chain.files, chain.run(run_id).path, MASTER_START).get("time", "")) or time.time()


def prune(chain: Chain, own_id: str, settings: Settings, between: Callable[[], object]) -> list[OSError]:
    """Remove the folders of earlier runs beyond `keep`. One that resists doesn't shield the rest."""
    if not settings.keep_runs and not settings.keep_seconds:
        return []
    earlier = [run_id for run_id in runs.stored_ids(chain) if run_id < own_id]
    if settings.keep_runs:
        old = earlier[: max(len(earlier) + 1 - settings.keep_runs, 0)]
    else:
        old = [run_id for run_id in earlier if _began(chain, run_id) < time.time() - settings.keep_seconds]
    errors = []
    for run_id in old:
        try:
            chain.files.remove_tree(chain.run(run_id).path, between)
        except OSError as error:
            errors.append(error)
    return errors
