"""`resume` and `rerun`: store the definitions anew, ask for jobs again, and lead the run if nobody else does."""

from __future__ import annotations

import time
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from vsls.config import definitions
from vsls.config.rereading import Reread, reread
from vsls.config.sources import read_sources
from vsls.config.tables import Tables
from vsls.engine import launch, lifecycle
from vsls.engine.listener import Listener
from vsls.engine.master_lock import MasterLock
from vsls.engine.stored_run import environment_of, refuse_if_partial
from vsls.errors import Busy, DefinitionError, Fenced
from vsls.host.signals import signals
from vsls.model import Definitions
from vsls.observe.dates import run_id_for
from vsls.plan import again, choices, edits, renewal
from vsls.plan.by_hand import IsByHand
from vsls.plan.graph import is_meant, select
from vsls.plan.growth import GrowingGraph
from vsls.plan.marks import CANCELS, END, marker_name
from vsls.plan.plan import Plan
from vsls.plan.request import Request
from vsls.sharedfs import notes
from vsls.sharedfs.publisher import Publisher
from vsls.state import markers, run_folders, runs, snapshots
from vsls.state.chain import Chain
from vsls.state.lists import with_newest_lists
from vsls.state.requests import Requests
from vsls.state.runs import RunState
from vsls.text import epoch_of, some_of


class Wish(NamedTuple):
    jobs: Sequence[str] = ()  # none for `resume`
    alone: bool = False
    run_id: str | None = None  # these two name an earlier run
    date: str = ""
    slots: int = 0


def run_again(chain: Chain, wish: Wish, listener: Listener) -> str | None:
    """None if a live master took the request."""
    tables = Tables(read_sources(chain))
    run_id = run_id_for(chain, wish.date) if wish.date else wish.run_id
    state = runs.find(chain, run_id) if run_id else runs.current(chain)
    if not state:
        raise Busy("there is no run to go on with; `vsls start` begins one")
    with MasterLock(chain, tables.settings.lost_after) as lock:
        rerun = _Rerun(lock, tables, wish, state.run.id if run_id else "", listener)
        if state.folder != chain.status:
            lock.take(patient=listener)
        elif not wish.jobs:
            try:
                lock.take(patient=listener)
            except Busy as error:
                raise Busy(f"{error}; in a live run, `vsls rerun JOB` runs a job again") from None
        elif not lock.try_to_take() and not rerun.takes_ended_run():
            return rerun.in_live_run()
        return rerun.as_master()


class _Rerun:
    def __init__(self, lock: MasterLock, tables: Tables, wish: Wish, run_id: str, listener: Listener) -> None:
        """Without a `run_id`, it is for whichever run is in status/."""
        self.lock, self.chain, self.tables, self.listener = lock, lock.chain, tables, listener
        self.wish, self.run_id = wish, run_id

    def takes_ended_run(self) -> bool:
        """False if the run is live, perhaps because another `rerun` has just opened it."""
        state = self._current()
        try:
            if state.result:
                self.lock.take(patient=self.listener)
        except Busy:
            if (now := self._current()).result or now.run.id != state.run.id:
                raise
            return False
        return bool(state.result)

    def as_master(self) -> str:
        state = (self.run_id and runs.find(self.chain, self.run_id)) or self._current()
        choice = _, built, request = self._choose(state)
        if state.result == "ok" and not request.jobs and self._is_complete(state, built):
            self.listener.notice(f"run {state.run.id} ended ok: there is nothing to resume")
            return state.result
        signals()
        if state.folder != self.chain.status:
            if last := runs.unfinished(self.chain):
                raise Busy(f"run {last.run.id} is not over; `vsls resume` goes on with that one first")
            lifecycle.bring_back(self.lock, state)
            state = self._current()
        run_folders.open_folders(self.lock.chain, self.lock.publisher, state.run)
        self._ask(self.lock.publisher, state, choice)
        return launch.reopen(self.lock, state, self.listener, "resumed")

    def _is_complete(self, state: RunState, built: Definitions) -> bool:
        plan = Plan(built, set(state.markers) - CANCELS)
        is_by_hand = markers.by_hand_test(self.chain, state.folder)
        return not (plan.unsettled or again.outdated(plan, is_by_hand).jobs or renewal.dropped_items(plan, is_by_hand))

    def in_live_run(self) -> str | None:
        state = self._current()
        if self.run_id not in ("", state.run.id):
            raise Busy(f"run {state.run.id} is going")
        if state.is_cancelled():
            raise Busy(f"run {state.run.id} is being cancelled; rerun once it has ended")
        if self.wish.slots:
            raise Busy(f"run {state.run.id} is going, and keeps its slots; leave out --slots")
        choice = self._choose(state)
        with Publisher(
            self.chain.files, self.chain.run(state.run.id).drafts, self.tables.settings.lost_after
        ) as publisher:
            name, request = self._ask(publisher, state, choice)
        running = self._await_master(state, name, request)
        if running is not None:
            waits = f"; it waits for {some_of(running)} to end first, or for `vsls kill`" if running else ""
            self.listener.notice(f"the live run will run {', '.join(self.wish.jobs)} again{waits}")
            return None
        if (state := self._current()).is_cancelled():  # the cancel came after our request, and holds
            return state.result or launch.carry_on(self.lock, state, self.listener)
        return launch.reopen(self.lock, state, self.listener, "resumed")

    def _await_master(self, state: RunState, name: str, request: Request) -> list[str] | None:
        """The running jobs that the request waits for. None if the master went away and the lock is now ours."""
        lock, requests = self.lock, Requests(self.chain, state.run.id)
        while name in (listing := requests.listing() or ()):
            if lock.try_to_take():
                if self._current().run.id == state.run.id:
                    return None
                break
            holder = lock.watch_holder()
            if (
                holder
                and lock.answers(holder)
                and (running := sorted(set(request.jobs).intersection(self._current().running_jobs())))
            ):
                # Else they may be running again already.
                return running if name in (requests.listing() or ()) else []
            time.sleep(0.1 if self.chain.files.shared else 0.02)
        if not listing or name in listing:
            raise Fenced
        return []

    def _ask(
        self, publisher: Publisher, state: RunState, choice: tuple[int, Definitions, Request]
    ) -> tuple[str, Request]:
        """If the master or another `rerun` has stored something meanwhile, the choice is made anew from that."""
        self.lock.alerts.use(self.tables)
        after, built, request = choice
        run = state.run._replace(slots=self.wish.slots or state.run.slots)
        while not snapshots.save(self.chain, publisher, run, built, self.tables.sources.mode, after):
            if (now := self._current()).run.id != state.run.id:
                raise Fenced
            after, built, more = self._choose(now)
            request = Request.merged([request, more])
        return Requests(self.chain, state.run.id).ask_again(publisher, request), request

    def _choose(self, state: RunState) -> tuple[int, Definitions, Request]:
        """The snapshot's generation, the definitions read anew, and the jobs to run again."""
        chain, environment = self.chain, environment_of(self.chain, state.run)
        generation, snapshot = (
            snapshots.generation_of(chain, state.run.id),
            snapshots.load(chain, state.run.id),
        )
        if not snapshot:
            refuse_if_partial(chain, state.run)
        names, is_by_hand = set(state.markers) - CANCELS, markers.by_hand_test(chain, state.folder)
        built = definitions.build(self.tables, environment)
        earlier = Plan(snapshot.definitions if snapshot else Definitions(()), names)
        built = edits.carried_over(earlier, built)
        if not snapshot:
            built = with_newest_lists(chain, state.run.id, built)
        lists = Reread(built)
        if snapshot and (built.recipes or earlier.definitions.recipes):
            is_last = not self.wish.jobs and state.run.id >= runs.latest_id(chain)
            lists = reread(earlier, built, names, environment, files=is_last)
        graph = GrowingGraph(lists.definitions)
        picked = select(graph.jobs, self.wish.jobs)
        self._refuse_if_dropped_jobs_matter(state, earlier, graph, is_by_hand)
        was_cancelled = state.is_cancelled()
        built = choices.take_back(lists.definitions, [graph.jobs[at] for at in picked], self.wish.jobs)._replace(
            asked_again=() if was_cancelled and picked else built.asked_again,
            only_asked=bool(picked) and (was_cancelled or built.only_asked),
        )
        plan = Plan(built, names)
        named = [
            table for table in built.recipes if any("." not in one and is_meant(table, one) for one in self.wish.jobs)
        ]
        built, request = again.choose(plan, picked, self.wish.alone, is_by_hand, [*named, *lists.anew])
        if faults := [f"{table}: {why}" for table, why in lists.faults if table not in request.anew]:
            raise DefinitionError("\n".join([*faults, "nothing was changed"]))
        built = built._replace(stale=edits.older_than_new_parents(earlier, plan, partial(self._moment_of, state)))
        for text in lists.notices:
            self.listener.notice(text)
        if picked:
            again.refuse_if_blocked(plan, built, state.markers, request, picked)
        return generation, built, request

    def _refuse_if_dropped_jobs_matter(
        self, state: RunState, earlier: Plan, graph: GrowingGraph, is_by_hand: IsByHand
    ) -> None:
        dropped = {job.name for job in earlier.jobs if job.undoes is not None}.difference(graph.position)
        if dropped and (owed := sorted(dropped.intersection(again.undos_to_start(earlier, is_by_hand)))):
            raise Busy(
                f"{some_of(owed)} has yet to undo what this run did, but is no longer in jobs/; "
                f"put it back until the run has ended, or touch status/{marker_name(owed[0], END)}"
            )
        if gone := set(state.running_jobs()).difference(graph.position):
            with self.chain.liveness() as liveness:
                if live := sorted(gone.intersection(runs.live_jobs(self.chain, state, liveness))):
                    where = "its list" if live[0].partition(".")[0] in graph.lists else "jobs/"
                    raise Busy(f"{some_of(live)} still runs but is no longer in {where}; let it end, or `vsls kill` it")

    def _moment_of(self, state: RunState, marker: str) -> edits.Moments:
        fields = notes.read(self.chain.files, state.folder, marker) if marker in state.markers else {}
        moment = epoch_of(fields.get("time", ""))
        return {fields.get("host", ""): moment} if moment else {}

    def _current(self) -> RunState:
        state = runs.current(self.chain)
        if not state:
            raise Busy("another vsls is starting a new run")
        return state
