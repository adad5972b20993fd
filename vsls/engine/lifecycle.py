"""Beginning, ending, reopening and closing a run. All of it is for the holder of the master lock."""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Mapping
from contextlib import suppress

from vsls.engine.master_lock import MasterLock
from vsls.errors import Busy, VslsError
from vsls.host.processes import Owner
from vsls.model import Definitions, Run
from vsls.sharedfs.files import SCRATCH, sync_folder
from vsls.sharedfs.publisher import fence
from vsls.state import markers, reserve, runs, snapshots
from vsls.state.history import History
from vsls.state.runs import RunState
from vsls.state.snapshots import Snapshot
from vsls.text import epoch_of, show_duration, some_of


def begin(
    master_lock: MasterLock, run: Run, definitions: Definitions, mode: int, parameters: Mapping[str, str]
) -> Snapshot:
    """Close the last run and begin this one. Publishing `master_start` is the moment it counts."""
    chain, publisher = master_lock.chain, master_lock.publisher
    close_last(master_lock)
    folder = chain.run(run.id)
    open_folders(master_lock, run, new=True)
    snapshot = snapshots.save(chain, publisher, run, definitions, mode, after=0)
    if not snapshot:
        raise Busy("another run has begun")
    snapshots.save_parameters(chain, publisher, run.id, parameters)
    _point_latest(master_lock, run)
    for path in (folder.definitions, folder.path, chain.runs):
        sync_folder(path)
    if not publisher.publish(f"{chain.status}/master_start", runs.start_content(publisher, run), durable=True):
        raise Busy("another run has begun")
    sync_folder(chain.status)
    publisher.discard(chain.broken)
    return snapshot


def open_folders(master_lock: MasterLock, run: Run, new: bool = False) -> None:
    files, folder = master_lock.chain.files, master_lock.chain.run(run.id)
    for path in (folder.path, folder.live):
        files.make_folder(path)
    for path in (folder.drafts, folder.requests, folder.locks, folder.submitted):
        files.make_folder(path)
        with suppress(FileExistsError):
            files.create(f"{path}/.keep", b"This keeps the folder from being tidied away as empty.\n")
    reserve.set_aside(files, folder)
    if not new and not os.path.islink(master_lock.chain.latest):
        _point_latest(master_lock, run)


def _point_latest(master_lock: MasterLock, run: Run) -> None:
    chain = master_lock.chain
    # A copy that followed links has a folder here. It is pruned with the run.
    if os.path.isdir(chain.latest) and not os.path.islink(chain.latest):
        os.rename(chain.latest, f"{chain.run(run.id).path}/.was-latest-{master_lock.publisher.token()}")
    master_lock.publisher.point(chain.latest, run.id)


def end(master_lock: MasterLock, run: Run, names: Collection[str], result: str) -> RunState:
    chain, publisher = master_lock.chain, master_lock.publisher
    if result != "ok":
        markers.publish(publisher, chain.status, "master_fail", result=result)
    elif "master_fail" in names:
        publisher.remove(f"{chain.status}/master_fail")
    began = epoch_of(run.time)
    duration = None if result == "interrupted" or began is None else round(max(time.time() - began, 0), 3)
    shown = None if duration is None else f"{duration:.3f}s"
    content = markers.content(publisher, markers.lines(run=run.id, result=result, duration=shown))
    if not publisher.publish(f"{chain.status}/master_end", content, durable=True):
        publisher.replace(f"{chain.status}/master_end", content, durable=True)  # it was touched by hand
    sync_folder(chain.status)
    state = RunState(run, chain.status, names, result, duration)
    with suppress(OSError):  # closing the run records it again
        History(chain, state).add_run(publisher, state, final=False)
    master_lock.alerts.soon()
    return state


def reopen(master_lock: MasterLock, state: RunState) -> None:
    """`master_end` goes after the cancel markers, so that a crash midway leaves a run that is still over."""
    master_lock.alerts.collect(master_lock.publisher)
    for name in ("master_kill", "master_cancel", "master_end", "master_fail"):
        if name in state.markers:
            master_lock.publisher.remove(f"{master_lock.chain.status}/{name}")
    sync_folder(master_lock.chain.status)


def refuse_if_jobs_live(master_lock: MasterLock, state: RunState) -> None:
    if live := runs.live_jobs(master_lock.chain, state, master_lock.liveness):
        jobs = some_of([f"{job} (on {claim.get('host')})" for job, claim in live.items()])
        raise Busy(f"run {state.run.id} still runs {jobs}; `vsls resume` goes on with it, `vsls kill` stops it")


def give_up(master_lock: MasterLock, state: RunState) -> RunState:
    """Fence the run, and give it a result if it has none."""
    refuse_if_jobs_live(master_lock, state)
    fence(master_lock.chain.files, master_lock.chain.run(state.run.id).live)
    state = runs.current(master_lock.chain) or state
    refuse_if_jobs_live(master_lock, state)  # one may have been claimed just before the fence
    return state if state.result else _end_interrupted(master_lock, state)


def close_last(master_lock: MasterLock) -> None:
    """End the last run for good, and move its markers to its folder."""
    chain, publisher, files = master_lock.chain, master_lock.publisher, master_lock.chain.files
    if state := runs.current(chain):
        state = give_up(master_lock, state)
        master_lock.alerts.collect(publisher)
        History(chain, state).add_run(publisher, state, final=True)
        last = state.run.id
        files.make_folder(chain.run(last).path)
    else:
        last = _tidy_after_crash(master_lock)
    _archive_markers(master_lock, chain.run(last).path if last else None)


def _archive_markers(master_lock: MasterLock, folder: str | None) -> None:
    """`master_start` arrives last and leaves first, so that neither folder ever shows half a run."""
    chain, publisher = master_lock.chain, master_lock.publisher
    listed = chain.files.names(chain.status) or ()
    publisher.check()  # or these could be a successor's
    names = [name for name in listed if markers.is_marker(name) and not name.endswith("_hold")]
    names.sort(key="master_start".__eq__)
    if folder and "master_start" in names:
        # An earlier try may have died here, and the run been resumed since.
        for name in filter(markers.is_marker, chain.files.listing(folder)):
            publisher.remove(f"{folder}/{name}")
    unlinked = set()
    for name in names if folder else ():
        publisher.beat()
        try:
            os.link(f"{chain.status}/{name}", f"{folder}/{name}", follow_symlinks=False)
        except OSError:  # there already, or another user's file, which Linux may not let us link
            unlinked.add(name)
    for name in reversed(names):
        publisher.beat()
        if name in unlinked:
            publisher.move(f"{chain.status}/{name}", f"{folder}/{name}")
        else:
            publisher.remove(f"{chain.status}/{name}")
        if name == "master_start":
            sync_folder(chain.status)
    for name in listed:
        if name.startswith(SCRATCH):
            publisher.discard(f"{chain.status}/{name}")


def why_lost(owner: Owner | None) -> str:
    if not owner:
        return "its claim names no owner, as after a power cut; the outcome is unknown"
    if owner.is_here or owner.has_rebooted:
        return ("its wrapper died" if owner.is_here else "its host rebooted") + "; the outcome is unknown"
    return (
        f"its wrapper on {owner.host} died or was silent for {show_duration(owner.lost_after)}; the outcome is unknown"
    )


def _end_interrupted(master_lock: MasterLock, state: RunState) -> RunState:
    chain, names = master_lock.chain, set(state.markers)
    for job in state.running_jobs():
        owner = markers.owner_in(markers.read(chain.files, chain.status, f"{job}_start"))
        markers.publish(master_lock.publisher, chain.status, f"{job}_lost", reason=why_lost(owner))
        names.add(f"{job}_lost")
    if any(name.endswith("_queued") for name in names):
        from vsls.engine.executors.slurm import cancel_pending

        with suppress(VslsError):  # fenced, they could do nothing anyway
            cancel_pending(chain, state, master_lock.publisher)
    return end(master_lock, state.run, names, "cancelled" if "master_end" in names else "interrupted")


def _tidy_after_crash(master_lock: MasterLock) -> str:
    """With no `master_start`: the run, if any, that markers left in status/ belong to."""
    chain, files = master_lock.chain, master_lock.chain.files
    archived, newest = History(chain, None).last_archived, runs.latest_id(chain)
    if newest and newest != archived:
        fence(files, chain.run(newest).live)
        if files.listing(chain.run(newest).path):
            return newest  # somebody removed the marker
        files.remove_tree(chain.run(newest).path)  # it never began
    return archived if archived and files.exists(chain.run(archived).path) else ""
