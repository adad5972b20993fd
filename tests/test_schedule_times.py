"""Next times, against a table and against an oracle that walks minute by minute as Debian's cron does."""

import csv
import random
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.support import ROOT
from vsls.host.zones import load_zone
from vsls.times.schedule import Schedule, iso_time

with open(ROOT / "tests/cases/schedules.tsv") as table:
    CASES = list(csv.DictReader(table, delimiter="\t"))
# Gaps and folds of an hour, of half an hour, at midnight, and of a whole day.
CHANGES = {
    "Europe/Berlin": ["2026-03-29", "2026-10-25"],
    "America/New_York": ["2026-03-08", "2026-11-01"],
    "Australia/Lord_Howe": ["2026-04-05", "2026-10-04"],
    "America/Santiago": ["2024-04-07", "2024-09-08"],
    "America/Havana": ["2024-03-10", "2024-11-03"],
    "Pacific/Chatham": ["2026-04-05", "2026-09-27"],
    "Asia/Kathmandu": ["1986-01-01"],
}


def test_every_case_of_the_table():
    assert len(CASES) > 80
    for case in CASES:
        schedule = Schedule([case["schedule"]], load_zone(case["zone"]))
        moment = int(datetime.fromisoformat(case["after"]).timestamp())
        for column in ("next1", "next2", "next3", "next4"):
            moment = schedule.next_after(moment)
            assert iso_time(moment, schedule.zone) == case[column], case


@pytest.mark.parametrize("case", CASES[:: len(CASES) // 8], ids=lambda case: case["schedule"])
def test_next_prints_the_tables_times(chain, case):
    shown = chain.run("next", case["schedule"], "--after", case["after"], "--timezone", case["zone"], "--count", 4)
    assert shown.split() == [case[f"next{number}"] for number in range(1, 5)]


def oracle(minutes, hours, follows_wall_clock, zone, first, last):
    def matches(wall):
        return wall.minute in minutes and wall.hour in hours

    latest = datetime.fromtimestamp(first - 60, zone).replace(tzinfo=None)
    for instant in range(first, last, 60):
        wall = datetime.fromtimestamp(instant, zone).replace(tzinfo=None)
        unseen = [latest + timedelta(minutes=ahead + 1) for ahead in range((wall - latest) // timedelta(minutes=1))]
        if matches(wall) if follows_wall_clock else any(map(matches, unseen)):
            yield instant
        latest = max(latest, wall)


@pytest.mark.parametrize("seed", range(40))
def test_random_schedules_agree_with_the_oracle_around_clock_changes(seed):
    rng = random.Random(seed)
    name = rng.choice(sorted(CHANGES))
    first = int(datetime.fromisoformat(rng.choice(CHANGES[name]) + "T00:00+00:00").timestamp()) - 2 * 86400

    def field(size, likely):
        if rng.random() < 0.25:
            step = rng.choice([1, 2, 5, 7])
            return f"*/{step}", range(0, size, step)
        values = rng.sample(likely, rng.randint(1, 3))
        return ",".join(map(str, values)), values

    (minute, minutes), (hour, hours) = field(60, [0, 1, 15, 29, 30, 45, 59]), field(24, [0, 1, 2, 3, 23])
    expected = list(oracle(minutes, hours, "*" in minute + hour, ZoneInfo(name), first, first + 4 * 86400))
    schedule = Schedule([f"{minute} {hour} * * *"], load_zone(name))
    assert len(expected) >= 3
    for earlier, later in zip(expected, expected[1:]):
        between = rng.randrange(earlier, later)
        assert (schedule.last_by(between), schedule.next_after(between)) == (earlier, later)


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("  Weekly  MON , Thu   6:00 ", "2030-01-03T06:00"),
        ("@Daily", "2030-01-02T00:00"),
        ("0  6 * JAN Fri", "2030-01-04T06:00"),
        ("0 0 L 2 *", "2030-02-28T00:00"),
        ("EVERY 15M", "2030-01-01T00:15"),
    ],
)
def test_letter_case_and_spaces_do_not_matter(chain, text, first):
    assert chain.run("next", text, "--after", "2030-01-01", "--count", 1) == f"{first}:00+00:00\n"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("0 0 30 2 *", "never fires"),
        ("0 0 0 * * *", "not six"),
        ("every 7m", "does not divide an hour"),
        ("daily 24:00", "not a time"),
        ("61 * * * *", "minute"),
        ("", "five cron fields"),
        ("0 22-6 * * *", "write 22-23,0-6"),
        ("0 22-6/2 * * *", "write 22,0,2,4,6"),
        ("0 6 * * sat-sun", "write sat,sun"),
        ("0 6 * * fri-mon", "write fri,sat,sun,mon"),
        ("0 6 1 nov-feb *", "write 11-12,1-2"),
        ("CRON_TZ=Europe/Berlin 0 6 * * *", "timezone ="),
        ("0 6 * * * /usr/bin/backup", "as a job's run"),
        ("@daily root backup --all", "as a job's run"),
        ("0 0 6 * * mon", "not six"),
    ],
)
def test_a_bad_schedule_is_refused_with_the_reason(chain, text, reason):
    assert reason in chain.run("next", text, code=2)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("0 9-9/2 * * *", ["01-01T09", "01-02T09"]),
        ("0 0 * * tue-2/3", ["01-08T00", "01-15T00"]),
        ("0 0 31 2,4 mon", ["02-04T00", "02-11T00"]),
        ("0 0 30 2 mon", ["02-04T00", "02-11T00"]),
    ],
)
def test_the_zipapp_and_the_installed_command_agree_where_their_libraries_differ(either, schedule, expected):
    shown = either.run("next", schedule, "--after", "2030-01-01T01:00", "--count", 2)
    assert [time[5:13] for time in shown.split()] == expected
