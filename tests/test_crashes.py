import pytest

from tests import crashes


@pytest.mark.parametrize(("whom", "first"), [pytest.param("one", 4, marks=pytest.mark.long), ("all", 9)])
@pytest.mark.parametrize("scenario", crashes.SCENARIOS)
def test_a_kill_at_a_filesystem_step_breaks_no_promise(scenario, whom, first):
    assert crashes.sweep(scenario, whom, first, stride=31 if scenario != "cancel" else 7) > 0


@pytest.mark.parametrize("seed", range(10))
def test_a_kill_at_a_random_instant_breaks_no_promise(seed):
    assert any(crashes.trial_at_random(seed + 100 * attempt) for attempt in range(5))


@pytest.mark.long
def test_the_harness_catches_a_claim_that_is_not_kept():
    with pytest.raises(AssertionError, match="ran 2 times"):
        for step in range(50, 150):
            crashes.trial_at_step("first start", step, "one", "tick", without=["lasting claims"])
