"""Cancel, kill, hold and release, from any host. They need no master, no readable jobs/ and no free space."""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress

from vsls.engine.executors.slurm.sweep import recall
from vsls.errors import Busy, Fenced
from vsls.host.processes import kill_job
from vsls.model import Job, Settings
from vsls.plan.growth import GrowingGraph
from vsls.plan.kills import is_spared
from vsls.plan.marks import HOLD, KILL, LOST, MASTER, MASTER_CANCEL, MASTER_KILL, OUTCOME, START, marker_name, marks_of
from vsls.sharedfs import notes
from vsls.sharedfs.files import NO_SPACE, sync_folder
from vsls.sharedfs.publisher import Publisher
from vsls.state import markers, reserve, run_folders, runs, snapshots
from vsls.state.chain import Chain
from vsls.state.requests import Requests
from vsls.state.runs import RunState
from vsls.state.slurm_queue import attempt_of

_BRIEFLY = Settings().lost_after


def cancel(chain: Chain, kill: bool = False) -> dict[str, str] | None:
    """The jobs that may still be running, each with a remark; None if no run is going."""
    before = runs.unfinished(chain)
    if not before:
        return None
    # The kill first: an `always` job that the cancel set free would be taken for one to kill.
    state = _publish(chain, before, [MASTER_KILL] * kill + [MASTER_CANCEL], "vsls kill" if kill else "vsls cancel")
    if not state:
        return None
    with chain.liveness(acts=False) as liveness:
        live = runs.live_jobs(chain, state, liveness)
    claims = {job: markers.claim_of(chain, job) for job in state.running_jobs() if job not in live}
    # On Slurm, a job has no wrapper between two attempts.
    live.update({job: by for job, by in claims.items() if "reason" in attempt_of(chain, state.run.id, by)})
    spared = _kill_live(chain, state, live, before.running_jobs()) if kill and live else set()
    remarks = {}
    for job, marks in marks_of(state.markers).items():
        if marks & START and marks & OUTCOME in (0, LOST) and job != MASTER:
            claim = live.get(job) or markers.claim_of(chain, job)
            owner = notes.owner_in(claim)
            if job in live or (owner and not owner.is_here and not owner.has_rebooted):
                remarks[job] = f"{'running' if job in live else 'lost'} on {claim.get('host')}"
                remarks[job] += "; it cleans up, so only a kill by name stops it" * (job in spared)
    if queued := set(state.queued_jobs()):
        recall(chain, state.run.id, queued.difference(job.name for job in _always_jobs(chain, state)))
    return dict(sorted(remarks.items()))


def kill(chain: Chain, jobs: Sequence[str]) -> list[str]:
    """Returns those that had not ended."""
    state = runs.unfinished(chain)
    marks = marks_of(state.markers if state else ())
    jobs = [job for job in jobs if not marks.get(job, 0) & OUTCOME]
    if not state or not (state := _publish(chain, state, [marker_name(job, KILL) for job in jobs], "vsls kill")):
        raise Busy("no run is going")
    _kill_orphans(chain, state, jobs)
    return jobs


def hold(chain: Chain, jobs: Sequence[str], held: bool) -> None:
    """No job means the whole chain."""
    chain.make_folders()
    state = runs.current(chain)
    with _publisher_if_space(chain, chain.drafts) as publisher:
        for path in (f"{chain.status}/{marker_name(job, HOLD)}" for job in jobs or [MASTER]):
            if held:
                reserve.publish_order(chain.files, state and chain.run(state.run.id), publisher, path, None)
            else:
                (publisher.remove if publisher else os.unlink)(path)
    if state := runs.current(chain):
        with suppress(Fenced):  # then the next run reads the holds when it begins
            Requests(chain, state.run.id).announce()


def _kill_live(chain: Chain, state: RunState, live: Collection[str], earlier: Collection[str]) -> set[str]:
    """What `master_kill` does not do by itself. Returns the jobs that are spared."""
    always = [job for job in _always_jobs(chain, state) if job.name in live]
    spared = {job.name for job in always if is_spared(job, began_after_kill=job.name not in earlier)}
    # By name, or a second kill would spare the `always` job that the first one let start.
    if named := [marker_name(job.name, KILL) for job in always if job.name not in spared]:
        _publish(chain, state, named, "vsls kill")
    _kill_orphans(chain, state, [job for job in live if job not in spared])
    return spared


def _always_jobs(chain: Chain, state: RunState) -> list[Job]:
    snapshot = snapshots.load(chain, state.run.id)
    return [job for job in GrowingGraph(snapshot.definitions).jobs if job.spec.when == "always"] if snapshot else []


@contextmanager
def _publisher_if_space(chain: Chain, parent: str) -> Iterator[Publisher | None]:
    try:
        publisher = Publisher(chain.files, parent, _BRIEFLY)
    except OSError as error:
        if error.errno not in NO_SPACE:
            raise
        publisher = None
    with publisher or nullcontext():
        yield publisher


def _publish(chain: Chain, state: RunState, names: Sequence[str], reason: str) -> RunState | None:
    """Publish in this run and no later one, announce it, and only then look at what has been claimed."""
    folder = chain.run(state.run.id)
    try:
        with _publisher_if_space(chain, folder.drafts) as publisher:
            for name in names:
                reserve.publish_order(chain.files, folder, publisher, f"{chain.status}/{name}", reason)
        Requests(chain, state.run.id).announce()
    except Fenced:
        return _publish_in_closed(chain, state, names, reason)
    sync_folder(chain.status)
    after = runs.current(chain)
    return after if after and after.run.id == state.run.id else None


def _publish_in_closed(chain: Chain, state: RunState, names: Sequence[str], reason: str) -> RunState | None:
    """A `start` that was closing the run has died, and `tick` would open it again."""
    lock, folder = runs.master_lock(chain), chain.run(state.run.id)
    with Publisher(chain.files, chain.drafts, _BRIEFLY) as publisher, chain.liveness() as liveness:
        while now := runs.unfinished(chain, state.run.id):
            if chain.files.exists(folder.requests):
                return _publish(chain, now, names, reason)
            if not lock.acquire(publisher, liveness):
                time.sleep(0.05)
                continue
            if runs.unfinished(chain, state.run.id):
                run_folders.open_folders(chain, publisher, state.run)
            lock.release()
    return None


def _kill_orphans(chain: Chain, state: RunState, jobs: Sequence[str]) -> None:
    """A step whose wrapper is dead has nobody to read the marker, unless a master runs on its host."""
    for job in set(jobs).intersection(state.running_jobs()):
        owner = notes.owner_in(markers.claim_of(chain, job))
        if owner and owner.is_here and not owner.process_lives():
            kill_job(owner, snapshots.grace_of(chain, state.run.id))
