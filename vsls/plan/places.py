"""Who has which place of each lock, as far as one loop knows, and who waits for one.

The locks themselves decide. This only spares wrappers the futile tries, and hands a place on the moment it is free.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from heapq import heappop, heappush
from typing import Generic, Protocol, TypeVar

Rank = tuple[int, int, int, int]  # see order.py; the last part is the job's position


class Wanted(Protocol):
    @property
    def folder(self) -> str:
        """It stands for the lock."""

    @property
    def places(self) -> int: ...


N = TypeVar("N", bound=Wanted)


class Places(Generic[N]):
    def __init__(self) -> None:
        self.holding: dict[str, list[tuple[N, int]]] = {}  # by job
        self._woken: dict[int, N] = {}  # by position
        self._lines: dict[tuple[N, ...], list[Rank]] = {}  # the jobs that wait, by all that they need
        # These are by the lock's folder.
        self.contended: dict[str, N] = {}  # held by somebody whom the markers don't show
        self.freed: dict[str, N] = {}
        self._holders: Counter[str] = Counter()
        self._returned: dict[str, list[int]] = defaultdict(list)  # places that were in use
        # Only the first of each line, so that a line with two locks moves from one to the other in one step.
        self._waiting: dict[str, list[tuple[Rank, tuple[N, ...]]]] = defaultdict(list)

    def make_wait(self, rank: Rank, needs: Sequence[N]) -> bool:
        """False if the job has nothing to wait for."""
        if full := self._first_full(needs):
            heappush(line := self._lines.setdefault(tuple(needs), []), rank)
            if line[0] == rank:
                heappush(self._waiting[full.folder], (rank, tuple(needs)))
        return bool(full)

    def reserve(self, name: str, needs: Sequence[N]) -> list[tuple[N, int]]:
        self.release(name)
        places = self.holding[name] = []
        for need in needs:
            returned = self._returned.get(need.folder)
            places.append((need, heappop(returned) if returned else self._holders[need.folder]))
            self._holders[need.folder] += 1
        return places

    def release(self, name: str) -> None:
        for need, place in self.holding.pop(name, ()):
            self._holders[need.folder] -= 1
            heappush(self._returned[need.folder], place)
            self.freed[need.folder] = need

    def wake(self) -> Iterator[Rank]:
        """For each lock that has a place now, the first job that waits for nothing else."""
        while self.freed:
            folder, need = self.freed.popitem()
            while (waiting := self._waiting.get(folder)) and not self._first_full([need]):
                rank, needs = heappop(waiting)
                if not (line := self._lines[needs]) or line[0] != rank:  # another has come before it
                    continue
                if full := self._first_full(needs):
                    heappush(self._waiting[full.folder], (rank, needs))
                    continue
                heappop(line)
                if line:
                    heappush(waiting, (line[0], needs))
                if rank[-1] not in self._woken:  # else it was in line twice
                    self._woken[rank[-1]] = need
                    yield rank
                    break

    def pass_on(self, at: int) -> None:
        """This job has had its turn. If it was woken, there may be a place left for the next."""
        if need := self._woken.pop(at, None):
            self.freed[need.folder] = need

    def _first_full(self, needs: Sequence[N]) -> N | None:
        full = (need for need in needs if need.folder in self.contended or self._holders[need.folder] >= need.places)
        return next(full, None)
