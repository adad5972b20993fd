"""Random chains with every kind of job, and a user who does random things to them."""

import random
import shutil

import pytest


def random_chain(rng):
    parents, tables = {"stop": []}, ["[master] | slots = 3 | [stop] | NOTE"]
    for number in range(12):
        name = f"j{number}"
        parents[name] = rng.sample(sorted(parents), min(len(parents), rng.randint(0, 2)))
        extras = [
            "",
            "",
            "",
            'lock = "x"',
            'when = "always"',
            'only_if = "false"',
            *['when = "failure"'] * bool(parents[name]),
        ]
        tables.append(f"[{name}] | NOTE | after = {parents[name]} | {rng.choice(extras)}")
    work = rng.sample(sorted(parents), 2)
    tables.append(f'[work] | NOTE | after = {["stop", *work]} | [restart] | NOTE | after = "work" | undoes = "stop"')
    return " | ".join(tables), [*parents, "work"]


@pytest.mark.parametrize("seed", range(12))
def test_whatever_happens_the_service_is_down_during_the_work_and_up_in_the_end(chain, seed):
    rng = random.Random(seed)
    text, jobs = random_chain(rng)
    for job in rng.sample(jobs, 3):
        chain.write(f"fail/{job}")
    master = chain.define(text).spawn("start")
    if rng.random() < 0.4:
        chain.shows("master_start")
        chain.run("cancel")
    master.ends(None)
    for _ in range(4):
        job = rng.choice(jobs)
        (chain / f"fail/{job}").unlink(missing_ok=True)
        chain.run(*rng.choice([["resume"], ["rerun", job], ["rerun", job, "--alone"]]), code=None)
    shutil.rmtree(chain / "fail")
    chain.run("resume")
    assert set(chain.states().values()) <= {"done", "skipped"}
    is_down = False
    for job in chain.begun():
        assert is_down or job != "work"
        is_down = {"stop": True, "restart": False}.get(job, is_down)
    assert not is_down
