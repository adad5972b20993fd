"""How long jobs are expected to take, from what they took in earlier runs."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from vsls.model import Job


class Expected:
    """A new item counts as its table's usual one, and a new job as the usual job. With nothing known all are alike."""

    def __init__(self, known: Mapping[str, float]) -> None:
        self.known = known
        self.items: dict[str, list[str]] = {}  # the names of those that each table had last
        for name in known:
            if "." in name:
                self.items.setdefault(_table_of(name), []).append(name)
        self._usual_item = {table: _mean([known[name] for name in names]) for table, names in self.items.items()}
        self._usual = _mean(known.values()) if known else 1.0

    def of(self, job: Job) -> float:
        if (seconds := self.known.get(job.name)) is not None:
            return seconds
        return self._usual_item.get(job.table, self._usual) if job.spec.step or job.spec.run else 0

    def of_items(self, job: Job) -> Sequence[float]:
        """For a job whose list is not yet made: the items that it had last."""
        return [self.known[name] for name in self.items.get(job.table, ())] or [self.of(job)]

    def has_seen(self, job: Job) -> bool:
        return job.name in self.known or job.table in self.items or not (job.spec.step or job.spec.run)


def learned(
    known: Mapping[str, float], took: Mapping[str, float], marked: Collection[str], is_complete: bool
) -> dict[str, float]:
    """After one more run, which counts as much as all before it. `marked` are the jobs that had a marker in it.

    The others are forgotten if the run `is_complete`, or if their table has had new items in their place.
    """
    renewed = {_table_of(name) for name in took if name not in known}
    result = {
        name: seconds
        for name, seconds in known.items()
        if name in marked or _table_of(name) in marked or not (is_complete or _table_of(name) in renewed)
    }
    for name, seconds in took.items():
        result[name] = round((known.get(name, seconds) + seconds) / 2, 3)
    return result


def _table_of(name: str) -> str:
    return name.partition(".")[0]


def _mean(values: Collection[float]) -> float:
    return sum(values) / len(values)
