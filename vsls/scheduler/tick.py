"""`tick`: starting the runs that are due.

Publishing `master_start`, which holds the window, is the firing. It happens under the master lock and
after a second look at what is due, so a time fires once however many hosts tick.
"""

from __future__ import annotations

import time
from contextlib import suppress

from vsls.config import definitions
from vsls.config.run_window import scheduled_window
from vsls.config.sources import Sources
from vsls.config.tables import Tables
from vsls.engine import launch, lifecycle
from vsls.engine.listener import Listener
from vsls.engine.master_lock import MasterLock
from vsls.engine.new_run import Options
from vsls.engine.owed_undos import undos_owed
from vsls.errors import Busy, CannotGoOn, DefinitionError
from vsls.model import Definitions, Entry
from vsls.notify.messages import next_due
from vsls.notify.outbox import outbox_of
from vsls.plan.marks import MASTER_HOLD
from vsls.scheduler import idle
from vsls.sharedfs import notes
from vsls.sharedfs.records import Record, Value
from vsls.state import runs, snapshots
from vsls.state.chain import Chain
from vsls.state.history import History
from vsls.state.runs import RunState
from vsls.text import some_of
from vsls.times import windows
from vsls.times.schedule import Schedule, iso_time


class Tick:
    def __init__(self, lock: MasterLock, tables: Tables, listener: Listener) -> None:
        self.lock, self.chain, self.tables, self.listener = lock, lock.chain, tables, listener
        self.now = time.time()
        self.results: list[str] = []
        self._settled = 0
        self._outline = Definitions(())

    def run(self, eager: bool) -> None:
        broken = self._check_definitions()
        if state := runs.unfinished(self.chain):
            self._carry_on(state)
        if not broken and self.tables.schedule:
            self._fire_due(self.tables.schedule)
        if not self.results:
            self.lock.alerts.send(eager=eager)
        if broken:
            raise broken
        self.lock.publisher.discard(self.chain.broken)

    def next_due(self) -> float:
        """When a tick will next have something to do, unless files change."""
        schedule, times = self.tables.schedule, [float("inf")]
        if schedule:
            is_due = self._turn(schedule, int(self.now))[1] != (None, [])
            times.append(0 if is_due else schedule.next_after(int(self.now)))
        if self.lock.alerts.enabled:
            self.lock.alerts.collect()
            outbox = outbox_of(self.chain).read()[1]
            times += [next_due(outbox, name) for name in outbox.get("notifiers", ())]
        return min(times)

    def _check_definitions(self) -> DefinitionError | None:
        try:
            self._outline = definitions.outline(self.tables, self.chain.root)
        except DefinitionError as error:
            self.lock.alerts.tell_broken(error)
            return error
        self.lock.alerts.use(self.tables)
        self._settled = self._anchor()
        return None

    def _anchor(self) -> int:
        """When this schedule was first seen. Times before that are not its business."""

        def change(record: Value) -> int:
            if not windows.is_anchored(record, self.tables.master):
                record.update(windows.anchor(self.tables.schedule, self.tables.master, int(self.now)))
                record["meanwhile"] = record["settled"]
            if record.get("settled", 0) <= self.now:
                return int(record.get("settled", 0))
            # A clock was ahead then, or this one is behind, so the first value is kept for when its time comes.
            record["meanwhile"] = int(min(record.get("meanwhile", self.now), self.now))
            return int(record["meanwhile"])

        return Record(self.chain.files, self.chain.schedule).update(self.lock.publisher, change)

    def _carry_on(self, state: RunState) -> None:
        lock = self.lock
        if state.run.cause == "job" and not self._was_resumed(state):
            return
        if not lock.try_to_take():
            lock.watch_holder(state)
            return
        if now := runs.unfinished(self.chain):
            lock.liveness.save()
            try:
                self.results.append(launch.carry_on(lock, now, self.listener))
            except CannotGoOn as error:
                with suppress(Busy):
                    self._give_up(now, str(error))
        lock.release()

    def _give_up(self, state: RunState, why: str) -> None:
        """The run must not stand in the way of the next night."""
        undos = undos_owed(self.chain, state, self._outline)[0]
        self.results.append(lifecycle.give_up(self.lock, state).result)
        text = f"run {state.run.id} was given up" + f", and {some_of(undos)} has not undone its work" * bool(undos)
        self.lock.alerts.tell("fail", f"given up {state.run.id}", f"{text}\n{why}")
        self.listener.problem(f"{text}: {why}")

    def _was_resumed(self, state: RunState) -> bool:
        return snapshots.generation_of(self.chain, state.run.id) > 1

    def _turn(self, schedule: Schedule, now: int) -> tuple[History, windows.Turn]:
        master = self.tables.master
        history = History(self.chain, runs.current(self.chain))
        fired, ahead = history.fired(now)
        catch_up = master.get("catchup") == "all"
        settled = max(self._settled, fired)
        return history, windows.turn(schedule, settled, now, master.get("skip_after", ""), catch_up, set(ahead))

    def _fire_due(self, schedule: Schedule) -> None:
        """Those that were due when the tick began. What falls due meanwhile is for the next one."""
        lock = self.lock
        while "cancelled" not in self.results and self._turn(schedule, int(self.now))[1] != (None, []):
            held = self.chain.files.exists(f"{self.chain.status}/{MASTER_HOLD}")
            if held or not lock.try_to_take():
                self._tell_late(schedule, held)
                return
            try:
                history, turn = self._turn(schedule, int(max(time.time(), self.now)))
                self._record_passed(schedule, history, turn.passed)
                if turn.fire is None:
                    return
                window = scheduled_window(schedule, turn.fire, history.since(turn.fire, time.time()))
                options = Options(cause="schedule")
                self.results.append(launch.start_as_master(lock, self.tables, options, self.listener, window))
            except DefinitionError as error:
                lock.alerts.tell_broken(error, f"due {turn.fire}")
                raise
            except Busy:
                self._tell_late(schedule, held)
                return
            finally:
                lock.release()

    def _record_passed(self, schedule: Schedule, history: History, passed: list[windows.Passed]) -> None:
        if not passed:
            return
        zone, made = schedule.zone, notes.now_text()
        entries = [Entry("", why, iso_time(start, zone), iso_time(end, zone), made) for start, end, why in passed]
        first, last = iso_time(schedule.next_after(passed[0].start), zone), entries[-1].window_end
        text = f"missed the run of {last}" if first == last else f"missed the runs from {first} to {last}"
        self.lock.alerts.tell("missed", f"missed {last}", text)
        history.add_passed(self.lock.publisher, entries, passed[-1].end)

    def _tell_late(self, schedule: Schedule, held: bool) -> None:
        if not self.lock.alerts.enabled:
            return
        # Read in this order, a rival that is just firing the time is never taken for an obstacle.
        state, due = runs.current(self.chain), self._turn(schedule, int(self.now))[1]
        if due != (None, []) and (held or (state and not state.result)):
            time_text = iso_time(schedule.last_by(int(self.now)), schedule.zone)
            why = f"{MASTER_HOLD} is set" if held or not state else f"run {state.run.id} is still going"
            text = f"the run of {time_text} is late: {why}"
            self.lock.alerts.tell("late", f"due {time_text}", text, state.running_jobs() if state else ())


def tick(chain: Chain, sources: Sources, listener: Listener, serving: bool = False) -> list[str]:
    """The results of the runs that it led."""
    tables = Tables(sources)
    with MasterLock(chain, tables.settings.lost_after, unattended=True) as lock:
        lock.alerts.patience = 0.5 if serving else 10
        this = Tick(lock, tables, listener)
        this.run(eager=not serving)
        lock.alerts.flush()
        lock.alerts.patience = 0
        if not this.results:
            idle.note(chain, lock.publisher, sources, this.now, this.next_due)
        return this.results
