"""`weight`, `capacity` and VSLS_PLACE."""

import pytest

from tests.places import USES_PLACE, places_in, with_places
from tests.support import kill, most_at_once, until


def test_a_heavy_job_takes_several_slots_and_one_beyond_the_host_runs_alone(chain):
    chain.define("""[master] | slots = 4 | [three] | GATE | weight = 3 | [one] | GATE | [huge] | GATE | weight = 100
        [light] | GATE | each = "1..4" """)
    master = chain.spawn("start")
    chain.began("three", "one")
    assert (chain.reason("huge"), chain.reason("light.1")) == ("waiting for slots (weight = 100)", "waiting for a slot")
    chain.open("three")
    chain.shows("three_end")
    chain.open("one")
    chain.began("huge")
    chain.open()
    master.ends()
    assert chain.lines()[2:6] == ["end three", "end one", "begin huge", "end huge"]


def test_light_jobs_with_longer_paths_do_not_starve_a_heavy_one_and_only_a_clean_up_passes_it(chain):
    line = " | ".join(f'[l{at}] | NOTE | after = "l{at - 1}"' for at in range(1, 6))
    chain.define(f"""[master] | slots = 2 | [l0] | GATE | {line} | [slow] | GATE | [heavy] | NOTE | weight = 2
        [tidy] | NOTE | after = "l0" | when = "always" """)
    master = chain.spawn("start")
    chain.began("l0", "slow")
    chain.open("l0")
    chain.shows("tidy_end")
    chain.open()
    master.ends()
    assert chain.begun()[2:5] == ["tidy", "heavy", "l1"]


def test_no_slots_are_saved_for_a_heavy_job_that_is_held_or_waits_for_a_lock(chain):
    chain.define("""[master] | slots = 3 | [holder] | GATE | lock = "db" | [locked] | NOTE | weight = 3 | lock = "db"
        [heavy] | NOTE | weight = 3 | [light] | NOTE""")
    master = chain.spawn("start")
    chain.began("holder")
    chain.run("hold", "heavy")
    chain.shows("light_end")
    chain.run("release", "heavy")
    chain.open()
    master.ends()
    assert chain.begun()[:2] == ["holder", "light"]


def test_a_new_master_counts_the_weight_of_the_jobs_that_it_adopts(chain):
    chain.define('[master] | slots = 3 | [heavy] | GATE | weight = 2 | [light] | GATE | each = "1..3"')
    master = chain.spawn("start")
    chain.began("heavy", "light.1")
    kill(master.pid)
    resumed = chain.spawn("resume")
    chain.open("light.1")
    chain.began("light.2")
    chain.open("light.2")
    chain.began("light.3")
    assert most_at_once(chain.lines()) == 2
    chain.open()
    resumed.ends()


@pytest.mark.parametrize(
    "keys",
    [
        'each = "1..9" | parallel = 3',
        'each_line = "list" | lock = ["own-$VSLS_ITEM", "gpu"] | parallel = 5 | [master] | capacity = { gpu = 3 }',
        'each = "1..9" | lock = "gpu-$KIND" | [master] | capacity = { gpu-large = 3 }',
    ],
)
def test_each_holder_has_a_place_of_its_own_on_whichever_host(chain, keys):
    chain.environment["KIND"] = "large"
    with_places(chain, chain.root).write("list", "\n".join("abcdefghi")).define(f"[a] | {USES_PLACE} | {keys}")
    master = chain.spawn("start", "--slots", 2)
    until(lambda: len(chain.begun()) == 2)
    joined = chain.spawn("join")
    until(lambda: len(chain.begun()) == 3)
    assert any(
        "waiting for " in job["reason"] and "slot" not in job["reason"] for job in chain.status()["jobs"].values()
    )
    chain.open()
    master.ends(), joined.ends()
    assert most_at_once(chain.lines()) == 3 and places_in(chain.lines()) == ["0", "1", "2"]


def test_chains_share_the_places_of_a_lock_that_is_a_path(make_chain, tmp_path):
    chains = [with_places(make_chain(name), tmp_path) for name in "ab"]
    text = (
        f'[master] | capacity = {{ "../gpu" = 3 }} | slots = 2 | [a] | {USES_PLACE} | each = "1..6" | lock = "../gpu"'
    )
    masters = [chain.define(text).spawn("start") for chain in chains]
    until(lambda: len(chains[0].lines("../ledger")) == 3)
    chains[0].write("../go/all")
    assert [master.ends() for master in masters]
    assert most_at_once(ledger := chains[0].lines("../ledger")) == 3 and places_in(ledger) == ["0", "1", "2"]


def test_a_place_is_only_for_holders_and_lasts_through_retries(chain):
    chain.environment["VSLS_PLACE"] = "7"
    say = 'echo "$VSLS_JOB ${VSLS_PLACE-none}" >>ledger'
    chain.define(f"""[master] | capacity = {{ gpu = 2 }} | [first] | GATE | lock = "gpu" | [free] | run = '{say}'
        [second] | run = '{say}; [ $VSLS_ATTEMPT = 2 ]' | lock = "gpu" | retries = 1 | wait_for = "now" """)
    master = chain.spawn("start")
    chain.began("first")
    chain.write("now").shows("second_end")
    chain.open()
    master.ends()
    assert chain.lines().count("second 1") == 2 and "free none" in chain.lines()


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("weight = 0", "weight: expected a whole number from 1 to 4,096, not 0"),
        ("weight = 1.5", "weight: expected a whole number"),
        ("[master] | capacity = 4", "capacity: expected a table of locks such as { gpu = 4 }, not 4"),
        ('lock = "gpu" | [master] | capacity = { gpu = 0 }', 'capacity: "gpu": expected a whole number'),
        ('lock = "gpu" | [master.capacity] | GPU = 2', 'capacity: no job has lock = "GPU", did you mean "gpu"?'),
        ('args = "$VSLS_PLACE"', "$VSLS_PLACE is not set; only a job with lock or parallel has a place"),
        ('lock = ["gpu", "GPU"] | [master.capacity] | gpu = 2', 'capacity: "gpu" is also written "GPU"'),
        ('lock = ["gpu", "x$VSLS_PLACE"]', "lock: $VSLS_PLACE is known only once the job has its locks"),
    ],
)
def test_slips_are_refused_with_file_and_cause(chain, text, fault):
    output = chain.define(f"[a] | NOTE | {text}").run("start", code=2)
    assert "jobs/chain.toml" in output and fault in output and not chain.begun()
