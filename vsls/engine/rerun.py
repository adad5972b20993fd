"""`resume` and `rerun`: store the definitions anew, ask for jobs again, and lead the run if nobody else does."""

from __future__ import annotations

import time

from vsls.config.sources import read_sources
from vsls.config.tables import Tables
from vsls.engine import launch, lifecycle
from vsls.engine.choice import Choice, Wish, choose, is_needless
from vsls.engine.listener import Listener
from vsls.engine.master_lock import MasterLock
from vsls.errors import Busy, Fenced
from vsls.host.signals import signals
from vsls.observe.dates import run_id_for
from vsls.plan.request import Request
from vsls.sharedfs.publisher import Publisher
from vsls.state import run_folders, runs, snapshots
from vsls.state.chain import Chain
from vsls.state.requests import Requests
from vsls.state.runs import RunState
from vsls.text import some_of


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
        choice = self._choose(state)
        if is_needless(self.chain, state, choice):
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
        del choice  # the run loads what was stored
        return launch.reopen(self.lock, state, self.listener, "resumed")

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

    def _ask(self, publisher: Publisher, state: RunState, choice: Choice) -> tuple[str, Request]:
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

    def _choose(self, state: RunState) -> Choice:
        return choose(self.chain, state, self.tables, self.wish, self.listener)

    def _current(self) -> RunState:
        state = runs.current(self.chain)
        if not state:
            raise Busy("another vsls is starting a new run")
        return state
