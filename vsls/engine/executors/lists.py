"""Jobs whose items are not yet known. To run one is to make its list, which takes no wrapper and no slot.

Storing the list is the claim: of two hosts one succeeds, and the other reads its list. Like a wrapper, we first look
whether a request has come since the job was found ready.
"""

from __future__ import annotations

from collections.abc import Sequence

from vsls.config.environment import Environment
from vsls.config.lists import Lister
from vsls.engine.admission.queue import Admission
from vsls.engine.assignment import WITHDRAWN, Reply
from vsls.engine.claims import Death
from vsls.engine.live_run import LiveRun
from vsls.host.identity import is_this_host
from vsls.model import Job
from vsls.plan.rule import State
from vsls.sharedfs.publisher import Publisher
from vsls.state.tracker import Tracker


class ListExecutor:
    descriptors: Sequence[int] = ()

    def __init__(self, live: LiveRun, leads: bool = True) -> None:
        """The master makes the lists, but for a job with `host`, whose files may be only there."""

        def accepts(job: Job) -> bool:
            return job.spec.unlisted and (is_this_host(job.spec.host) if job.spec.host else leads)

        self._live, self.admission = live, Admission(live, accepts)

    def submit(self) -> None:
        live = self._live
        while admitted := self.admission.next():
            reply = make_list(admitted[0].name, live.tracker, live.environment, live.publisher)
            if reply.kind == WITHDRAWN:
                self.admission.ready.add(admitted[0])
                live.tracker.look_soon()
            elif reply.kind != State.BUNDLE:
                live.settle(reply.job, reply.kind, reply.reason)
            live.publisher.beat()
            if live.is_look_due():
                return

    def poll(self) -> Sequence[Death]:
        return ()

    def cancel(self) -> None:
        pass

    def make_room(self, number: int | None) -> None:
        pass

    def close(self) -> None:
        pass


def make_list(table: str, tracker: Tracker, environment: Environment, publisher: Publisher) -> Reply:
    """The job is a bundle now, has to be given the outcome that the reply names, or has to be asked about again."""
    plan, stored = tracker.plan, tracker.stored_lists
    lister = Lister(plan, environment)
    while table not in plan.graph.lists:
        needed = lister.first_needed(table)
        try:
            made = lister.make(needed)
        except ValueError as error:
            return Reply(table, State.FAILED, str(error))
        if tracker.requests.listing() != tracker.requests_seen:
            return Reply(table, WITHDRAWN)
        found = {needed: made} if stored.publish(publisher, needed, made) else dict(stored.read([needed]))
        if not found:
            return Reply(
                table, State.FAILED, f"the stored list of {needed} is damaged; `vsls rerun {needed}` makes it anew"
            )
        plan.add_list(needed, found[needed])
    return Reply(table, State.BUNDLE) if plan.graph.items(table) else Reply(table, *lister.verdict_on_empty(table))
