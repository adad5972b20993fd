"""Cancel, kill, hold and release, from any host. They need no master, no readable jobs/ and no free space."""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress

from vsls.disk import markers, reserve, runs, snapshot
from vsls.disk.chain import Chain
from vsls.disk.drafts import Drafts
from vsls.disk.files import NO_SPACE, sync_folder
from vsls.disk.liveness import Watch
from vsls.disk.requests import Requests
from vsls.disk.runs import RunState
from vsls.errors import Busy, Fenced, VslsError
from vsls.model import Settings
from vsls.pure.plan import LOST, OUTCOME, START, marks_of

_BRIEFLY = Settings().lost_after


def cancel(chain: Chain, kill: bool = False) -> dict[str, str] | None:
    """The jobs that may still be running, each with a remark; None if no run is going."""
    before = runs.current(chain)
    if not before or before.result:
        return None
    # The kill first: an `always` job that the cancel set free would be taken for one to kill.
    state = _publish(chain, before, ["master_kill"] * kill + ["master_cancel"], "vsls kill" if kill else "vsls cancel")
    if not state:
        return None
    with Watch(chain, acts=False) as watch:
        live = runs.live_jobs(chain, state, watch)
    spared = _kill_live(chain, state, live, before.running_jobs()) if kill and live else set()
    remarks = {}
    for job, marks in marks_of(state.markers).items():
        if marks & START and marks & OUTCOME in (0, LOST) and job != "master":
            claim = live.get(job) or markers.read(chain.files, chain.status, f"{job}_start")
            owner = markers.owner_in(claim)
            if job in live or (owner and not owner.is_here and not owner.has_rebooted):
                remarks[job] = f"{'running' if job in live else 'lost'} on {claim.get('host')}"
                remarks[job] += "; it cleans up, so only a kill by name stops it" * (job in spared)
    if any(name.endswith("_queued") for name in state.markers):
        from vsls.running.slurm import cancel_pending

        with suppress(VslsError):  # the master does it too, and a job that starts withdraws
            cancel_pending(chain, state, None, spare_always=True)
    return dict(sorted(remarks.items()))


def kill(chain: Chain, jobs: Sequence[str]) -> list[str]:
    """Returns those that had not ended."""
    state = runs.current(chain)
    marks = marks_of(state.markers if state else ())
    jobs = [job for job in jobs if not marks.get(job, 0) & OUTCOME]
    if not state or state.result or not (state := _publish(chain, state, [f"{job}_kill" for job in jobs], "vsls kill")):
        raise Busy("no run is going")
    _kill_orphans(chain, state, jobs)
    return jobs


def hold(chain: Chain, jobs: Sequence[str], held: bool) -> None:
    chain.make_folders()
    state = runs.current(chain)
    with _drafts_if_space(chain, chain.drafts) as drafts:
        for path in (f"{chain.status}/{job}_hold" for job in jobs or ["master"]):
            if held:
                reserve.publish_order(chain.files, state and chain.run(state.run.id), drafts, path, None)
            else:
                (drafts.remove if drafts else os.unlink)(path)
    if state := runs.current(chain):
        with suppress(Fenced):  # then the next run reads the holds when it begins
            Requests(chain, state.run.id).ring()


def _kill_live(chain: Chain, state: RunState, live: Collection[str], earlier: Collection[str]) -> set[str]:
    """What `master_kill` does not do by itself. Returns the jobs that are spared."""
    kept = snapshot.load(chain, state.run.id)
    always = [job for job in kept.definitions.jobs if job.spec.when == "always" and job.name in live] if kept else []
    spared = {job.name for job in always if job.undoes is not None or job.name not in earlier}
    # By name, or a second kill would spare the `always` job that the first one let start.
    if named := [f"{job.name}_kill" for job in always if job.name not in spared]:
        _publish(chain, state, named, "vsls kill")
    _kill_orphans(chain, state, [job for job in live if job not in spared])
    return spared


@contextmanager
def _drafts_if_space(chain: Chain, parent: str) -> Iterator[Drafts | None]:
    try:
        drafts = Drafts(chain.files, parent, _BRIEFLY)
    except OSError as error:
        if error.errno not in NO_SPACE:
            raise
        drafts = None
    with drafts or nullcontext():
        yield drafts


def _publish(chain: Chain, state: RunState, names: Sequence[str], reason: str) -> RunState | None:
    """Publish in this run and no later one, ring the bell, and only then look at what has been claimed."""
    folder = chain.run(state.run.id)
    try:
        with _drafts_if_space(chain, folder.drafts) as drafts:
            for name in names:
                reserve.publish_order(chain.files, folder, drafts, f"{chain.status}/{name}", reason)
        Requests(chain, state.run.id).ring()
    except Fenced:
        return _publish_in_closed(chain, state, names, reason)
    sync_folder(chain.status)
    after = runs.current(chain)
    return after if after and after.run.id == state.run.id else None


def _publish_in_closed(chain: Chain, state: RunState, names: Sequence[str], reason: str) -> RunState | None:
    """A `start` that was closing the run has died, and `tick` would open it again."""
    from vsls.running import lifecycle
    from vsls.running.mastery import Mastery

    with Mastery(chain, _BRIEFLY) as mastery:
        while (now := runs.current(chain)) and now.run.id == state.run.id and not now.result:
            if chain.files.exists(chain.run(state.run.id).requests):
                return _publish(chain, now, names, reason)
            if not mastery.try_to_take():
                time.sleep(0.05)
            elif (now := runs.current(chain)) and now.run.id == state.run.id:
                lifecycle.open_folders(mastery, state.run)
    return None


def _kill_orphans(chain: Chain, state: RunState, jobs: Sequence[str]) -> None:
    """A step whose wrapper is dead has nobody to read the marker, unless a master runs on its host."""
    for job in set(jobs).intersection(state.running_jobs()):
        owner = markers.owner_in(markers.read(chain.files, chain.status, f"{job}_start"))
        if owner and owner.is_here and not owner.process_lives():
            owner.kill_step(snapshot.grace_of(chain, state.run.id))
