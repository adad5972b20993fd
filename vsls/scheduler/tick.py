"""`tick` and `backfill`: starting the runs that are due.

Publishing `master_start`, which holds the window, is the firing. It happens under the master lock and
after a second look at what is due, so a time fires once however many hosts tick.
"""

from __future__ import annotations

import gc
import time
from contextlib import suppress
from zlib import crc32

from vsls.config import definitions
from vsls.config.run_window import last_instant_of, parse_time, scheduled_window
from vsls.config.sources import Sources
from vsls.config.tables import Tables
from vsls.engine import launch, lifecycle
from vsls.engine.listener import Listener
from vsls.engine.master_lock import MasterLock
from vsls.errors import Busy, CannotGoOn, DefinitionError, UsageError
from vsls.host.signals import signals
from vsls.model import Definitions, Entry, Settings
from vsls.notify.outbox import outbox_of
from vsls.scheduler import idle
from vsls.sharedfs.records import Record, Value
from vsls.state import markers, runs, snapshots
from vsls.state.chain import Chain
from vsls.state.history import History
from vsls.state.runs import RunState
from vsls.text import epoch_of, some_of
from vsls.times import windows
from vsls.times.schedule import Schedule, instant_of, iso_time

MOST_BACKFILLED = 100_000


class Tick:
    def __init__(self, master_lock: MasterLock, tables: Tables, listener: Listener) -> None:
        self.master_lock, self.chain, self.tables, self.listener = master_lock, master_lock.chain, tables, listener
        self.now = time.time()
        self.results: list[str] = []
        self._settled = 0
        self._outline = Definitions(())

    def run(self, eager: bool) -> None:
        broken = self._check_definitions()
        state = runs.current(self.chain)
        if state and not state.result:
            self._carry_on(state)
        if not broken and self.tables.schedule:
            self._fire_due(self.tables.schedule)
        if not self.results:
            self.master_lock.alerts.send(eager=eager)
        if broken:
            raise broken
        self.master_lock.publisher.discard(self.chain.broken)

    def note_idle(self) -> None:
        """After the courier: if nothing is left to do, spare the next ticks the work."""
        given, schedule = idle.circumstances(self.chain), self.tables.schedule
        until = next_time = float("inf")
        if given is None or self.results:
            return
        if schedule:
            next_time = schedule.next_after(int(self.now))
            until = 0 if self._turn(schedule, int(self.now))[1] != (None, []) else next_time
        if self.master_lock.alerts.enabled:
            from vsls.notify import delivery, events

            events.collect(self.chain, self.master_lock.publisher)
            outbox = outbox_of(self.chain).read()[1]
            until = min(until, *(delivery.next_due(outbox, name) for name in outbox.get("notifiers", ())), until)
        next_text = iso_time(int(next_time), schedule.zone) if schedule else ""
        if until > time.time():
            idle.note(
                self.chain,
                self.master_lock.publisher,
                self.tables.sources,
                given,
                self.now,
                idle.Idle(until, next_text),
            )

    def _check_definitions(self) -> DefinitionError | None:
        try:
            self._outline = definitions.outline(self.tables, self.chain.root)
        except DefinitionError as error:
            tell_broken(self.master_lock, error)
            return error
        self.master_lock.alerts.use(self.master_lock.publisher, self.tables)
        self._settled = self._anchor()
        return None

    def _anchor(self) -> int:
        """When this schedule was first seen. Times before that are not its business."""
        master, schedule = self.tables.master, self.tables.schedule
        signature = [master.get("timezone", ""), *sorted(master["schedule"])] if schedule else None

        def change(record: Value) -> int:
            if record.get("of") != signature:
                first = windows.first_settled(schedule, int(self.now), master.get("first", "")) if schedule else 0
                record.update(of=signature, settled=first, meanwhile=first)
            if record.get("settled", 0) <= self.now:
                return int(record.get("settled", 0))
            # A clock was ahead then, or this one is behind, so the first value is kept for when its time comes.
            record["meanwhile"] = int(min(record.get("meanwhile", self.now), self.now))
            return int(record["meanwhile"])

        return Record(self.chain.files, self.chain.schedule).update(self.master_lock.publisher, change)

    def _carry_on(self, state: RunState) -> None:
        master_lock = self.master_lock
        if state.run.cause == "job" and not self._was_resumed(state):
            return
        if not master_lock.try_to_take():
            if (owner := markers.owner_in(master_lock.lock.holder(master_lock.liveness) or {})) and not owner.is_here:
                runs.live_jobs(self.chain, state, master_lock.liveness)  # starts the clock on its jobs as well
            return
        if (now := runs.current(self.chain)) and not now.result:
            master_lock.liveness.save()
            try:
                self.results.append(launch.carry_on(master_lock, now, self.listener))
            except CannotGoOn as error:
                with suppress(Busy):
                    self._give_up(now, str(error))
        master_lock.release()

    def _give_up(self, state: RunState, why: str) -> None:
        """The run must not stand in the way of the next night."""
        undos = launch.undos_owed(self.chain, state, self._outline)[0]
        self.results.append(lifecycle.give_up(self.master_lock, state).result)
        text = f"run {state.run.id} was given up" + f", and {some_of(undos)} has not undone its work" * bool(undos)
        self.master_lock.alerts.tell(self.master_lock.publisher, "fail", f"given up {state.run.id}", f"{text}\n{why}")
        self.listener.problem(f"{text}: {why}")

    def _was_resumed(self, state: RunState) -> bool:
        return snapshots.record_of(self.chain, state.run.id).generation() > 1

    def _turn(self, schedule: Schedule, now: int) -> tuple[History, windows.Turn]:
        master = self.tables.master
        history = History(self.chain, runs.current(self.chain))
        fired, ahead = history.fired(now)
        catch_up = master.get("catchup") == "all"
        settled = max(self._settled, fired)
        return history, windows.turn(schedule, settled, now, master.get("skip_after", ""), catch_up, set(ahead))

    def _fire_due(self, schedule: Schedule) -> None:
        """Those that were due when the tick began. What falls due meanwhile is for the next one."""
        master_lock = self.master_lock
        while "cancelled" not in self.results and self._turn(schedule, int(self.now))[1] != (None, []):
            held = self.chain.files.exists(f"{self.chain.status}/master_hold")
            if held or not master_lock.try_to_take():
                self._tell_late(schedule, held)
                return
            try:
                history, turn = self._turn(schedule, int(max(time.time(), self.now)))
                self._record_passed(schedule, history, turn.passed)
                if turn.fire is None:
                    return
                window = scheduled_window(schedule, turn.fire, history.since(turn.fire, time.time()))
                options = launch.Options(cause="schedule")
                _free_last_run(self.results)
                self.results.append(launch.start_as_master(master_lock, self.tables, options, self.listener, window))
            except DefinitionError as error:
                tell_broken(master_lock, error, f"due {turn.fire}")
                raise
            except Busy:
                self._tell_late(schedule, held)
                return
            finally:
                master_lock.release()

    def _record_passed(self, schedule: Schedule, history: History, passed: list[windows.Passed]) -> None:
        if not passed:
            return
        zone, made = schedule.zone, markers.now_text()
        entries = [Entry("", why, iso_time(start, zone), iso_time(end, zone), made) for start, end, why in passed]
        first, last = iso_time(schedule.next_after(passed[0].start), zone), entries[-1].window_end
        text = f"missed the run of {last}" if first == last else f"missed the runs from {first} to {last}"
        self.master_lock.alerts.tell(self.master_lock.publisher, "missed", f"missed {last}", text)
        history.add_passed(self.master_lock.publisher, entries, passed[-1].end)

    def _tell_late(self, schedule: Schedule, held: bool) -> None:
        if not self.master_lock.alerts.enabled:
            return
        # Read in this order, a rival that is just firing the time is never taken for an obstacle.
        state, due = runs.current(self.chain), self._turn(schedule, int(self.now))[1]
        if due != (None, []) and (held or (state and not state.result)):
            time_text = iso_time(schedule.last_by(int(self.now)), schedule.zone)
            why = "master_hold is set" if held or not state else f"run {state.run.id} is still going"
            text = f"the run of {time_text} is late: {why}"
            self.master_lock.alerts.tell(
                self.master_lock.publisher, "late", f"due {time_text}", text, state.running_jobs() if state else ()
            )


def tick(chain: Chain, sources: Sources, listener: Listener, serving: bool = False) -> list[str]:
    """The results of the runs that it led."""
    tables = Tables(sources)
    with MasterLock(chain, tables.settings.lost_after, unattended=True) as master_lock:
        master_lock.alerts.patience = 0.5 if serving else 10
        this = Tick(master_lock, tables, listener)
        this.run(eager=not serving)
        master_lock.alerts.flush()
        master_lock.alerts.patience = 0
        with suppress(OSError):
            this.note_idle()
        return this.results


def tell_broken(master_lock: MasterLock, error: DefinitionError, occasion: str = "broken") -> None:
    with suppress(OSError):
        master_lock.chain.files.create(master_lock.chain.broken, b"`vsls check` says why\n")
    key = f"{occasion} {crc32(str(error).encode(errors='replace'))}"
    master_lock.alerts.tell(master_lock.publisher, "fail", key, f"no run can start\n{error}")


def tell_broken_start(chain: Chain, error: DefinitionError) -> None:
    with MasterLock(chain, Settings().lost_after) as master_lock:
        tell_broken(master_lock, error)


def windows_to_backfill(chain: Chain, tables: Tables, first: str, last: str) -> list[int]:
    tables.faults.raise_any()
    schedule = tables.schedule
    if not schedule:
        raise UsageError("backfill needs a schedule in [master]")
    moment, limit = instant_of(parse_time(first), schedule.zone) - 1, last_instant_of(last, schedule)
    if limit <= moment:
        raise UsageError(f"{last} is before {first}")
    good = _good_ends(chain)
    ends: list[int] = []
    while (moment := schedule.next_after(moment)) <= min(limit, time.time()):
        if len(ends) == MOST_BACKFILLED:
            raise UsageError(f"that is more than {MOST_BACKFILLED:,} runs, the limit")
        if moment not in good:
            ends.append(moment)
    return ends


def backfill(
    chain: Chain, tables: Tables, ends: list[int], parameters: dict[str, str], listener: Listener
) -> list[str]:
    """A failed window doesn't stop the later ones. A cancel does."""
    assert tables.schedule
    results: list[str] = []
    good, since = sorted(_good_ends(chain).items(), reverse=True), ""
    with MasterLock(chain, tables.settings.lost_after) as master_lock:
        for end in ends:
            while good and good[-1][0] < end:
                since = good.pop()[1]
            _free_last_run(results)
            master_lock.take()
            window = scheduled_window(tables.schedule, end, since)
            results.append(launch.start_as_master(master_lock, tables, launch.Options(parameters), listener, window))
            if results[-1] == "cancelled" or signals().stops:
                break
            since = window.end if results[-1] == "ok" else since
    return results


def _free_last_run(results: list[str]) -> None:
    """The next master would freeze its garbage for good."""
    if results:
        gc.collect()


def _good_ends(chain: Chain) -> dict[float, str]:
    good = History(chain, runs.current(chain)).good_entries(time.time())
    return {epoch_of(entry.window_end) or 0: entry.window_end for entry in good}
