"""Beginning, ending, reopening, closing and bringing back a run. All of it is for the holder of the master lock."""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Mapping
from contextlib import suppress

from vsls.engine.executors.slurm.scripts import Scripts
from vsls.engine.executors.slurm.sweep import sweep
from vsls.engine.master_lock import MasterLock
from vsls.errors import Busy
from vsls.host.identity import Owner
from vsls.model import Definitions, Run
from vsls.plan.marks import (
    HOLD,
    LOST,
    MASTER_CANCEL,
    MASTER_END,
    MASTER_FAIL,
    MASTER_KILL,
    MASTER_START,
    job_and_kind,
    marker_name,
)
from vsls.sharedfs import notes
from vsls.sharedfs.fencing import fence
from vsls.sharedfs.files import SCRATCH, sync_folder
from vsls.state import durations, markers, run_folders, runs, snapshots
from vsls.state.history import History
from vsls.state.runs import RunState
from vsls.state.snapshots import Snapshot
from vsls.text import epoch_of, show_duration, some_of


def begin(lock: MasterLock, run: Run, definitions: Definitions, mode: int, parameters: Mapping[str, str]) -> Snapshot:
    """Close the last run and begin this one. Publishing `master_start` is the moment it counts."""
    chain, publisher = lock.chain, lock.publisher
    close_last(lock)
    folder = chain.run(run.id)
    run_folders.open_folders(chain, publisher, run, is_new=True)
    snapshot = snapshots.save(chain, publisher, run, definitions, mode, after=0)
    if not snapshot:
        raise Busy("another run has begun")
    snapshots.save_parameters(chain, publisher, run.id, parameters)
    run_folders.point_latest(chain, publisher, run)
    for path in (folder.definitions, folder.path, chain.runs):
        sync_folder(path)
    if not publisher.publish(f"{chain.status}/{MASTER_START}", runs.start_content(publisher, run), durable=True):
        raise Busy("another run has begun")
    sync_folder(chain.status)
    publisher.discard(chain.broken)
    return snapshot


def end(lock: MasterLock, run: Run, names: Collection[str], result: str) -> RunState:
    chain, publisher = lock.chain, lock.publisher
    if result != "ok":
        notes.publish(publisher, chain.status, MASTER_FAIL, result=result)
    elif MASTER_FAIL in names:
        publisher.remove(f"{chain.status}/{MASTER_FAIL}")
    began = epoch_of(run.time)
    duration = None if result == "interrupted" or began is None else round(max(time.time() - began, 0), 3)
    shown = None if duration is None else f"{duration:.3f}s"
    content = notes.content(publisher, run=run.id, result=result, duration=shown)
    if not publisher.publish(f"{chain.status}/{MASTER_END}", content, durable=True):
        publisher.replace(f"{chain.status}/{MASTER_END}", content, durable=True)  # it was touched by hand
    sync_folder(chain.status)
    state = RunState(run, chain.status, names, result, duration)
    with suppress(OSError):  # closing the run records it again
        History(chain, state).add_run(publisher, state, final=False)
    lock.alerts.soon()
    return state


def reopen(lock: MasterLock, state: RunState) -> None:
    """`master_end` goes after the cancel markers, so that a crash midway leaves a run that is still over."""
    lock.alerts.collect()
    for name in (MASTER_KILL, MASTER_CANCEL, MASTER_END, MASTER_FAIL):
        if name in state.markers:
            lock.publisher.remove(f"{lock.chain.status}/{name}")
    sync_folder(lock.chain.status)


def refuse_if_jobs_live(lock: MasterLock, state: RunState) -> None:
    if live := runs.live_jobs(lock.chain, state, lock.liveness):
        jobs = some_of([f"{job} (on {claim.get('host')})" for job, claim in live.items()])
        raise Busy(f"run {state.run.id} still runs {jobs}; `vsls resume` goes on with it, `vsls kill` stops it")


def give_up(lock: MasterLock, state: RunState) -> RunState:
    """Fence the run, and give it a result if it has none."""
    refuse_if_jobs_live(lock, state)
    scripts = None if state.result else Scripts(lock.chain, state.run.id)
    fence(lock.chain.files, lock.chain.run(state.run.id).live)
    if scripts:
        sweep(lock.chain, state.run.id, scripts)
    state = runs.current(lock.chain) or state
    refuse_if_jobs_live(lock, state)  # one may have been claimed just before the fence
    return state if state.result else _end_interrupted(lock, state)


def close_last(lock: MasterLock) -> None:
    """End the last run for good, and move its markers to its folder."""
    chain, publisher, files = lock.chain, lock.publisher, lock.chain.files
    brought_back = runs.brought_back_id(chain)
    if state := runs.current(chain):
        state = give_up(lock, state)
        lock.alerts.collect()
        History(chain, state).add_run(publisher, state, final=True)
        durations.add_run(chain, publisher, state)
        last = state.run.id
        files.make_folder(chain.run(last).path)
    else:
        last = brought_back or _tidy_after_crash(lock)
    _archive_markers(lock, chain.run(last).path if last else None)
    if brought_back:
        sync_folder(chain.status)
        publisher.remove(chain.brought_back)
        sync_folder(chain.state)


def bring_back(lock: MasterLock, earlier: RunState) -> None:
    """Close the last run, and copy an earlier one's markers to status/. It is still over, and can be reopened."""
    chain, publisher = lock.chain, lock.publisher
    close_last(lock)
    # Should we die before `master_start`, this tells whose markers are lying there.
    publisher.replace(chain.brought_back, notes.content(publisher, run=earlier.run.id), durable=True)
    sync_folder(chain.state)
    lock.alerts.go_back_to(earlier)
    for name in reversed(_in_leaving_order([name for name in earlier.markers if job_and_kind(name)[1]])):
        if name == MASTER_START:
            sync_folder(chain.status)
        if (content := chain.files.read(f"{earlier.folder}/{name}")) is not None:
            publisher.publish(f"{chain.status}/{name}", content, durable=name in (MASTER_START, MASTER_END))
        publisher.beat()
    sync_folder(chain.status)


def _archive_markers(lock: MasterLock, folder: str | None) -> None:
    """`master_start` arrives last and leaves first, so that neither folder ever shows half a run."""
    chain, publisher = lock.chain, lock.publisher
    listed = chain.files.names(chain.status) or ()
    publisher.check()  # or these could be a successor's
    names = sorted((name for name in listed if job_and_kind(name)[1] not in (0, HOLD)), key=MASTER_START.__eq__)
    if folder and MASTER_START in names:
        # An earlier try may have died here, and the run been resumed since.
        for name in chain.files.listing(folder):
            if job_and_kind(name)[1]:
                publisher.remove(f"{folder}/{name}")
    unlinked = set()
    for name in names if folder else ():
        publisher.beat()
        try:
            os.link(f"{chain.status}/{name}", f"{folder}/{name}", follow_symlinks=False)
        except OSError:  # there already, or another user's file, which Linux may not let us link
            unlinked.add(name)
    for name in _in_leaving_order(names):
        publisher.beat()
        if name in unlinked:
            publisher.move(f"{chain.status}/{name}", f"{folder}/{name}")
        else:
            publisher.remove(f"{chain.status}/{name}")
        if name == MASTER_START:
            sync_folder(chain.status)
    for name in listed:
        if name.startswith(SCRATCH):
            publisher.discard(f"{chain.status}/{name}")


def _in_leaving_order(names: Collection[str]) -> list[str]:
    return sorted(names, key=MASTER_START.__ne__)


def why_lost(owner: Owner | None) -> str:
    if not owner:
        return "its claim names no owner, as after a power cut; the outcome is unknown"
    if owner.is_here or owner.has_rebooted:
        return ("its wrapper died" if owner.is_here else "its host rebooted") + "; the outcome is unknown"
    return (
        f"its wrapper on {owner.host} died or was silent for {show_duration(owner.lost_after)}; the outcome is unknown"
    )


def _end_interrupted(lock: MasterLock, state: RunState) -> RunState:
    chain, names = lock.chain, set(state.markers)
    for job in state.running_jobs():
        owner = notes.owner_in(markers.claim_of(chain, job))
        notes.publish(lock.publisher, chain.status, marker_name(job, LOST), reason=why_lost(owner))
        names.add(marker_name(job, LOST))
    return end(lock, state.run, names, "cancelled" if MASTER_END in names else "interrupted")


def _tidy_after_crash(lock: MasterLock) -> str:
    """With no `master_start`: the run, if any, that markers left in status/ belong to."""
    chain, files = lock.chain, lock.chain.files
    archived, newest = History(chain, None).last_archived, runs.latest_id(chain)
    if newest and newest != archived:
        fence(files, chain.run(newest).live)
        if set(files.listing(chain.run(newest).path)) - {os.path.basename(chain.run(newest).scratch)}:
            return newest  # somebody removed the marker
        files.remove_tree(chain.run(newest).path)  # it never began
    return archived if archived and files.exists(chain.run(archived).path) else ""
