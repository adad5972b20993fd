"""Random chains with every kind of job, and a user who does random things to them. See tests/episodes/."""

import pytest

from tests.episodes.operator import Operator


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(4, 20))])
def test_a_random_operator_breaks_no_promise(chain, tmp_path, seed):
    Operator(seed, [chain], tmp_path).play()
