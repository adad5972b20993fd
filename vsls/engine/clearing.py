"""Removing the markers of jobs that are to run again, after which the rule finds them ready like any others.

A successor can repeat all of it: what the markers will no longer say is stored first, and the request goes last.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from vsls.engine.live_run import LiveRun
from vsls.host.processes import kill_leftovers
from vsls.model import Definitions
from vsls.notify.alerts import Alerts
from vsls.plan import again
from vsls.plan.again import Request
from vsls.plan.marks import END, SKIP, START, marker_name
from vsls.sharedfs import notes
from vsls.sharedfs.files import sync_folder
from vsls.state import markers, snapshots


def apply_requests(live: LiveRun, alerts: Alerts) -> Collection[str]:
    """Those of `resume`, `rerun` and the master itself. Returns the jobs that were cleared."""
    if not _due(live):
        return ()
    live.look_now()
    due = _due(live)
    request = Request.merged(due.values())
    if not due or not store(live, again.before_clearing(live.plan, request)):
        live.look_now()
        return ()
    alerts.collect()
    clear(live, request.jobs, again.CLEARED)
    live.tracker.requests.remove(live.publisher, due)
    live.look_now()
    return request.jobs


def _due(live: LiveRun) -> dict[str, Request]:
    """A request waits while one of its jobs runs."""
    busy = (live.plan.running, live.plan.to_recall, live.handed_out)
    pending = live.tracker.pending.items()
    return {name: request for name, request in pending if all(jobs.keys().isdisjoint(request.jobs) for jobs in busy)}


def store(live: LiveRun, definitions: Definitions) -> bool:
    """False if a `rerun` has stored newer ones, which the next look brings."""
    if all(new == old or not (new or old) for new, old in zip(definitions, live.plan.definitions)):
        return True
    if snapshots.amend(live.chain, live.publisher, live.tracker.snapshot, definitions):
        return True
    live.tracker.requests.announce()
    return False


def clear(live: LiveRun, jobs: Collection[str], kinds: Sequence[int]) -> None:
    """Parents first: while an undo job's markers stand, they show that nothing is owed."""
    plan, publisher = live.plan, live.publisher
    names = sorted(plan.position.keys() & jobs, key=plan.position.__getitem__)
    owners = []
    for name in names:
        if plan.marks.get(name, 0) & (START | END | SKIP) == START:
            owners.append(notes.owner_in(markers.claim_of(live.chain, name)))
            publisher.beat()
    kill_leftovers(list(filter(None, owners)), live.settings.grace, publisher.beat)
    for marker in (marker_name(name, kind) for name in names for kind in kinds):
        if marker in live.tracker.markers:
            publisher.remove(f"{live.chain.status}/{marker}")
            publisher.beat()
    sync_folder(live.chain.status)
