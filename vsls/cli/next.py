"""`next`."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from datetime import datetime

import click

from vsls.cli import options
from vsls.cli.printing import complain, say
from vsls.config.run_window import parse_time
from vsls.config.sources import read_sources
from vsls.config.tables import Tables
from vsls.errors import OK, UsageError
from vsls.host.zones import load_zone
from vsls.state.chain import Chain
from vsls.state.folder import Folder, Survey
from vsls.text import printable, show_duration
from vsls.times.schedule import Schedule, instant_of, iso_time


@options.command("next", "vsls next 'weekly mon,thu 06:00' --count 3")
@click.argument("text", metavar="[SCHEDULE]", required=False)
@click.option(
    "--count", metavar="N", callback=options.count_up_to(1_000_000), help="How many (5; in a folder, 1 each)."
)
@click.option("--after", metavar="TIME", help="An ISO 8601 time; by default now.")
@click.option("--timezone", metavar="ZONE", default="", help="Such as Europe/Berlin.")
def next_command(text: str | None, count: int, after: str | None, timezone: str) -> int:
    """Coming times of a schedule; by default of the chain's, or of each chain in a folder."""
    try:
        zone = load_zone(timezone)
        moment = parse_time(after) if after else None
        place = options.find_chain_or_folder() if text is None else None
        if isinstance(place, Folder):
            return _show_folder(place, count or 1, moment, timezone)
        schedule = _schedule_of(place, timezone) if place else Schedule([str(text)], zone)
        if not schedule:
            raise UsageError('this chain has no schedule; give one, as in: vsls next "daily 06:00"')
        say([line for _, line in _times(schedule, count or 5, moment)])
    except (ValueError, OverflowError) as error:
        raise UsageError(str(error)) from None
    return OK


def _show_folder(folder: Folder, count: int, after: datetime | None, timezone: str) -> int:
    def times_of(chain: Chain) -> list[tuple[int, str]]:
        schedule = _schedule_of(chain, timezone)
        return list(_times(schedule, count, after)) if schedule else []

    code, times = OK, []
    for name, answer in Survey(folder, times_of).all():
        if isinstance(answer, Exception):
            code = max(code, complain(answer, name))
        else:
            times += [(moment, line, printable(name)) for moment, line in answer]
    width = max((len(line) for _, line, _ in times), default=0)
    say(f"{line:{width}}  {name}" for _, line, name in sorted(times))
    return code


def _times(schedule: Schedule, count: int, after: datetime | None) -> Iterator[tuple[int, str]]:
    now, for_people = int(time.time()), os.isatty(1)
    moment = instant_of(after, schedule.zone) if after else now
    for _ in range(count):
        moment = schedule.next_after(moment)
        line = iso_time(moment, schedule.zone)
        if for_people:
            weekday = time.strftime("%a", time.gmtime(moment + schedule.zone(moment)))
            line += f"  {weekday}" + f"  in {show_duration(moment - now)}" * (moment > now)
        yield moment, line


def _schedule_of(chain: Chain, timezone: str) -> Schedule | None:
    tables = Tables(read_sources(chain))
    tables.faults.raise_any()
    if not tables.schedule or not timezone:
        return tables.schedule
    return Schedule(tables.master["schedule"], load_zone(timezone), tables.master.get("except", ()))
