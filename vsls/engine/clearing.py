"""Removing the markers of jobs that are to run again, after which the rule finds them ready like any others.

A successor can repeat all of it: what the markers will no longer say is stored first, and the request goes last.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from vsls.engine.live_run import LiveRun
from vsls.host.processes import kill_leftovers
from vsls.model import Definitions
from vsls.notify.alerts import Alerts
from vsls.plan import again, renewal
from vsls.plan.marks import END, SKIP, START, marker_name
from vsls.plan.request import Request
from vsls.sharedfs import notes
from vsls.sharedfs.files import sync_folder
from vsls.state import markers, snapshots


def apply_requests(live: LiveRun, alerts: Alerts) -> Collection[str]:
    """Those of `resume`, `rerun` and the master itself. Returns the jobs that were cleared."""
    if not _due(live):
        return ()
    live.look_now()
    due = _due(live)
    request = renewal.with_old_items(live.plan, Request.merged(due.values()), markers.by_hand_test(live.chain))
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
    if not live.tracker.pending:
        return {}
    jobs = {*live.plan.running, *live.plan.to_recall, *live.handed_out}
    tables = {name.partition(".")[0] for name in jobs}
    pending = live.tracker.pending.items()
    return {
        name: request for name, request in pending if jobs.isdisjoint(request.jobs) and tables.isdisjoint(request.anew)
    }


def clear_dropped_items(live: LiveRun, alerts: Alerts) -> None:
    """An item that is in its list no more leaves no markers."""
    is_by_hand = markers.by_hand_test(live.chain)
    if names := set(renewal.dropped_items(live.plan, is_by_hand)):
        live.look_now()  # another host may have been going by a newer list
        alerts.collect()
        names.intersection_update(renewal.dropped_items(live.plan, is_by_hand))
        clear(live, names.difference(live.handed_out), again.CLEARED)
        live.tracker.look_soon()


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
    wanted = set(jobs)
    known = dict.fromkeys(name for at in plan.graph.order() if (name := plan.jobs[at].name) in wanted)
    names = [*sorted(wanted.difference(known)), *known]  # the first are items of a list that is gone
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
