"""Beginning, ending, reopening and closing a run. All of it is for the holder of the master lock."""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Mapping
from contextlib import suppress

from vsls.disk import markers, reserve, runs, snapshot
from vsls.disk.drafts import fence
from vsls.disk.files import SCRATCH, sync_folder
from vsls.disk.history import History
from vsls.disk.processes import Owner
from vsls.disk.runs import RunState
from vsls.disk.snapshot import Snapshot
from vsls.errors import Busy, VslsError
from vsls.model import Definitions, Run
from vsls.pure.text import epoch_of, show_duration, some_of
from vsls.running.mastery import Mastery


def begin(mastery: Mastery, run: Run, definitions: Definitions, mode: int, parameters: Mapping[str, str]) -> Snapshot:
    """Close the last run and begin this one. Publishing `master_start` is the moment it counts."""
    chain, drafts = mastery.chain, mastery.drafts
    close_last(mastery)
    folder = chain.run(run.id)
    open_folders(mastery, run, new=True)
    kept = snapshot.save(chain, drafts, run, definitions, mode, after=0)
    if not kept:
        raise Busy("another run has begun")
    snapshot.save_parameters(chain, drafts, run.id, parameters)
    _point_latest(mastery, run)
    for path in (folder.definitions, folder.path, chain.runs):
        sync_folder(path)
    if not drafts.publish(f"{chain.status}/master_start", runs.start_content(drafts, run), durable=True):
        raise Busy("another run has begun")
    sync_folder(chain.status)
    drafts.discard(chain.broken)
    return kept


def open_folders(mastery: Mastery, run: Run, new: bool = False) -> None:
    files, folder = mastery.chain.files, mastery.chain.run(run.id)
    for path in (folder.path, folder.live):
        files.make_folder(path)
    for path in (folder.drafts, folder.requests, folder.locks, folder.submitted):
        files.make_folder(path)
        with suppress(FileExistsError):
            files.create(f"{path}/.keep", b"This keeps the folder from being tidied away as empty.\n")
    reserve.set_aside(files, folder)
    if not new and not os.path.islink(mastery.chain.latest):
        _point_latest(mastery, run)


def _point_latest(mastery: Mastery, run: Run) -> None:
    chain = mastery.chain
    # A copy that followed links has a folder here. It is pruned with the run.
    if os.path.isdir(chain.latest) and not os.path.islink(chain.latest):
        os.rename(chain.latest, f"{chain.run(run.id).path}/.was-latest-{mastery.drafts.token()}")
    mastery.drafts.point(chain.latest, run.id)


def end(mastery: Mastery, run: Run, names: Collection[str], result: str) -> RunState:
    chain, drafts = mastery.chain, mastery.drafts
    if result != "ok":
        markers.publish(drafts, chain.status, "master_fail", result=result)
    elif "master_fail" in names:
        drafts.remove(f"{chain.status}/master_fail")
    began = epoch_of(run.time)
    duration = None if result == "interrupted" or began is None else round(max(time.time() - began, 0), 3)
    shown = None if duration is None else f"{duration:.3f}s"
    content = markers.content(drafts, markers.lines(run=run.id, result=result, duration=shown))
    if not drafts.publish(f"{chain.status}/master_end", content, durable=True):
        drafts.replace(f"{chain.status}/master_end", content, durable=True)  # it was touched by hand
    sync_folder(chain.status)
    state = RunState(run, chain.status, names, result, duration)
    with suppress(OSError):  # closing the run records it again
        History(chain, state).add_run(drafts, state, final=False)
    mastery.alerts.soon()
    return state


def reopen(mastery: Mastery, state: RunState) -> None:
    """`master_end` goes after the cancel markers, so that a crash midway leaves a run that is still over."""
    mastery.alerts.collect(mastery.drafts)
    for name in ("master_kill", "master_cancel", "master_end", "master_fail"):
        if name in state.markers:
            mastery.drafts.remove(f"{mastery.chain.status}/{name}")
    sync_folder(mastery.chain.status)


def refuse_if_jobs_live(mastery: Mastery, state: RunState) -> None:
    if live := runs.live_jobs(mastery.chain, state, mastery.watch):
        jobs = some_of([f"{job} (on {claim.get('host')})" for job, claim in live.items()])
        raise Busy(f"run {state.run.id} still runs {jobs}; `vsls resume` goes on with it, `vsls kill` stops it")


def give_up(mastery: Mastery, state: RunState) -> RunState:
    """Fence the run, and give it a result if it has none."""
    refuse_if_jobs_live(mastery, state)
    fence(mastery.chain.files, mastery.chain.run(state.run.id).live)
    state = runs.current(mastery.chain) or state
    refuse_if_jobs_live(mastery, state)  # one may have been claimed just before the fence
    return state if state.result else _end_interrupted(mastery, state)


def close_last(mastery: Mastery) -> None:
    """End the last run for good, and move its markers to its folder."""
    chain, drafts, files = mastery.chain, mastery.drafts, mastery.chain.files
    if state := runs.current(chain):
        state = give_up(mastery, state)
        mastery.alerts.collect(drafts)
        History(chain, state).add_run(drafts, state, final=True)
        last = state.run.id
        files.make_folder(chain.run(last).path)
    else:
        last = _tidy_after_crash(mastery)
    _archive_markers(mastery, chain.run(last).path if last else None)


def _archive_markers(mastery: Mastery, folder: str | None) -> None:
    """`master_start` arrives last and leaves first, so that neither folder ever shows half a run."""
    chain, drafts = mastery.chain, mastery.drafts
    listed = chain.files.names(chain.status) or ()
    drafts.check()  # or these could be a successor's
    names = [name for name in listed if markers.is_marker(name) and not name.endswith("_hold")]
    names.sort(key="master_start".__eq__)
    if folder and "master_start" in names:
        # An earlier try may have died here, and the run been resumed since.
        for name in filter(markers.is_marker, chain.files.listing(folder)):
            drafts.remove(f"{folder}/{name}")
    unlinked = set()
    for name in names if folder else ():
        drafts.beat()
        try:
            os.link(f"{chain.status}/{name}", f"{folder}/{name}", follow_symlinks=False)
        except OSError:  # there already, or another user's file, which Linux may not let us link
            unlinked.add(name)
    for name in reversed(names):
        drafts.beat()
        if name in unlinked:
            drafts.move(f"{chain.status}/{name}", f"{folder}/{name}")
        else:
            drafts.remove(f"{chain.status}/{name}")
        if name == "master_start":
            sync_folder(chain.status)
    for name in listed:
        if name.startswith(SCRATCH):
            drafts.discard(f"{chain.status}/{name}")


def why_lost(owner: Owner | None) -> str:
    if not owner:
        return "its claim names no owner, as after a power cut; the outcome is unknown"
    if owner.is_here or owner.has_rebooted:
        return ("its wrapper died" if owner.is_here else "its host rebooted") + "; the outcome is unknown"
    return (
        f"its wrapper on {owner.host} died or was silent for {show_duration(owner.lost_after)}; the outcome is unknown"
    )


def _end_interrupted(mastery: Mastery, state: RunState) -> RunState:
    chain, names = mastery.chain, set(state.markers)
    for job in state.running_jobs():
        owner = markers.owner_in(markers.read(chain.files, chain.status, f"{job}_start"))
        markers.publish(mastery.drafts, chain.status, f"{job}_lost", reason=why_lost(owner))
        names.add(f"{job}_lost")
    if any(name.endswith("_queued") for name in names):
        from vsls.running.slurm import cancel_pending

        with suppress(VslsError):  # fenced, they could do nothing anyway
            cancel_pending(chain, state, mastery.drafts)
    return end(mastery, state.run, names, "cancelled" if "master_end" in names else "interrupted")


def _tidy_after_crash(mastery: Mastery) -> str:
    """With no `master_start`: the run, if any, that markers left in status/ belong to."""
    chain, files = mastery.chain, mastery.chain.files
    archived, newest = History(chain, None).last_archived, runs.latest_id(chain)
    if newest and newest != archived:
        fence(files, chain.run(newest).live)
        if files.listing(chain.run(newest).path):
            return newest  # somebody removed the marker
        files.remove_tree(chain.run(newest).path)  # it never began
    return archived if archived and files.exists(chain.run(archived).path) else ""
