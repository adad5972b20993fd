"""Properties of a graph that grows, on random chains. The decisions are the real ones; disk and clock are left out."""

import random
from contextlib import suppress

import pytest

from vsls.config import definitions
from vsls.config.environment import Environment
from vsls.config.lists import Lister
from vsls.config.sources import Sources
from vsls.config.tables import Tables
from vsls.errors import Busy
from vsls.model import Item, ItemList, Run
from vsls.plan import again, renewal
from vsls.plan.marks import marker_name
from vsls.plan.plan import Plan
from vsls.plan.request import Request
from vsls.plan.rule import State

ENVIRONMENT = Environment("/nowhere", Run("ID"), {})
OUTCOMES = {State.TO_SKIP: "skip", State.TO_FAIL: "fail", State.SKIPPED: "skip", State.FAILED: "fail"}


def nobody(marker):
    return False


def random_chain(rng, ends=False):
    text, with_items, names = "", [], []
    for name in (f"j{number}" for number in range(rng.randint(2, 7))):
        keys = {"after": rng.sample(names, min(len(names), rng.choice([0, 1, 1, 2])))}
        kind = rng.choice(["plain", "each", "each_line", "each_line", *["each_of", "pair"] * 2 * bool(with_items)])
        other = with_items and rng.choice(with_items)
        if kind == "each":
            keys["each"] = ["a", "b"]
        elif kind == "each_line":
            keys["each_line"] = name
        elif kind != "plain":
            keys["each_of"] = other
        if kind == "pair":
            keys["undoes"] = f"{other}.$VSLS_ITEM"
        elif other and rng.random() < 0.4:
            keys["after"].append(other + rng.choice([".a", ".[ac]", ".*", *[".$VSLS_ITEM"] * (kind == "each_line")]))
        if kind != "pair" and names and rng.random() < 0.3:
            keys.update(rng.choice([{"when": "always"}, {"undoes": rng.choice(names)}]))
        text += f"[{name}]\n" + "".join(f"{key} = {value!r}\n" for key, value in keys.items())
        names.append(name)
        with_items += [name] * (kind != "plain")
    text += f"[master]\nend_after = '{rng.choice(names)}'" * ends
    return definitions.build(Tables(Sources({"jobs/a.toml": text.encode()}, 0, [])), ENVIRONMENT), text


class RandomLister(Lister):
    rng = None

    def _read(self, recipe, variables):
        return ItemList([Item(text) for text in self.rng.choice(["ab", "abc", "ac", "b", ""])])


class Model:
    """One master, which keeps its plan up to date until a request makes it begin a new one."""

    def __init__(self, rng, ends=False):
        self.rng, (self.definitions, self.text) = rng, random_chain(rng, ends)
        self.markers, self.requests, self.lists, self.events, self.failing = set(), [], {}, [], 0.1
        self.plan = self.fresh()

    def fresh(self, without=()):
        requested = Request.merged(self.requests).waiting
        return Plan(self.definitions._replace(lists=self.lists), self.markers.difference(without), requested)

    def mark(self, marker):
        self.markers.add(marker)
        self.plan.update([marker])

    def request(self, request):
        self.requests.append(request)
        self.plan = self.fresh()

    def step(self):
        """False if there is nothing left to do."""
        plan = self.plan
        if (early := again.outdated(plan, nobody)).jobs:
            self.request(early)
            return True
        running = {name for job in plan.running.values() for name in (job.name, job.table)}
        moves = [("clear", request) for request in self.requests if running.isdisjoint(request.waiting)]
        moves += [
            (state, name) for state in (State.READY, State.RUNNING, *list(OUTCOMES)[:2]) for name in plan.named(state)
        ]
        if not moves:
            return False
        move, what = self.rng.choice(moves)
        if move == "clear":
            self.clear(what)
        elif move == State.READY and plan.jobs[plan.position[what]].spec.unlisted:
            self.make_list(what)
        elif move == State.READY:
            self.events.append(what)
            self.mark(f"{what}_start")
        else:
            self.mark(f"{what}_{OUTCOMES.get(move, 'fail' if self.rng.random() < self.failing else 'end')}")
        return True

    def make_list(self, table):
        lister = RandomLister(self.plan, ENVIRONMENT)
        lister.rng = self.rng
        while table not in self.lists:
            self.events.append(needed := lister.first_needed(table))
            self.lists[needed] = lister.make(needed)
            self.plan.add_list(needed, self.lists[needed])
        if not self.lists[table].rows:
            self.mark(f"{table}_{OUTCOMES[lister.verdict_on_empty(table)[0]]}")

    def clear(self, request):
        self.requests.remove(request)
        request = renewal.with_old_items(self.plan, request, nobody)
        self.definitions = again.before_clearing(self.plan, request)
        gone = (*request.jobs, *renewal.dropped_items(self.plan, nobody))
        self.markers -= {marker_name(name, kind) for name in gone for kind in again.CLEARED}
        self.lists = {table: made for table, made in self.lists.items() if table not in request.anew}
        self.plan = self.fresh()

    def steps(self, most):
        return all(self.step() for _ in range(most))

    def ask(self, name=None, alone=False, delay=0):
        plan = self.fresh(again.CANCELS)
        plan.request(())
        picked = list(plan.members([plan.position[name]])) if name else []
        _, request = again.choose(plan, picked, alone, nobody, [name] * (name in plan.definitions.recipes))
        if picked:
            again.refuse_if_blocked(plan, plan.definitions, self.markers, request, picked)
        self.steps(delay)
        self.request(request)


def states_of(plan):
    return {job.name: state for job, state in zip(plan.jobs, plan.states) if job.table}, plan.unsettled, plan.stopping


@pytest.mark.parametrize("seed", range(2))
def test_a_plan_that_has_grown_equals_a_fresh_one(seed):
    rng = random.Random(seed)
    for _ in range(250):
        model = Model(rng, ends=rng.random() < 0.3)
        while model.step():
            if rng.random() < 0.02:
                model.mark("master_cancel")
            assert states_of(model.plan) == states_of(model.fresh()), model.text
            order = {at: place for place, at in enumerate(model.plan.graph.order())}
            assert all(order[up] < order[at] for at, job in enumerate(model.plan.jobs) for up in job.parents)


@pytest.mark.parametrize("seed", range(2))
def test_whatever_becomes_of_the_lists_each_start_is_undone_and_nothing_is_stale(seed):
    rng = random.Random(seed)
    for _ in range(200):
        model, alone = Model(rng), set()
        for _ in range(3):
            model.steps(rng.randrange(25))
            name, is_alone = rng.choice([None, *sorted(model.plan.position)]), rng.random() < 0.25
            alone |= {name.partition(".")[0]} if is_alone and name else set()
            with suppress(Busy):
                model.ask(name, is_alone and bool(name), rng.randrange(5))
        assert not model.steps(3000), f"it never ends\n{model.text}"
        check_undone(model)
        if not alone:
            check_nothing_is_stale(model)


def check_undone(model):
    last = {name: at for at, name in enumerate(model.events)}
    for table, recipe in model.definitions.recipes.items():
        for name in (name for name in last if recipe.undoes and name.startswith(f"{recipe.source}.")):
            undo = table + name[len(recipe.source) :]
            assert last.get(undo, -1) > last[name], f"{name} is not undone by {table}\n{model.text}{model.events}"


def check_nothing_is_stale(model):
    plan, last = model.plan, {name: at for at, name in enumerate(model.events)}
    pairs = {job.table for job in plan.jobs if job.undoes is not None}
    pairs |= {plan.jobs[job.undoes].name.partition(".")[0] for job in plan.jobs if job.undoes is not None}
    made = [(table, plan.graph.awaited_parents(table)) for table in plan.graph.lists]
    done = [(job.name, job.parents) for job, state in zip(plan.jobs, plan.states) if state == State.DONE]
    for name, parents in (*made, *done):
        for parent in (plan.jobs[at] for at in plan.members(parents)):
            is_fresh = parent.table in pairs or parent.spec.unlisted or last.get(parent.name, -1) < last[name]
            assert is_fresh, f"{name} is older than {parent.name}\n{model.text}{model.events}"
