"""Each run's window and result, for ever, and which scheduled times are dealt with.

History is kept in numbered pages, each a Record, so that a run writes one small file and ten years are
read in few. The last page also carries what firing needs, so that firing reads no other. Only the holder
of the master lock writes. The run in status/ is the truth about itself and overrides its entry.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from vsls.model import Entry
from vsls.sharedfs.generations import generation_of
from vsls.sharedfs.publisher import Publisher
from vsls.sharedfs.records import Record, Value
from vsls.state.chain import Chain
from vsls.state.runs import RunState
from vsls.text import epoch_of

PAGE = 250
_SKEW = 60  # between the clocks of hosts


class History:
    def __init__(self, chain: Chain, current: RunState | None, state: str = "") -> None:
        """`state` stands for the result of a current run that has none."""
        self._chain = chain
        self._current = current
        self._current_entry = current and current.entry(current.result or state or "interrupted")
        self._pages = sorted(filter(None, map(generation_of, chain.files.listing(chain.history)))) or [1]
        self._generation, self._last = self._page(self._pages[-1]).read()
        if not self._last and len(self._pages) > 1:  # damaged, or begun just before a crash
            self._last = {**self._page(self._pages[-2]).read()[1], "entries": []}

    @property
    def last_archived(self) -> str:
        return str(self._last.get("archived", ""))

    @property
    def _was_archived(self) -> bool:
        """Whether the current run was brought back, and so has its place among the others."""
        return bool(self._current and self._current.run.id <= self.last_archived)

    def entries(self) -> Iterator[Entry]:
        """Newest first. Times that only a clock that was ahead took for missed are left out."""
        return (entry for entry, _ in self._judged(float("inf")))

    def good_entries(self, now: float) -> Iterator[Entry]:
        """The runs that have done their window's work."""
        return (entry for entry in self._timely_runs(now) if entry.is_good)

    def _timely_runs(self, now: float) -> Iterator[Entry]:
        """Those that began once their window had closed, by their own clock and by all later ones."""
        for entry, by in self._judged(now):
            if entry.run and (epoch_of(entry.window_end) or 0) <= by and began_in_time(entry.time, entry.window_end):
                yield entry

    def _judged(self, now: float) -> Iterator[tuple[Entry, float]]:
        """Each with the latest time at which it can have been made, as `now` and later entries show."""
        for entry in self._stored():
            made = epoch_of(entry.time)
            if entry.run:
                yield entry, now
            elif (made or epoch_of(entry.window_end) or 0) <= now + _SKEW:
                yield entry._replace(time=""), now
            now = min(now, made or now)

    def _stored(self) -> Iterator[Entry]:
        seen = set()
        current = self._current_entry
        if current and not self._was_archived and all(row[0] != current.run for row in self._last.get("entries", ())):
            seen.add(current.run)
            yield current
        for number in reversed(self._pages):
            page = self._last if number == self._pages[-1] else self._page(number).read()[1]
            for row in reversed(page.get("entries", ())):
                if row[0] not in seen:
                    if row[0]:
                        seen.add(row[0])
                    yield current if current and row[0] == current.run else Entry(*row)

    def fired(self, now: float) -> tuple[int, list[int]]:
        """All scheduled times up to the first value are dealt with, and so are the others."""
        summary = self._with_firing(dict(self._last), self._current)
        if summary.get("fired", 0) <= now:
            return summary.get("fired", 0), summary.get("ahead", [])
        # A clock was ahead, or this one is behind. Either way, what counts is which times have really had their turn.
        ends = [
            int(epoch_of(entry.window_end) or 0)
            for entry, _ in self._judged(now)
            if not entry.run or (entry.whole and began_in_time(entry.time, entry.window_end))
        ]
        return max((end for end in ends if end <= now), default=0), [end for end in ends if end > now]

    def since(self, end: float, now: float, inclusive: bool = False) -> str:
        """The latest window end before `end`, and not after `now`, that had a whole, successful run."""
        current = self._current_entry
        candidates = [self._last.get("good", ""), current.window_end if current and counts(current) else ""]
        limit = min(end + 0.5 if inclusive else end, now + 0.5)
        if any((epoch_of(time) or 0) >= limit for time in candidates) or self._is_good_doubtful():
            # Only another run of a window, and one after a wrong clock, has to go back in history.
            found = self.newest(lambda entry: entry.is_good and (epoch_of(entry.window_end) or limit) < limit, now + 1)
            return found.window_end if found else ""
        return _latest(candidates)

    def last_night(self) -> Entry | None:
        """The latest run of the newest window among the whole runs, unless that is the current run."""
        newest = self.newest(lambda entry: entry.whole)
        return newest if newest != self._current_entry else None

    def last_passed(self) -> Entry | None:
        """The latest time that did not fire, unless there is a whole run for its window or a later one."""
        newest = self.newest(lambda entry: entry.whole)
        end = epoch_of(newest.window_end) or 0 if newest else 0
        for entry in self.entries():
            if not entry.run:
                return entry if (epoch_of(entry.window_end) or 0) > end else None
            if (epoch_of(entry.time) or 0) <= end:
                break
        return None

    def newest(self, counts: Callable[[Entry], bool], now: float = float("inf")) -> Entry | None:
        """The latest run of the newest window, among those that count."""
        found, end = None, 0.0
        for entry in self._timely_runs(now):
            if (epoch_of(entry.time) or 0) <= end:  # neither it nor an older one can be for a later window
                break
            if counts(entry) and (epoch_of(entry.window_end) or 0) > end:
                found, end = entry, epoch_of(entry.window_end) or 0
        return found

    def _is_good_doubtful(self) -> bool:
        began = epoch_of(self._current_entry.time) if self._current_entry else None
        return self._was_archived or (began is not None and (epoch_of(self._last.get("good", "")) or 0) > began)

    def add_run(self, publisher: Publisher, state: RunState, final: bool) -> None:
        """A run is `final` once its markers leave status/."""
        page, entry = self._with_firing(dict(self._last), state), state.entry()
        if final:
            page["archived"] = max(entry.run, self.last_archived)
            if self._is_good_doubtful():
                page["good"] = _latest([good.window_end for good in self.good_entries(float("inf"))])
            elif counts(entry):
                page["good"] = _latest([page.get("good", ""), entry.window_end])
        is_in_place = self._was_archived and any(
            self._correct(publisher, number, entry) for number in self._pages[-2::-1]
        )
        self._write(publisher, page, [] if is_in_place else [entry])

    def _correct(self, publisher: Publisher, number: int, entry: Entry) -> bool:
        """False if this page does not have the run."""

        def change(page: Value) -> bool:
            known = [row for row in page.get("entries", ()) if row[0] == entry.run]
            for row in known:
                row[:] = entry
            return bool(known)

        publisher.beat()
        return self._page(number).update(publisher, change)

    def add_passed(self, publisher: Publisher, entries: Sequence[Entry], up_to: int) -> None:
        page = self._with_firing(dict(self._last), self._current)
        self._write(publisher, {**page, "fired": max(page.get("fired", 0), up_to)}, entries)

    def _write(self, publisher: Publisher, page: Value, added: Sequence[Entry]) -> None:
        rows = list(page.get("entries", ()))
        known = [at for at, row in enumerate(rows) if added and row[0] and row[0] == added[0].run]
        if known:
            rows[known[0]] = added[0]
        elif len(rows) < PAGE or not added:
            rows += added
        else:
            self._pages.append(self._pages[-1] + 1)
            self._generation, rows = 0, list(added)
        self._chain.files.make_folder(self._chain.history)
        self._last = {**page, "entries": rows}
        record = self._page(self._pages[-1])
        while not record.write(publisher, self._generation, self._last):
            self._generation = record.generation()
        self._generation += 1

    def _page(self, number: int) -> Record:
        return Record(self._chain.files, f"{self._chain.history}/{number}")

    @staticmethod
    def _with_firing(page: Value, state: RunState | None) -> Value:
        if state and state.run.on_schedule and state.run.whole and (end := epoch_of(state.run.window_end)):
            if state.run.cause == "schedule":
                page["fired"] = max(page.get("fired", 0), int(end))
            elif state.run.cause == "start" and began_in_time(state.run.time, state.run.window_end):
                page["ahead"] = [*page.get("ahead", ()), int(end)]
        page["ahead"] = sorted({time for time in page.get("ahead", ()) if time > page.get("fired", 0)})[-1000:]
        return page


def _latest(times: Sequence[str]) -> str:
    return max(times, key=lambda time: epoch_of(time) or 0, default="")


def counts(entry: Entry) -> bool:
    return entry.is_good and began_in_time(entry.time, entry.window_end)


def began_in_time(time: str, window_end: str) -> bool:
    """A run for a date in the future says nothing about that date's work."""
    return (epoch_of(time) or 0) >= (epoch_of(window_end) or 0)
