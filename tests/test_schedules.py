from itertools import count

import pytest

from tests.support import is_alive, kill, until

WINDOWS = (
    "[a] | run = 'echo $VSLS_DATE $VSLS_WINDOW_START $VSLS_WINDOW_END since=$VSLS_SINCE >>ledger; [ ! -e broken ]'"
)


def scheduled(chain, settings="", schedule="daily 06:00", jobs=WINDOWS):
    """Its schedule is first seen on 1 January 2030 at noon."""
    chain.define(f'[master] | schedule = "{schedule}" | {settings} | {jobs}')
    assert tick(chain, "01-01T12:00") == ""
    return chain


def at(time):
    return f"2030-{time}+00:00"


def tick(chain, time, code=0):
    return chain.run("tick", now=at(time), code=code)


def days(chain):
    return [line.split()[0][5:] for line in chain.lines()]


def results(chain):
    return [(entry["date"][5:], entry["result"]) for entry in chain.history()]


def test_a_new_schedule_waits_for_its_first_time_and_fires_it_once(chain):
    scheduled(chain)
    assert tick(chain, "01-02T05:59") == ""
    assert "2030-01-02T06:00" in chain.run("status", now=at("01-02T05:59"))
    tick(chain, "01-02T06:00")
    assert tick(chain, "01-02T06:01") == tick(chain, "01-03T05:59") == ""
    assert days(chain) == ["01-02"]


def test_a_changed_schedule_waits_unless_first_is_now(chain):
    scheduled(chain).define(f'[master] | schedule = "daily 13:00" | {WINDOWS}')
    assert tick(chain, "01-01T14:00") == ""
    chain.define(f'[master] | schedule = "daily 13:30" | first = "now" | {WINDOWS}')
    tick(chain, "01-01T14:00")
    assert days(chain) == ["01-01"]


def test_a_monthly_run_on_5_february_is_told_january(chain):
    tick(scheduled(chain, 'timezone = "Europe/Berlin"', "@monthly"), "02-05T09:00")
    assert chain.lines() == ["2030-02-01 2030-01-01T00:00:00+01:00 2030-02-01T00:00:00+01:00 since="]


def test_day_31_fires_on_28_february_once(chain):
    scheduled(chain, schedule="monthly 30,31 06:00")
    for time in ("02-27T07:00", "02-28T07:00", "03-01T07:00", "03-03T07:00"):
        tick(chain, time)
    assert days(chain) == ["01-31", "02-28"]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("", ["missed", "missed", "ok"]),
        ('catchup = "all"', ["ok", "ok", "ok"]),
        ('skip_after = "2h"', ["missed", "missed", "skipped"]),
        ('skip_after = "50%" | catchup = "all"', ["skipped", "skipped", "ok"]),
    ],
)
def test_after_downtimehistory_shows_what_became_of_each_time(chain, settings, expected):
    tick(scheduled(chain, settings), "01-04T09:00")
    tick(chain, "01-04T09:01")
    assert results(chain) == list(zip(["01-02", "01-03", "01-04"], expected))
    assert expected[0] in chain.run("history")


def test_a_years_downtimeof_an_every_minute_schedule_is_a_few_entries(chain):
    tick(scheduled(chain, schedule="* * * * *"), "12-31T12:00")
    assert len(chain.lines()) == 1
    assert len(chain.history()) < 200


def test_excepted_dates_are_left_out(chain):
    scheduled(chain, "except = [2030-01-02]")
    tick(chain, "01-02T07:00"), tick(chain, "01-03T07:00")
    assert results(chain) == [("01-03", "ok")]


def test_since_reaches_back_over_failed_missed_and_partial_nights(chain):
    tick(scheduled(chain, jobs=WINDOWS + " | [b]"), "01-02T06:00")
    chain.write("broken")
    tick(chain, "01-03T06:00", code=1)
    (chain / "broken").unlink()
    chain.run("start", "--skip", "b", now=at("01-04T07:00"))
    tick(chain, "01-06T06:00"), tick(chain, "01-07T06:00")
    assert [line.partition("since=")[2][5:10] for line in chain.lines()] == ["", "01-02", "01-02", "01-02", "01-06"]


def test_without_a_schedule_the_window_runs_from_the_last_good_run(chain):
    chain.define(WINDOWS).run("start", now=at("01-01T06:00"))
    chain.run("start", now=at("01-05T06:00"))
    _, start, end, since = chain.lines()[1].split()
    assert (start[:16], end[:16], since) == ("2030-01-01T06:00", "2030-01-05T06:00", f"since={start}")


def test_a_whole_run_by_hand_counts_for_the_timethat_is_due(chain):
    scheduled(chain).run("start", now=at("01-02T06:10"))
    assert tick(chain, "01-02T06:11") == ""
    chain.run("start", "--date", "2030-01-03", now=at("01-02T07:00"))  # ahead of its time, so it doesn't count
    tick(chain, "01-03T06:00")
    assert days(chain) == ["01-02", "01-03", "01-03"]


def test_a_time_that_cannot_start_shows_in_status_and_stays_due(chain):
    tick(scheduled(chain, jobs='[a] | NOTE | env_file = "in/late"'), "01-02T06:00", code=2)
    assert "could start no run" in chain.run("status")
    chain.write("in/late")
    tick(chain, "01-02T06:01")
    assert chain.begun() == ["a"]
    assert "could start no run" not in chain.run("status")


def test_racing_ticks_fire_once(chain):
    scheduled(chain)
    for day in ("01-02", "01-03"):
        for rival in [chain.spawn("tick", now=at(f"{day}T06:00")) for _ in range(6)]:
            rival.ends()
    assert results(chain) == [("01-02", "ok"), ("01-03", "ok")]


@pytest.mark.long
@pytest.mark.parametrize("first", [1, 2, 3, 4])
def test_a_kill_at_every_step_of_firing_leaves_one_run_for_the_time(make_chain, first):
    for step in count(first, 4):
        chain = scheduled(make_chain(f"step{step}"))
        tick(chain, "01-02T06:00")
        chain.run("tick", now=at("01-04T06:00"), crash=[step, "all"], code=None)
        tick(chain, "01-04T06:01", code=None), tick(chain, "01-04T06:02")
        assert [day for day, _ in results(chain)] == ["01-02", "01-03", "01-04"], step
        assert days(chain) == ["01-02", "01-04"] or chain.states() == {"a": "lost"}, step
        if not (chain.scratch / "crashed").exists():
            break
    assert step > 30


def test_a_clock_set_back_or_pruned_history_never_makes_a_timedue_again(chain):
    scheduled(chain, "keep = 1")
    for time in ("01-02T06:00", "01-03T06:00", "01-02T05:00", "01-02T06:30", "01-03T06:30", "01-04T06:00"):
        tick(chain, time)
    assert days(chain) == ["01-02", "01-03", "01-04"]


@pytest.mark.parametrize("ahead", ["2031-01-03T12:00", "2030-01-06T12:00"])
@pytest.mark.parametrize("is_first_tick", [False, True])
def test_after_one_tick_with_the_clock_ahead_times_fire_as_they_fall_due_and_none_twice(chain, ahead, is_first_tick):
    if is_first_tick:
        chain.define(f'[master] | schedule = "daily 06:00" | first = "now" | {WINDOWS}')
    else:
        tick(scheduled(chain), "01-02T06:00")
    chain.run("tick", now=f"{ahead}+00:00")
    for time in ("01-02T13:00", *(f"01-0{day}T06:0{minute}" for day in range(3, 9) for minute in (0, 1))):
        tick(chain, time)
    nights = [line.split() for line in chain.lines()[2 - is_first_tick :]]
    expected = [f"2030-01-0{day}" for day in range(3, 9) if ahead[:10] != f"2030-01-0{day}"]
    assert [date for date, *_ in nights] == expected
    # The early run can't have seen its window's data, so the next one reaches back over it.
    assert [since[6:16] for *_, since in nights] == ["" if is_first_tick else "2030-01-02", *expected[:-1]]
    assert "missed" not in chain.run("history")


def test_a_clock_that_was_ahead_silences_neither_throttled_alerts_nor_digests(chain):
    notifiers = (
        '[notify.x] | on = "fail" | throttle = "@hourly" | run = "echo >>alerts" | '
        '[notify.y] | schedule = "daily 05:00" | run = "echo $VSLS_WINDOW_END >>digests" | [a] | run = "false"'
    )
    scheduled(chain, jobs=notifiers).run("tick", now="2031-01-03T12:00+00:00", code=1)
    chain.is_quiet()
    for time in ("01-02T06:00", "01-03T06:00"):
        tick(chain, time, code=1), chain.is_quiet()
    assert len(chain.lines("alerts")) == 3
    assert [line[:10] for line in chain.lines("digests")] == ["2031-01-03", "2030-01-02", "2030-01-03"]


def test_a_clock_that_was_behind_for_one_tick_makes_nothing_due(chain):
    tick(scheduled(chain, 'catchup = "all"'), "01-02T06:00")
    chain.run("tick", now="2020-01-01T12:00+00:00")
    tick(chain, "01-03T06:00")
    assert days(chain) == ["01-02", "01-03"]


@pytest.mark.parametrize("words", [["--only", "check"], ["--date", "2030-01-01"]])
def test_a_partial_run_or_one_for_an_earlier_date_does_not_hide_a_failed_night(chain, words):
    notifier = '[notify.x] | on = ["ok", "recover", "fail"] | run = "echo $VSLS_EVENT >>events"'
    scheduled(chain, jobs=f"{WINDOWS} | [check] | {notifier}").write("broken")
    tick(chain, "01-02T06:00", code=1)
    (chain / "broken").unlink()
    is_partial = "--only" in words
    assert (": partial" in chain.run("start", *words, now=at("01-02T09:00"))) == is_partial
    chain.is_quiet()
    shown, status = chain.run("status"), chain.status()
    assert (": partial" in shown, status["whole"]) == (is_partial, not is_partial)
    assert "for 2030-01-02: failed (a)" in shown
    assert status["last_whole"]["result"] == "failed"
    chain.run("start", now=at("01-02T10:00"))
    chain.is_quiet()
    assert chain.lines("events") == ["fail", *["ok"] * (not is_partial), "recover"]
    assert "last whole run" not in chain.run("status")


def test_wait_for_a_date_does_not_take_a_run_that_was_made_ahead_of_it(chain):
    scheduled(chain).run("start", "--date", "2030-01-02", now=at("01-01T13:00"))
    chain.run("wait", "--date", "2030-01-02", now=at("01-01T13:01"))
    chain.run("wait", "--date", "2030-01-02", "--timeout", 0, now=at("01-02T06:00"), code=4)


def test_a_run_that_outlasts_the_next_timedelays_it(chain):
    first = scheduled(chain, jobs="[a] | GATE").spawn("tick", now=at("01-02T06:00"))
    chain.began("a")
    assert tick(chain, "01-03T06:00") == ""
    chain.open()
    first.ends()
    tick(chain, "01-03T06:05")
    assert results(chain) == [("01-02", "ok"), ("01-03", "ok")]


def test_wait_for_a_date_waits_for_a_run_that_has_not_begun(chain):
    tick(scheduled(chain, jobs=WINDOWS + " | [b]"), "01-02T06:00")
    waiter = chain.spawn("wait", "--date", "2030-01-04", now=at("01-02T07:00"))
    chain.run("start", "--date", "2030-01-04", "--only", "b", now=at("01-04T06:00"))
    chain.run("wait", "--date", "2030-01-04", "--timeout", 0, now=at("01-04T06:00"), code=4)
    chain.write("broken")
    tick(chain, "01-04T06:01", code=1)
    waiter.ends(1)
    chain.run("wait", "a", "--date", "2030-01-02", now=at("01-04T07:00"))
    assert "missed" in chain.run("wait", "--date", "2030-01-03", now=at("01-04T07:00"), code=1)


def test_backfill_runs_the_windows_without_a_good_run_oldest_first(chain):
    tick(scheduled(chain), "01-03T06:00")
    chain.rig["now"] = at("01-05T07:00")
    planned = chain.run("backfill", "2030-01-02", "2030-01-09", "-n").split()
    chain.run("backfill", "2030-01-02", "2030-01-09")
    assert days(chain)[1:] == [time[5:10] for time in planned] == ["01-02", "01-04", "01-05"]
    assert "nothing to do" in chain.run("backfill", "2030-01-02", "2030-01-09")
    assert chain.run("tick") == ""


def serving(chain):
    return int(chain.lines(".vsls/serve.log")[0].rpartition("pid ")[2])


def test_serve_fires_on_time_and_a_restart_does_not_fire_again(chain):
    scheduled(chain).run("serve", "-d", now=at("01-02T05:59:58"))
    assert "already runs" in chain.run("serve", "-d", code=4)
    chain.shows("master_end")
    chain.run("serve", "--stop")
    assert not is_alive(serving(chain))
    (chain / ".vsls/idle").unlink(missing_ok=True)
    chain.run("serve", "-d", now=at("01-02T06:00:30"))
    until(lambda: (chain / ".vsls/idle").exists())
    assert days(chain) == ["01-02"]


def test_serve_outlives_its_shell_keeps_going_on_broken_definitions_and_picks_up_edits(chain):
    chain.define("[a] | NOTE")
    chain.prefix = ["sh", "-c", '"$@"; kill -HUP 0', "-"]
    chain.run("serve", "-d", code=None)
    chain.define("[a")
    until(lambda: any("not valid TOML" in line for line in chain.lines(".vsls/serve.log")))
    chain.define('[master] | schedule = "@yearly" | first = "now" | [b] | NOTE')
    chain.began("b")
    assert is_alive(serving(chain))


def test_of_racing_serves_one_stays_and_a_killed_one_is_no_obstacle(chain):
    rivals = [chain.define("[a]").spawn("serve", "-d") for _ in range(4)]
    assert sorted(rival.wait() for rival in rivals) == [0, 4, 4, 4]
    kill(serving(chain))
    assert "no vsls serve" in chain.run("serve", "--stop")
    chain.run("serve", "-d")


def test_serve_follows_a_link_there_and_back_and_leaves_each_place_free(chain, make_chain):
    other = make_chain("other").define("[a]")
    link = chain.define("[a]").scratch / "current"
    link.symlink_to(chain.root)
    server = chain.spawn("-C", link, "serve")
    for times, (here, there) in enumerate([(chain, other), (other, chain), (chain, other)], 1):
        until(lambda times=times: server.text.count("serving on") == times or server.poll())
        assert "no vsls serve" in there.run("serve", "--stop")
        assert "already runs" in here.run("serve", code=4)
        link.with_name("next").symlink_to(there.root)
        link.with_name("next").replace(link)
    assert server.poll() is None
