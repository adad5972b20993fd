"""Which job goes first, and what `start -n` expects."""

import random
import re

import pytest

from tests.support import until
from vsls.plan.expected import learned

# It keeps one of two slots, so that the other shows the order.
BUSY = '[busy] | run = "until [ -e go/all ]; do sleep 0.02; done" | when = "always"'


def took(chain, **seconds):
    """Make the last run's jobs have taken this long."""
    for job, value in seconds.items():
        marker = chain / f"status/{job.replace('__', '.')}_end"
        marker.write_text(re.sub("duration: .*", f"duration: {value}s", marker.read_text()))


def order_of(chain, count, *words):
    (chain / "ledger").unlink(missing_ok=True)
    (chain / "go/all").unlink(missing_ok=True)
    master = chain.spawn("start", *words)
    until(lambda: len(chain.begun()) >= count)
    chain.open()
    master.ends()
    took(chain, busy=100_000)
    return " ".join(chain.begun())


def planned(chain, *words):
    return " ".join(
        job for job in re.findall(r"(?m)^\d+ +run +(\S+)", chain.run("start", "-n", *words)) if job != "busy"
    )


def test_the_longest_path_goes_first_by_shape_and_then_by_what_earlier_runs_took(either):
    chain = either.define(f"""[master] | slots = 2 | {BUSY} | [a] | NOTE | [b] | NOTE | [c] | NOTE
        [c2] | NOTE | after = "c" | [c3] | NOTE | after = "c2" """)
    assert "expected" not in chain.run("start", "-n")
    assert order_of(chain, 5) == "c c2 a b c3"
    took(chain, a=60, b=3600, c=100, c2=100, c3=30)
    assert planned(chain) == "b c c2 a c3"
    assert re.search(r"run +c +at 1h, for 1m40s", chain.run("start", "-n"))
    assert order_of(chain, 5) == "b c c2 a c3"
    took(chain, a=9000, b=3600, c=100, c2=100, c3=30)
    assert planned(chain) == order_of(chain, 5) == "a b c c2 c3"


def test_a_dry_run_says_how_long_the_run_should_take_and_stores_nothing(chain):
    chain.define('[master] | slots = 2 | [a] | NOTE | each = [1, 2, 3] | [z] | NOTE | after = "a"').run("start")
    took(chain, a__1=600, a__2=600, a__3=1200, z=60)
    assert "expected to take 21m with 2 slots\n" in chain.run("start", "-n")
    assert "expected to take 41m with 1 slot\n" in chain.run("start", "-n", "--slots", 1)
    assert "expected to take 1m with" in chain.run("start", "-n", "--only", "z")
    chain.write("jobs/more.toml", '[new]\nrun = "true"\nwait_for = "x"\n')
    assert "plus any wait for files; a guess for new" in chain.run("start", "-n")
    assert not (chain / ".vsls/durations").exists()


def test_items_that_are_found_during_the_run_go_longest_first_and_new_ones_count_as_usual(chain):
    chain.write("list", "x\ny\nz\n")
    chain.define(f'[master] | slots = 2 | {BUSY} | [solo] | NOTE | [a] | NOTE | each_line = "list"')
    assert order_of(chain, 4) == "solo a.x a.y a.z"
    took(chain, solo=15, a__x=10, a__y=20, a__z=60)
    chain.write("list", "x\ny\nnew\nz\n")
    assert order_of(chain, 5) == "a.z a.new a.y solo a.x"


def test_a_list_that_is_not_yet_made_is_expected_to_go_as_its_last_items_would(chain):
    chain.write("list", "x\ny\nz\n").define("""[master] | slots = 2 | [dump] | NOTE
        [a] | NOTE | each_line = "list" | parallel = 1 | [b] | NOTE | each_of = "a" | [end] | NOTE | after = "b.z" """)
    chain.run("start")
    took(chain, dump=3000, a__x=60, a__y=60, a__z=60, b__x=600, b__y=600, b__z=600, end=60)
    plan = chain.run("start", "-n")
    assert "take 50m with 2" in plan and "items not yet known; 3 last time" in plan and "a.x" not in plan
    assert re.search(r"run +b +at 1m, for 12m ", chain.run("start", "-n", "--slots", 8))
    chain.define('[a] | NOTE | each_line = "list" | [end] | NOTE | after = "a.new"')
    assert planned(chain) == "a end" and planned(chain, "--only", "a.y") == "a"


@pytest.mark.parametrize(
    ("limit", "items"),
    [
        *((key, items) for key in ("parallel = 1", 'lock = "db"') for items in ('each = "1..4"', 'each_line = "list"')),
        ('flock = "db"', 'each = "1..4"'),
        ('lock = "$DB"', 'each_line = "list"'),
        ("[master] | slots = 1", 'each_line = "list"'),
    ],
)
def test_jobs_that_go_one_at_a_time_keep_their_written_order(chain, limit, items):
    chain.environment["DB"] = "db"
    chain.write("list", "1\n2\n3\n4\n").define(f"[a] | NOTE | {items} | {limit}").run("start")
    took(chain, a__1=1, a__2=500, a__3=20, a__4=9000)
    chain.run("start")
    assert chain.begun() == ["a.1", "a.2", "a.3", "a.4"] * 2


def test_one_lock_keeps_the_written_order_across_tables_whatever_follows_them(chain):
    chain.environment["DB"] = "db"
    chain.write("list", "1\n2\n3\n").define("""[a] | NOTE | lock = "db" | [b] | NOTE | lock = "$DB" | each_line = "list"
        [c] | NOTE | lock = ["other", "db"] | [d] | NOTE | after = "c" | [e] | NOTE | after = "d" """)
    chain.run("start")
    assert chain.begun() == ["a", "b.1", "b.2", "b.3", "c", "d", "e"]


def test_jobs_for_a_failure_keep_their_written_order_under_parallel_too(chain):
    chain.define('[a] | run = "false" | [b] | NOTE | after = "a" | when = "failure" | each = "1..3" | parallel = 1')
    chain.run("start", code=1)
    took(chain, b__1=1, b__2=20, b__3=300)
    chain.run("start", code=1)
    assert chain.begun() == ["b.1", "b.2", "b.3"] * 2


def test_one_slot_keeps_the_written_order_exactly_although_quick_jobs_go_in_batches(chain):
    rng, names = random.Random(1), [f"j{number}" for number in range(150)]
    tables = [
        f"[{name}] | NOTE | after = {rng.sample(names[:at], rng.randint(0, min(at, 1)))}"
        for at, name in enumerate(names)
    ]
    chain.define(" | ".join(tables)).run("start", "--slots", 1)
    assert chain.begun() == names == planned(chain, "--slots", 1).split()


@pytest.mark.parametrize("slots", [1, 2])
def test_jobs_that_clean_up_go_before_all_others(chain, slots):
    chain.write("fail/work").define(f"""[master] | slots = {slots} | {BUSY * (slots - 1)}
        [stop] | NOTE | [work] | GATE | after = "stop" | [many] | NOTE | each = "1..30" | wait_for = "go/many"
        [last] | NOTE | after = "many" | [up] | NOTE | after = "work" | undoes = "stop"
        [tell] | NOTE | after = "work" | when = "failure" | [tidy] | NOTE | after = "work" | when = "always" """)
    master = chain.spawn("start")
    chain.began("work")
    chain.open("many")
    until(lambda: chain.reason("many.30") == "waiting for a slot")
    chain.open("work")
    chain.began("last")
    chain.open()
    master.ends(1)
    assert chain.begun()[:5] == ["stop", "work", "up", "tell", "tidy"]


def test_durations_outlast_pruned_partial_and_failed_runs_and_damage_costs_no_run(chain):
    chain.define("[master] | keep = 1 | [a] | NOTE | [b] | NOTE").run("start")
    took(chain, a=60, b=3600)
    chain.run("start", "--only", "a")
    chain.write("fail/b").run("start", code=1)
    assert re.search(r"run +b +at 0s, for 1h ", chain.run("start", "-n"))
    chain.write(".vsls/durations", "{").write("status/a_end", b"duration: \xff9e99s\n")
    assert "expected" not in chain.run("start", "-n")
    (chain / "fail/b").unlink()
    chain.run("start")


def test_what_is_remembered_does_not_grow_with_items_that_differ_each_night():
    known = {"later": 5.0}
    for night in range(50):
        items = {f"load.{night}-{number}": 1.0 for number in range(10)}
        known = learned(known, items, items, is_complete=False)
    assert known == {"later": 5.0, **items}
    assert learned(known, {"load.49-0": 3.0}, {"load.49-0"}, is_complete=False) == {**known, "load.49-0": 2.0}
    assert learned(known, {}, {"load"}, is_complete=True) == items
