import pytest

pytest.register_assert_rewrite("tests.support", "tests.rules", "tests.crashes")


@pytest.fixture
def make_chain(tmp_path):
    from tests.support import Chain

    chains = []

    def make(name="chain"):
        chains.append(Chain(tmp_path / name, tmp_path / f"scratch-{len(chains)}"))
        return chains[-1]

    yield make
    for chain in chains:
        chain.kill_everything()


@pytest.fixture
def chain(make_chain):
    return make_chain()
