"""Properties of the pure decisions, on random graphs and markers."""

import random

import pytest

from vsls.errors import Busy
from vsls.model import Definitions, Job, Spec
from vsls.plan import again
from vsls.plan.marks import KINDS, marker_name
from vsls.plan.plan import Plan
from vsls.plan.request import Request
from vsls.plan.rule import State


def random_definitions(rng, ends=True):
    jobs = []
    for at in range(rng.randint(2, 12)):
        parents = rng.sample(range(at), min(at, rng.randint(0, 3)))
        kind = rng.choice(["success"] * 4 + ["always"] + ["failure", "undoes", "undoes", "bundle"] * bool(parents))
        if kind == "bundle":
            jobs.append(Job(f"b{at}", "", Spec(), parents))
        else:
            spec = Spec(when="always" if kind == "undoes" else kind)
            jobs.append(Job(f"j{at}", f"j{at}", spec, parents, undoes=parents[0] if kind == "undoes" else None))
    return Definitions(jobs, end_after=rng.sample(range(len(jobs)), rng.choice([0, 0, 1, 2]) * ends))


def ancestors(jobs):
    """Of each job, itself included."""
    above = []
    for at, job in enumerate(jobs):
        above.append({at}.union(*(above[parent] for parent in job.parents)))
    return above


def names_in(definitions):
    return [job.name for job in definitions.jobs if job.table]


@pytest.mark.parametrize("seed", range(4))
def test_an_updated_plan_equals_a_fresh_one(seed):
    rng = random.Random(seed)
    for _ in range(300):
        definitions = random_definitions(rng)
        names = names_in(definitions)
        some = {key: rng.sample(names, rng.randint(0, 1)) for key in ("left_out", "asked_again", "owed")}
        definitions = definitions._replace(**some, only_asked=rng.random() < 0.1)
        possible = [f"{name}_{kind}" for name in names for kind in (*KINDS, "start", "end", "end")]
        possible += ["master_cancel", "master_hold"]
        markers, requested, plan = set(), (), Plan(definitions, ())
        for _ in range(25):
            changed = set(rng.sample(possible, rng.randint(1, 3)))
            plan.update(changed - markers, changed & markers)
            markers ^= changed
            if rng.random() < 0.1:
                plan.request(requested := rng.sample(names, rng.randint(0, 1)))
            fresh = Plan(definitions, markers, requested)
            assert (plan.states, plan.unsettled, plan.stopping) == (fresh.states, fresh.unsettled, fresh.stopping)
            assert (plan.running, plan.queued, plan.to_recall) == (fresh.running, fresh.queued, fresh.to_recall)


class Model:
    """A run with one master and no clock. What the user asks for may be based on markers that are out of date."""

    def __init__(self, rng):
        self.rng, self.definitions = rng, random_definitions(rng, ends=False)
        self.markers, self.requests, self.begun, self.alone = set(), [], [], set()
        self.failing = set(rng.sample(names_in(self.definitions), 1))

    def plan(self):
        return Plan(self.definitions, self.markers, Request.merged(self.requests).jobs)

    def step(self):
        """False if there is nothing left to do."""
        plan = self.plan()
        if (early := again.outdated(plan, lambda marker: False)).jobs:
            self.requests.append(early)
            return True
        running = set(plan.named(State.RUNNING))
        moves = [("clear", request) for request in self.requests if running.isdisjoint(request.jobs)]
        moves += [(state, name) for state in (State.READY, State.RUNNING, State.TO_SKIP) for name in plan.named(state)]
        if not moves:
            return False
        move, what = self.rng.choice(moves)
        if move == "clear":
            self.definitions = again.before_clearing(plan, what)
            self.markers -= {marker_name(name, kind) for name in what.jobs for kind in again.CLEARED}
            self.requests.remove(what)
        else:
            outcome = "fail" if what in self.failing else "end"
            self.markers.add(f"{what}_{ {State.READY: 'start', State.TO_SKIP: 'skip'}.get(move, outcome) }")
            if move == State.READY:
                self.check_that_nothing_is_undone_yet(plan, plan.position[what])
                self.begun.append(what)
        return True

    def check_that_nothing_is_undone_yet(self, plan, starting):
        jobs, last = plan.jobs, {name: at for at, name in enumerate(self.begun)}
        above = ancestors(jobs)
        for at, undo in enumerate(jobs):
            if undo.undoes is not None and starting in above[at] - {at} and undo.name in last:
                for done in set(plan.members([undo.undoes])) & (above[starting] - {starting}):
                    assert plan.states[done] != State.DONE or last[jobs[done].name] > last[undo.name], jobs[
                        starting
                    ].name

    def steps(self, most):
        return all(self.step() for _ in range(most))

    def ask(self, name=None, alone=False, delay=0):
        plan = Plan(self.definitions, self.markers - again.CANCELS)
        picked = [plan.position[name]] if name else []
        _, request = again.choose(plan, picked, alone, lambda marker: False)
        if picked:
            again.refuse_if_blocked(plan, self.definitions, self.markers, request, picked)
        self.alone.update([name] * alone)
        self.steps(delay)
        self.requests.append(request)


@pytest.mark.parametrize("seed", range(4))
def test_whatever_is_run_again_each_start_is_undone_and_nothing_is_older_than_its_parent(seed):
    rng = random.Random(seed)
    for _ in range(250):
        model = Model(rng)
        jobs, names = model.definitions.jobs, names_in(model.definitions)
        for _ in range(3):
            model.steps(rng.randrange(15))
            model.failing ^= {rng.choice(names)}
            try:
                model.ask(rng.choice(names), rng.random() < 0.4, rng.randrange(5))
            except Busy:
                model.markers.add("master_cancel")
        for is_last in (False, True):
            assert not model.steps(2000), "it never ends"
            plan, last = model.plan(), {name: at for at, name in enumerate(model.begun)}
            undone = {jobs[at].name: job for job in jobs if job.undoes is not None for at in plan.members([job.undoes])}
            for job in (job for job in jobs if job.undoes is not None):
                for at in plan.members([job.undoes]):
                    assert last.get(jobs[at].name, -1) <= last.get(job.name, -1), f"{jobs[at].name} is not undone"
            if not is_last:
                model.failing, model.markers = set(), model.markers - again.CANCELS
                model.ask()
        assert set(plan.states) <= {State.DONE, State.SKIPPED, State.BUNDLE}
        for job in (job for job, state in zip(jobs, plan.states) if state == State.DONE):
            for parent in (jobs[at] for at in plan.members(job.parents)):
                is_excepted = parent.name in model.alone or parent.name in undone or parent.undoes is not None
                assert is_excepted or last.get(parent.name, -1) < last[job.name], (
                    f"{job.name} is older than {parent.name}"
                )


@pytest.mark.parametrize("seed", range(2))
def test_a_rerun_starts_its_descendants_and_their_pairs_and_nothing_else(seed):
    rng = random.Random(seed)
    for _ in range(400):
        model = Model(rng)
        jobs, model.failing = model.definitions.jobs, set()
        model.steps(2000)
        plan, model.begun = model.plan(), []
        above = ancestors(jobs)
        ran = {at for at, state in enumerate(plan.states) if state == State.DONE}
        picked, alone = rng.choice(sorted(ran)), rng.random() < 0.5
        expected = {picked} if alone else {at for at in range(len(jobs)) if picked in above[at] and jobs[at].table}
        for _ in jobs:
            for at in (at for at in ran if jobs[at].undoes is not None):
                undone = set(plan.members([jobs[at].undoes]))
                if any(undone & above[inside] for inside in expected & (above[at] - {at})):
                    expected |= {at, *undone}
        model.ask(jobs[picked].name, alone)
        model.steps(2000)
        assert sorted(model.begun) == sorted(jobs[at].name for at in expected & ran)
