"""Who has which place of each lock, as far as one loop knows, and who waits for one.

The locks themselves decide. This only spares wrappers the futile tries, and hands a place on the moment it is free.
"""

from __future__ import annotations

from collections import defaultdict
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
        # These are by the lock's folder.
        self.contended: dict[str, N] = {}  # held by somebody whom the markers don't show
        self.freed: dict[str, N] = {}
        self._holders: dict[str, dict[str, int]] = defaultdict(dict)  # each job's place
        self._waiting: dict[str, list[Rank]] = defaultdict(list)

    def make_wait(self, rank: Rank, needs: Sequence[N]) -> bool:
        """False if the job has nothing to wait for."""
        if full := next(filter(self._is_full, needs), None):
            heappush(self._waiting[full.folder], rank)
        return bool(full)

    def reserve(self, name: str, needs: Sequence[N]) -> list[tuple[N, int]]:
        self.release(name)
        places = self.holding[name] = []
        for need in needs:
            holders = self._holders[need.folder]
            holders[name] = min(set(range(len(holders) + 1)).difference(holders.values()))
            places.append((need, holders[name]))
        return places

    def release(self, name: str) -> None:
        for need, _ in self.holding.pop(name, ()):
            del self._holders[need.folder][name]
            self.freed[need.folder] = need

    def wake(self) -> Iterator[Rank]:
        """The first job that waits for each lock that has a place now."""
        while self.freed:
            folder, need = self.freed.popitem()
            while self._waiting[folder] and not self._is_full(need):
                if (rank := heappop(self._waiting[folder]))[-1] not in self._woken:  # else it was in line twice
                    self._woken[rank[-1]] = need
                    yield rank
                    break

    def pass_on(self, at: int) -> None:
        """This job has had its turn. If it was woken, there may be a place left for the next."""
        if need := self._woken.pop(at, None):
            self.freed[need.folder] = need

    def _is_full(self, need: N) -> bool:
        return need.folder in self.contended or len(self._holders[need.folder]) >= need.places
