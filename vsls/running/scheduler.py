"""`tick` and `backfill`: starting the runs that are due.

Publishing `master_start`, which holds the window, is the firing. It happens under the master lock and
after a second look at what is due, so a time fires once however many hosts tick.
"""

from __future__ import annotations

import gc
import time
from contextlib import suppress
from zlib import crc32

from vsls.disk import definitions, idle, markers, runs, snapshot
from vsls.disk.chain import Chain
from vsls.disk.history import History
from vsls.disk.outbox import outbox_of
from vsls.disk.records import Record, Value
from vsls.disk.runs import RunState
from vsls.disk.sources import Sources
from vsls.disk.tables import Tables
from vsls.disk.windows import last_instant_of, parse_time, scheduled_window
from vsls.errors import Busy, CannotGoOn, DefinitionError, UsageError
from vsls.model import Definitions, Entry, Settings
from vsls.pure import windows
from vsls.pure.schedule import Schedule, instant_of, iso_time
from vsls.pure.text import epoch_of, some_of
from vsls.running import launch, lifecycle
from vsls.running.listener import Listener
from vsls.running.mastery import Mastery
from vsls.running.signals import signals

MOST_BACKFILLED = 100_000


class Tick:
    def __init__(self, mastery: Mastery, tables: Tables, listener: Listener) -> None:
        self.mastery, self.chain, self.tables, self.listener = mastery, mastery.chain, tables, listener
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
            self.mastery.alerts.send(eager=eager)
        if broken:
            raise broken
        self.mastery.drafts.discard(self.chain.broken)

    def note_idle(self) -> None:
        """After the courier: if nothing is left to do, spare the next ticks the work."""
        given, schedule = idle.circumstances(self.chain), self.tables.schedule
        until = next_time = float("inf")
        if given is None or self.results:
            return
        if schedule:
            next_time = schedule.next_after(int(self.now))
            until = 0 if self._turn(schedule, int(self.now))[1] != (None, []) else next_time
        if self.mastery.alerts.enabled:
            from vsls.running import courier, events

            events.collect(self.chain, self.mastery.drafts)
            outbox = outbox_of(self.chain).read()[1]
            until = min(until, *(courier.next_due(outbox, name) for name in outbox.get("notifiers", ())), until)
        next_text = iso_time(int(next_time), schedule.zone) if schedule else ""
        if until > time.time():
            idle.note(
                self.chain, self.mastery.drafts, self.tables.sources, given, self.now, idle.Idle(until, next_text)
            )

    def _check_definitions(self) -> DefinitionError | None:
        try:
            self._outline = definitions.outline(self.tables, self.chain.root)
        except DefinitionError as error:
            tell_broken(self.mastery, error)
            return error
        self.mastery.alerts.use(self.mastery.drafts, self.tables)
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

        return Record(self.chain.files, self.chain.schedule).update(self.mastery.drafts, change)

    def _carry_on(self, state: RunState) -> None:
        mastery = self.mastery
        if state.run.cause == "job" and not self._was_resumed(state):
            return
        if not mastery.try_to_take():
            if (owner := markers.owner_in(mastery.lock.holder(mastery.watch) or {})) and not owner.is_here:
                runs.live_jobs(self.chain, state, mastery.watch)  # starts the clock on its jobs as well
            return
        if (now := runs.current(self.chain)) and not now.result:
            mastery.watch.save()
            try:
                self.results.append(launch.carry_on(mastery, now, self.listener))
            except CannotGoOn as error:
                with suppress(Busy):
                    self._give_up(now, str(error))
        mastery.release()

    def _give_up(self, state: RunState, why: str) -> None:
        """The run must not stand in the way of the next night."""
        undos = launch.undos_owed(self.chain, state, self._outline)[0]
        self.results.append(lifecycle.give_up(self.mastery, state).result)
        text = f"run {state.run.id} was given up" + f", and {some_of(undos)} has not undone its work" * bool(undos)
        self.mastery.alerts.tell(self.mastery.drafts, "fail", f"given up {state.run.id}", f"{text}\n{why}")
        self.listener.problem(f"{text}: {why}")

    def _was_resumed(self, state: RunState) -> bool:
        return snapshot.record_of(self.chain, state.run.id).generation() > 1

    def _turn(self, schedule: Schedule, now: int) -> tuple[History, windows.Turn]:
        master = self.tables.master
        history = History(self.chain, runs.current(self.chain))
        fired, ahead = history.fired(now)
        catch_up = master.get("catchup") == "all"
        settled = max(self._settled, fired)
        return history, windows.turn(schedule, settled, now, master.get("skip_after", ""), catch_up, set(ahead))

    def _fire_due(self, schedule: Schedule) -> None:
        """Those that were due when the tick began. What falls due meanwhile is for the next one."""
        mastery = self.mastery
        while "cancelled" not in self.results and self._turn(schedule, int(self.now))[1] != (None, []):
            held = self.chain.files.exists(f"{self.chain.status}/master_hold")
            if held or not mastery.try_to_take():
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
                self.results.append(launch.start_as_master(mastery, self.tables, options, self.listener, window))
            except DefinitionError as error:
                tell_broken(mastery, error, f"due {turn.fire}")
                raise
            except Busy:
                self._tell_late(schedule, held)
                return
            finally:
                mastery.release()

    def _record_passed(self, schedule: Schedule, history: History, passed: list[windows.Passed]) -> None:
        if not passed:
            return
        zone, made = schedule.zone, markers.now_text()
        entries = [Entry("", why, iso_time(start, zone), iso_time(end, zone), made) for start, end, why in passed]
        first, last = iso_time(schedule.next_after(passed[0].start), zone), entries[-1].window_end
        text = f"missed the run of {last}" if first == last else f"missed the runs from {first} to {last}"
        self.mastery.alerts.tell(self.mastery.drafts, "missed", f"missed {last}", text)
        history.add_passed(self.mastery.drafts, entries, passed[-1].end)

    def _tell_late(self, schedule: Schedule, held: bool) -> None:
        if not self.mastery.alerts.enabled:
            return
        # Read in this order, a rival that is just firing the time is never taken for an obstacle.
        state, due = runs.current(self.chain), self._turn(schedule, int(self.now))[1]
        if due != (None, []) and (held or (state and not state.result)):
            time_text = iso_time(schedule.last_by(int(self.now)), schedule.zone)
            why = "master_hold is set" if held or not state else f"run {state.run.id} is still going"
            text = f"the run of {time_text} is late: {why}"
            self.mastery.alerts.tell(
                self.mastery.drafts, "late", f"due {time_text}", text, state.running_jobs() if state else ()
            )


def tick(chain: Chain, sources: Sources, listener: Listener, serving: bool = False) -> list[str]:
    """The results of the runs that it led."""
    tables = Tables(sources)
    with Mastery(chain, tables.settings.lost_after, unattended=True) as mastery:
        mastery.alerts.patience = 0.5 if serving else 10
        this = Tick(mastery, tables, listener)
        this.run(eager=not serving)
        mastery.alerts.flush()
        mastery.alerts.patience = 0
        with suppress(OSError):
            this.note_idle()
        return this.results


def tell_broken(mastery: Mastery, error: DefinitionError, occasion: str = "broken") -> None:
    with suppress(OSError):
        mastery.chain.files.create(mastery.chain.broken, b"`vsls check` says why\n")
    key = f"{occasion} {crc32(str(error).encode(errors='replace'))}"
    mastery.alerts.tell(mastery.drafts, "fail", key, f"no run can start\n{error}")


def tell_broken_start(chain: Chain, error: DefinitionError) -> None:
    with Mastery(chain, Settings().lost_after) as mastery:
        tell_broken(mastery, error)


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
    with Mastery(chain, tables.settings.lost_after) as mastery:
        for end in ends:
            while good and good[-1][0] < end:
                since = good.pop()[1]
            _free_last_run(results)
            mastery.take()
            window = scheduled_window(tables.schedule, end, since)
            results.append(launch.start_as_master(mastery, tables, launch.Options(parameters), listener, window))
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
