"""Each job's state, by the rule in rule.py. A change of markers is applied only to the jobs that it reaches."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from functools import reduce
from heapq import heapify, heappop, heappush

from vsls.model import Definitions, ItemList, Job
from vsls.plan.choices import left_out_items
from vsls.plan.growth import GrowingGraph, combined
from vsls.plan.marks import CANCEL, END, FAIL, KILL, LOST, MASTER, SKIP, START, job_and_kind, marks_of
from vsls.plan.rule import FAILURE, PENDING, RESCUE_FAILURE, SETTLED, UNRUN, State, decide
from vsls.text import item_name

# Passed down by a job, or a bundle with a job, that may have done something that needs undoing. It goes no further.
_ACTED = 16


class Plan:
    def __init__(self, definitions: Definitions, markers: Iterable[str], requested: Collection[str] = ()) -> None:
        """`requested` names the jobs that wait to be run again."""
        self.definitions = definitions
        self.graph = GrowingGraph(definitions)
        self.jobs, self.position = self.graph.jobs, self.graph.position
        self.marks = marks_of(markers)
        self.requested = requested
        # These four have an entry for each node.
        self.children: list[list[int]] = []
        self.states: list[str] = []
        self._passes: list[int] = []
        self._parents_passing: dict[int, list[int]] = {flag: [] for flag in (PENDING, FAILURE, RESCUE_FAILURE, UNRUN)}
        if any(job.undoes is not None for job in self.jobs):
            self._parents_passing[_ACTED] = []
        # Jobs that run only after a failure: `when = "failure"`, and those that depend on such jobs alone.
        self.rescues: set[int] = set()
        self._undone: set[int] = set()
        self._changes: dict[int, str] = {}
        # The jobs in three states, by name.
        self.running: dict[str, Job] = {}
        self.queued: dict[str, Job] = {}
        self.to_recall: dict[str, Job] = {}
        self._listed = {State.RUNNING: self.running, State.QUEUED: self.queued, State.TO_RECALL: self.to_recall}
        self.unsettled = 0
        self.stopping = False
        self.left_out = set(definitions.left_out)
        self.left_out.update(left_out_items(self.graph, definitions, self.graph.lists, self.left_out))
        self._asked_again = frozenset(definitions.asked_again)
        self._owed = set(definitions.owed)
        self._wholly_owed = self._owed.intersection(definitions.recipes).difference(definitions.kept)
        for table, rows in definitions.kept.items():
            items = combined(rows, definitions.recipes[table].each)
            self._owed.update([table, *(item_name(table, item.text) for item, _ in items)])
        self._take_in(self.graph.order())
        self._ends = frozenset(definitions.end_after)
        self._up_to_ends = set(self._ends)
        for at in reversed(list(self.graph.order()) if self._ends else ()):
            self._up_to_ends.update(self.jobs[at].parents if at in self._up_to_ends else ())
        self._open_ends = 0
        self._decide_all()

    @property
    def cancelled(self) -> bool:
        return bool(self.marks.get(MASTER, 0) & (CANCEL | KILL | END))

    @property
    def _stops_anyway(self) -> bool:
        return self.cancelled or self.definitions.only_asked

    def update(self, added: Iterable[str], removed: Iterable[str] = ()) -> None:
        marks, everything = self.marks, False
        changed: list[int] = []
        for markers, present in ((removed, False), (added, True)):
            for marker in markers:
                name, kind = job_and_kind(marker)
                if kind:
                    before = marks.get(name, 0)
                    marks[name] = before | kind if present else before & ~kind
                    if (at := self.position.get(name)) is not None:
                        changed += (at,) if self.jobs[at].table else self.jobs[at].parents
                    everything |= name == MASTER
        self._decide(changed, everything)

    def add_list(self, table: str, made: ItemList) -> None:
        """At a cost that grows with the list, and not with the run."""
        first, node = len(self.jobs), self.position[table]
        relinked = self.graph.add(table, made)
        self.left_out.update(left_out_items(self.graph, self.definitions, [table], self.left_out))
        if not relinked:
            return
        self.children[node] = [child for child in self.children[node] if child not in relinked]
        for at, parents in relinked.items():
            for parent in set(parents) - {node}:
                self.children[parent].remove(at)
        changed = [*range(first, len(self.jobs)), *relinked]
        if node in self._undone:
            self._undone.remove(node)
            self._undone.update(self.graph.items(table))
        if node in self._up_to_ends:
            self._up_to_ends.update(changed)
        undone = self._take_in(changed)
        for flag, counts in self._parents_passing.items():
            for at in changed:
                counts[at] = sum([bool(self._passes[parent] & flag) for parent in self.jobs[at].parents])
        self._decide([*changed, *undone, *self.children[node]])

    def _take_in(self, nodes: Iterable[int]) -> set[int]:
        """Nodes that are new or have new parents, parents first. Returns the jobs that they undo."""
        jobs, more = self.jobs, len(self.jobs) - len(self.states)
        self.children += [[] for _ in range(more)]
        self.states += [State.BUNDLE] * more
        for numbers in (self._passes, *self._parents_passing.values()):
            numbers += [0] * more
        targets = set()
        for at in nodes:
            job = jobs[at]
            for parent in job.parents:
                self.children[parent].append(at)
            when = job.spec.when
            if when == "failure" or (when == "success" and job.parents and self.rescues.issuperset(job.parents)):
                self.rescues.add(at)
            if job.undoes is not None:
                targets.add(job.undoes)
        undone = set(self.members(targets))
        self._undone |= undone
        return undone

    def _decide(self, changed: list[int], everything: bool = False) -> None:
        by_ends = self._ends and not self._stops_anyway
        if everything or (by_ends and self.stopping and not self._up_to_ends.isdisjoint(changed)):
            self._decide_all()
            return
        self._pass_down(changed)
        if by_ends and not self.stopping and not self._open_ends:
            self._decide_all()

    def request(self, names: Collection[str]) -> None:
        self.requested = names
        self._decide_all()

    def take_changes(self) -> dict[int, str]:
        """The jobs whose state has changed since the last call, each with its former state."""
        changes, self._changes = self._changes, {}
        return {at: former for at, former in changes.items() if self.states[at] != former}

    def state_of(self, name: str) -> str:
        """Empty if the run has no such job."""
        at = self.position.get(name)
        return "" if at is None else self.states[at]

    def is_stopped(self, job: Job, upstream: int) -> bool:
        """Whether the run starts nothing more, and makes no exception for this job."""
        return self.stopping and (
            self.cancelled or bool(upstream & UNRUN) or self._asked_again.isdisjoint((job.name, job.table))
        )

    def is_requested(self, job: Job) -> bool:
        return job.name in self.requested or job.table in self.requested

    def marks_of_table(self, job: Job) -> int:
        return self.marks.get(job.table, 0) if job.table in self.graph.lists else 0

    def unmatched_parent(self, job: Job) -> str:
        """What the job names in `after`, if a list has turned out not to have it."""
        unmatched = self.graph.unmatched
        return next((self.jobs[at].name for at in job.parents if at in unmatched), "") if unmatched else ""

    def leaves_it_to_items(self, job: Job) -> bool:
        """Whether its turn to make a list comes before all is known that its items go by."""
        by_item = self.definitions.recipes[job.name].by_item if job.spec.unlisted else ()
        return any(not self.jobs[self.position[name]].spec.unlisted for name in by_item)

    def before_list(self, table: str) -> list[int]:
        """The nodes that a table's turn depends on: a parent that is named through the item need only have its list."""
        linked = (self.position[name] for name in self.definitions.recipes[table].by_item)
        return [*self.graph.awaited_parents(table), *(at for at in linked if self.jobs[at].spec.unlisted)]

    def pending_parents(self, at: int) -> int:
        return self._parents_passing[PENDING][at]

    def upstream(self, at: int) -> int:
        passing = self._parents_passing
        return (
            (passing[PENDING][at] and PENDING)
            | (passing[FAILURE][at] and FAILURE)
            | (passing[RESCUE_FAILURE][at] and RESCUE_FAILURE)
            | (passing[UNRUN][at] and UNRUN)
        )

    def passes(self, at: int) -> int:
        return self._passes[at]

    def has_acted(self, at: int) -> bool:
        """Whether the job's step may have done something that needs undoing."""
        marks = self.marks.get(self.jobs[at].name, 0)
        return bool(marks & (END | LOST)) or marks & (START | SKIP) == START or marks & (START | FAIL) == START | FAIL

    def has_to_undo(self, job: Job) -> bool:
        is_owed = job.name in self._owed or job.table in self._wholly_owed
        return is_owed or (job.undoes is not None and bool(self._passes[job.undoes] & _ACTED))

    def members(self, nodes: Iterable[int]) -> Iterator[int]:
        """The jobs that these nodes stand for."""
        for at in nodes:
            if self.jobs[at].table:
                yield at
            elif at not in self.graph.unmatched:
                yield from self.members(self.jobs[at].parents)

    def named(self, *states: str) -> list[str]:
        return [job.name for job, state in zip(self.jobs, self.states) if state in states]

    def _decide_all(self) -> None:
        # Whether `end_after` is reached shows only once all jobs are decided as if it were not.
        for stopping in (self._stops_anyway, True):
            self.stopping = stopping
            for at in self.graph.order():
                self._settle(at)
            if stopping or self._open_ends or not self._ends:
                return

    def _pass_down(self, changed: list[int]) -> None:
        # By position, so that a job is decided after its parents, and once unless those came with a list.
        heapify(changed)
        last = -1
        while changed:
            at = heappop(changed)
            if at != last and self._settle(at):
                for child in self.children[at]:
                    heappush(changed, child)
            last = at

    def _settle(self, at: int) -> bool:
        """Record a job's state. True if what it passes down has changed."""
        job, upstream = self.jobs[at], self.upstream(at)
        if job.spec.unlisted and self.leaves_it_to_items(job):
            own = reduce(lambda flags, parent: flags | self._passes[parent], self.before_list(job.name), 0)
            state, passes = decide(job, own & ~_ACTED, at in self.rescues, self)
            passes |= 0 if state == State.DONE and not self.marks[job.name] & START else upstream
        elif job.table:
            state, passes = decide(job, upstream, at in self.rescues, self)
        else:
            has_acted = self._undone and self._parents_passing[_ACTED][at] and at not in self.graph.unmatched
            state, passes = State.BUNDLE, upstream | (_ACTED if has_acted else 0)
        if at in self._undone and self.has_acted(at):
            passes |= _ACTED
        former = self.states[at]
        if state != former:
            self.states[at] = state
            self.unsettled += (former in SETTLED) - (state in SETTLED)
            self._changes.setdefault(at, former)
            if former in self._listed:
                del self._listed[former][job.name]
            if state in self._listed:
                self._listed[state][job.name] = job
        passed = self._passes[at]
        if passes == passed:
            return False
        self._passes[at] = passes
        if at in self._ends:
            self._open_ends += bool(passes & ~(UNRUN | _ACTED)) - bool(passed & ~(UNRUN | _ACTED))
        for flag, counts in self._parents_passing.items():
            if (passes ^ passed) & flag:
                step = 1 if passes & flag else -1
                for child in self.children[at]:
                    counts[child] += step
        return True
