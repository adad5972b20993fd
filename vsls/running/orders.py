"""Cancel, kill, hold and release, from any host. They need no master and no readable jobs/."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress

from vsls.disk import markers, runs, snapshot
from vsls.disk.chain import Chain
from vsls.disk.drafts import Drafts
from vsls.disk.files import sync_folder
from vsls.disk.liveness import Watch
from vsls.disk.requests import Requests
from vsls.disk.runs import RunState
from vsls.errors import Busy, Fenced, VslsError
from vsls.model import Settings
from vsls.pure.plan import LOST, OUTCOME, START, marks_of

_BRIEFLY = Settings().lost_after


def cancel(chain: Chain, kill: bool = False) -> dict[str, str] | None:
    """The jobs that may still be running, each with a remark; None if no run is going."""
    state = runs.current(chain)
    if not state or state.result:
        return None
    names = ["master_cancel"]
    if kill:
        # Each by name too, or a second kill would spare the `always` job that the first one let start.
        names += ["master_kill", *(f"{job}_kill" for job in state.running_jobs())]
    state = _publish(chain, state, names, "vsls kill" if kill else "vsls cancel")
    if not state:
        return None
    remarks = {}
    with Watch(chain, acts=False) as watch:
        live = runs.live_jobs(chain, state, watch)
    for job, marks in marks_of(state.markers).items():
        if marks & START and marks & OUTCOME in (0, LOST) and job != "master":
            claim = live.get(job) or markers.read(chain.files, chain.status, f"{job}_start")
            owner = markers.owner_in(claim)
            if job in live or (owner and not owner.is_here and not owner.has_rebooted):
                remarks[job] = f"{'running' if job in live else 'lost'} on {claim.get('host')}"
    if any(name.endswith("_queued") for name in state.markers):
        from vsls.running.slurm import cancel_pending

        with suppress(VslsError):  # the master does it too, and a job that starts withdraws
            cancel_pending(chain, state, None, spare_always=True)
    if kill:
        _kill_orphans(chain, state, list(live))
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
    with Drafts(chain.files, chain.drafts, _BRIEFLY) as drafts:
        for job in jobs or ["master"]:
            if held:
                markers.publish(drafts, chain.status, f"{job}_hold")
            else:
                drafts.remove(f"{chain.status}/{job}_hold")
        if state := runs.current(chain):
            with suppress(Fenced, FileNotFoundError):  # then the next run reads the holds when it begins
                Requests(chain, state.run.id).ring(drafts)


def _publish(chain: Chain, state: RunState, names: Sequence[str], reason: str) -> RunState | None:
    """Publish in this run and no later one, ring the bell, and only then look at what has been claimed."""
    folder = chain.run(state.run.id)
    try:
        with Drafts(chain.files, folder.drafts, _BRIEFLY) as drafts:
            for name in names:
                markers.publish(drafts, chain.status, name, reason=reason)
            Requests(chain, state.run.id).ring(drafts)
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
            kept = snapshot.load(chain, state.run.id)
            owner.kill_step((kept.definitions.settings if kept else Settings()).grace)
