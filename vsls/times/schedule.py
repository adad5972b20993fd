"""When a schedule fires. Instants are whole seconds since the epoch.

Each kind of schedule lists the days of a month and the times of such a day, on the wall clock.
`_instants` alone knows about clock changes. The next time is the first later one in those lists.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import date, datetime, timedelta, timezone
from functools import cache, lru_cache
from itertools import takewhile
from typing import NamedTuple

from vsls.text import quoted

Zone = Callable[[int], int]  # the offset from UTC at an instant, in seconds

DAY = 86400
HORIZON_DAYS = 50 * 366
_EPOCH = date(1970, 1, 1).toordinal()
_WEEKDAYS = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
_DAY_NAMES = "|".join(day[:3] for day in _WEEKDAYS)
_MONTH_NAMES = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_FIELD_SPANS = ((0, 59), (0, 23), (1, 31), (1, 12), (0, 7))
_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FORMS = 'five cron fields, "@daily", "every 15m", "daily 06:00", "weekly mon,thu 06:00" or "monthly 1,31 06:00"'


class Rule(NamedTuple):
    days: Callable[[int, int], Collection[int]]  # of a year and month
    minutes: Sequence[int]  # since midnight
    follows_wall_clock: bool = False


def normalized(text: str) -> str:
    return re.sub(r" ?, ?", ",", " ".join(text.lower().split()))


@lru_cache(maxsize=256)
def parse_rule(text: str) -> Rule:
    words = _SHORTHANDS.get(normalized(text), normalized(text)).split(" ")
    kind, rest = words[0], words[1:]
    try:
        if kind == "every" and rest:
            return _every("".join(rest))
        if kind == "daily" and len(rest) == 1:
            return Rule(_all_days, _clock_times(rest[0]))
        if kind == "weekly" and len(rest) == 2:
            return Rule(_cron_days(f"* * {','.join(map(_weekday, rest[0].split(',')))}"), _clock_times(rest[1]))
        if kind == "monthly" and len(rest) == 2:
            return Rule(_month_days(rest[0]), _clock_times(rest[1]))
        if len(words) == 5 and "=" not in kind:
            return _cron(words)
        raise ValueError(_likely_slip(words))
    except ValueError as error:
        raise ValueError(f"{quoted(text)}: {error}") from None


def _likely_slip(words: Sequence[str]) -> str:
    if re.match(r"(cron_)?tz ?=", " ".join(words)):
        return 'the zone has a key of its own, as in timezone = "Europe/Berlin"'
    is_cron = bool(re.match(r"[*0-9]", words[0]))
    rest = words[1:] if words[0] in _SHORTHANDS else words[5:] if is_cron else ()
    if rest and is_cron and len(rest) < 3 and all(re.fullmatch(rf"(?:[-*?/,#0-9l]|{_DAY_NAMES})+", w) for w in rest):
        return "cron has five fields, not six (no seconds or year)"
    return "give only the time here, and the command as a job's run" if rest else f"use {_FORMS}"


def _all_days(year: int, month: int) -> range:
    return range(1, (date(year + month // 12, month % 12 + 1, 1) - date(year, month, 1)).days + 1)


def _every(interval: str) -> Rule:
    match = re.fullmatch(r"([0-9]{1,4})([mh])", interval)
    if not match:
        raise ValueError('give minutes or hours, as in "every 15m" or "every 6h"')
    count, (unit, whole, name) = int(match[1]), {"m": (1, 60, "an hour"), "h": (60, 24, "a day")}[match[2]]
    if not count or whole % count:
        choices = ", ".join(str(divisor) for divisor in range(1, whole + 1) if not whole % divisor)
        raise ValueError(f"{interval} does not divide {name} evenly; use one of {choices}")
    return Rule(_all_days, range(0, 1440, count * unit), follows_wall_clock=True)


def _clock_times(times: str) -> list[int]:
    minutes = []
    for time in times.split(","):
        match = re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])", time)
        if not match:
            raise ValueError(f"{quoted(time)} is not a time from 00:00 to 23:59")
        minutes.append(int(match[1]) * 60 + int(match[2]))
    return minutes


def _weekday(names: str) -> str:
    """A weekday or a range of them, as cron numbers."""
    numbers = []
    for name in names.split("-"):
        matches = [number for number, day in enumerate(_WEEKDAYS) if len(name) > 2 and day.startswith(name)]
        if not matches:
            raise ValueError(f"{quoted(name)} is not a weekday (mon, tue, ... sun)")
        numbers.append(matches[0])
    return ",".join(str((numbers[0] + ahead) % 7) for ahead in range((numbers[-1] - numbers[0]) % 7 + 1))


def _month_days(days: str) -> Callable[[int, int], set[int]]:
    if not all(re.fullmatch(r"0?[1-9]|[12][0-9]|3[01]", day) for day in days.split(",")):
        raise ValueError("days of the month go from 1 to 31")
    return lambda year, month: {min(int(day), _all_days(year, month)[-1]) for day in days.split(",")}


def _cron(written: Sequence[str]) -> Rule:
    fields = [",".join(_plain_term(term, at) for term in field.split(",")) for at, field in enumerate(written)]
    clock = takewhile(lambda time: time.day == 1, _cron_times(f"{fields[0]} {fields[1]} * * *", 2001, 1))
    minutes = [time.hour * 60 + time.minute for time in clock]
    return Rule(_cron_days(" ".join(fields[2:])), minutes, fields[0][0] == "*" or fields[1][0] == "*")


def _plain_term(term: str, field: int) -> str:
    """Versions of cronsim differ on a range of one value with a step, and none says what to do about a backward one."""
    span = re.fullmatch(r"(\w+)-(\w+)(/0*[1-9][0-9]*)?", term)
    (least, most), names = _FIELD_SPANS[field], {3: _MONTH_NAMES, 4: _DAY_NAMES}.get(field, "").split("|")
    numbers = {str(number): number for number in range(least, most + 1)} | dict(zip(names, range(least, most + 1)))
    first, last = (numbers.get(end.lstrip("0") or "0") for end in (span[1], span[2])) if span else (None, None)
    if first is None or last is None or first < last:
        return term
    if first == last:
        return str(first)
    parts, step = [(first, 6 if field == 4 else most), (least, last)], int(term.partition("/")[2] or 1)
    values = [value for low, high in parts for value in range(low, high + 1)][::step]
    if field == 4:
        ranges = ",".join(names[value] for value in values)
    elif step > 1:
        ranges = ",".join(map(str, values))
    else:
        ranges = ",".join(str(low) if low == high else f"{low}-{high}" for low, high in parts)
    raise ValueError(f"a range must count up; for {term}, write {ranges}")


@lru_cache(maxsize=256)
def _cron_days(fields: str) -> Callable[[int, int], set[int]]:
    day, months, weekdays = fields.split()
    if re.fullmatch(r"3[01](?:[-,]3[01])?", day) and weekdays[0] != "*":
        # Either field may match, which older versions of cronsim overlook where these months have no such day.
        in_months, of_month = _cron_days(f"* {months} *"), _cron_days(f"{day} * *")
        of_week = _cron_days(f"* {months} {weekdays}")
        return lambda year, month: of_week(year, month) | (of_month(year, month) & in_months(year, month))

    @cache
    def days(year: int, month: int) -> set[int]:
        times = _cron_times(f"0 0 {fields}", year, month)
        return {time.day for time in takewhile(lambda time: (time.year, time.month) == (year, month), times)}

    if not next(_cron_times(f"0 0 {fields}", 2001, 1), None):
        raise ValueError("it never fires")
    return days


def _cron_times(expression: str, year: int, month: int) -> Iterator[datetime]:
    from cronsim import CronSim, CronSimError

    try:
        return CronSim(expression, datetime(year, month, 1) - timedelta(minutes=1))
    except CronSimError as error:
        day = expression.split()[2]
        if re.fullmatch(r"3[01](,3[01])?", day) and "day-of-month" in str(error):
            raise ValueError(f"it never fires: none of these months has a day {day}") from None
        raise ValueError(str(error).lower()) from None


def _instants(wall: int, follows_wall_clock: bool, zone: Zone, before: int, after: int) -> list[int]:
    """Debian cron's rule for a wall time on a day whose offset goes from `before` to `after`."""
    passes = [wall - offset for offset in (before, after) if zone(wall - offset) == offset]
    if follows_wall_clock:
        return passes
    if passes:
        return passes[:1]
    early, late = wall - after, wall - before  # the gap ends between the two
    while late - early > 1:
        middle = (early + late) // 2
        early, late = (early, middle) if zone(middle) == after else (middle, late)
    return [late]


def instant_of(wall_time: datetime, zone: Zone) -> int:
    if wall_time.tzinfo:
        return int(wall_time.timestamp())
    wall = int(wall_time.replace(tzinfo=timezone.utc).timestamp())
    return _instants(wall, False, zone, zone(wall - DAY), zone(wall + DAY))[0]


def iso_time(instant: int, zone: Zone) -> str:
    return datetime.fromtimestamp(instant, timezone(timedelta(seconds=zone(instant)))).isoformat()


class Schedule:
    def __init__(self, texts: Sequence[str], zone: Zone, excepted: Collection[str] = ()) -> None:
        self.zone = zone
        self._rules = [parse_rule(text) for text in texts]
        self._excepted = frozenset(excepted)
        self._times_on = lru_cache(maxsize=16)(self._list_times)

    def next_after(self, instant: int) -> int:
        return min(times[bisect_right(times, instant)] for times in self._days_near(instant, 1))

    def last_by(self, instant: int) -> int:
        """The latest time that is not after `instant`."""
        return max(times[bisect_right(times, instant) - 1] for times in self._days_near(instant, -1))

    def _days_near(self, instant: int, direction: int) -> list[list[int]]:
        """The first day with a time on that side of `instant`, and the next too: a fold can span midnight."""
        first = (instant + self.zone(instant)) // DAY - direction
        for day in range(first, first + direction * HORIZON_DAYS, direction):
            both = map(self._times_on, (day, day + direction))
            found = [
                times for times in both if times and (times[-1] > instant if direction > 0 else times[0] <= instant)
            ]
            if found and found[0] is self._times_on(day):
                return found
        raise ValueError("the schedule has no time within 50 years")

    def _list_times(self, day: int) -> list[int]:
        today = date.fromordinal(day + _EPOCH)
        rules = [rule for rule in self._rules if today.day in rule.days(today.year, today.month)]
        if not rules or today.isoformat() in self._excepted:
            return []
        before, after = self.zone((day - 1) * DAY), self.zone((day + 2) * DAY)
        times: set[int] = set()
        for rule in rules:
            for minute in rule.minutes:
                wall = day * DAY + minute * 60
                if before == after:
                    times.add(wall - before)
                else:
                    times.update(_instants(wall, rule.follows_wall_clock, self.zone, before, after))
        return sorted(times)
