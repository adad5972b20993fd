"""Properties of the order, on random jobs with made-up time."""

import random
from collections import Counter

import pytest

from vsls.config.needs import Need
from vsls.model import Definitions, Job, Spec
from vsls.plan.expected import Expected
from vsls.plan.forecast import Forecast
from vsls.plan.order import Ranking
from vsls.plan.plan import Plan
from vsls.plan.queue import Queue


def test_random_nights_end_close_to_the_bound():
    rng, ratios = random.Random(7), []
    for _ in range(60):
        parents = [rng.sample(range(at), min(at, rng.randint(0, 2))) for at in range(40)]
        seconds = [rng.lognormvariate(4, 1) for _ in parents]
        ends = []
        for above, own in zip(parents, seconds):
            ends.append(own + max((ends[at] for at in above), default=0))
        jobs = [Job(f"j{at}", f"j{at}", Spec(run="true"), above) for at, above in enumerate(parents)]
        expected = Expected({job.name: own for job, own in zip(jobs, seconds)})
        ratios.append(Forecast(Definitions(jobs), expected, lambda _: (), 4).length / max(*ends, sum(seconds) / 4))
    assert min(ratios) > 0.999 and sum(ratios) / len(ratios) < 1.03


@pytest.mark.parametrize("seed", range(40))
def test_with_any_weights_and_locks_each_job_gets_its_turn_and_no_limit_is_passed(seed):
    rng, asked = random.Random(seed), []
    slots, locks = rng.randint(1, 6), {name: Need(name, rng.choice([1, 1, 2, 3]), "") for name in "xyz"}
    specs = [
        Spec(run="true", weight=rng.choice([1, 1, 1, 2, 7]), lock=rng.sample("xyz", rng.randint(0, 2)))
        for _ in range(200)
    ]
    jobs = [Job(f"j{at}", f"j{at}", spec, rng.sample(range(at), at > 150)) for at, spec in enumerate(specs)]

    def needs_of(job):
        asked.append(job)
        return [locks[name] for name in sorted(job.spec.lock)]

    expected = Expected({job.name: rng.randint(1, 9) for job in jobs})
    turns = Forecast(Definitions(jobs), expected, needs_of, slots).turns
    assert sorted(turn.job.name for turn in turns) == sorted(job.name for job in jobs)
    assert len(asked) < 8 * len(jobs), "no job is taken up again at each release"
    for turn in turns:
        running = [other.job.spec for other in turns if other.start <= turn.start < other.start + other.seconds]
        assert sum(min(spec.weight, slots) for spec in running) <= slots
        assert all(sum(name in spec.lock for spec in running) <= lock.places for name, lock in locks.items())


def test_no_job_is_forgotten_while_holds_other_hosts_and_outside_holders_come_and_go():
    locks = [Need("x", 1, ""), Need("y", 1, ""), Need("z", 2, "")]

    def needs_of(job):
        return [lock for lock in locks if lock.folder in job.spec.lock]

    for seed in range(200):
        rng = random.Random(seed)
        specs = [
            Spec(run="true", weight=rng.choice([1, 1, 3]), lock=rng.sample("xyz", rng.randint(0, 2))) for _ in range(12)
        ]
        plan = Plan(Definitions([Job(f"j{at}", f"j{at}", spec, ()) for at, spec in enumerate(specs)]), ())
        ranking = Ranking(plan, Expected({job.name: rng.random() for job in plan.jobs}), needs_of)
        queue = Queue(ranking, lambda job, plan=plan: plan.state_of(job.name) == "ready", needs_of, False)
        places, here = queue.places, {}
        while plan.unsettled:
            for at in plan.take_changes():
                if plan.states[at] == "ready":
                    queue.add(plan.jobs[at])
            while admitted := queue.next(3 - sum(job.spec.weight for job in here.values()), 3):
                here[admitted[0].name] = admitted[0]
                plan.update([f"{admitted[0].name}_start"])
            plan.take_changes()
            held = Counter(need for job in plan.running.values() for need in needs_of(job))
            assert all(count <= need.places for need, count in held.items()), seed
            full = {need for need, count in held.items() if count == need.places}.union(places.contended.values())
            can_go = [job for job in plan.jobs if plan.state_of(job.name) == "ready" and full.isdisjoint(needs_of(job))]
            assert here or not can_go, seed
            job, event = rng.choice(plan.jobs), rng.random()
            if event < 0.3:
                plan.update(*([], [f"{job.name}_hold"])[:: rng.choice([1, 1, -1])])
            elif event < 0.4 and job in can_go:  # another host takes it
                places.reserve(job.name, needs_of(job))
                plan.update([f"{job.name}_start"])
            elif event < 0.55 and job.spec.lock and here.pop(job.name, None):  # its wrapper finds a lock taken
                places.contended[needs_of(job)[0].folder] = needs_of(job)[0]
                places.release(job.name)
                plan.update([], [f"{job.name}_start"])
            elif event < 0.65:
                places.freed.update(places.contended)
                places.contended.clear()
            elif job.name in plan.running:
                here.pop(job.name, None)
                places.release(job.name)
                plan.update([f"{job.name}_end"])
