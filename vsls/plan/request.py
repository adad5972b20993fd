"""What `resume`, `rerun` and the master itself ask the master to run again."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple


class Request(NamedTuple):
    jobs: Collection[str]
    alone: Collection[str] = ()  # those of them whose descendants stay as they are
    anew: Collection[str] = ()  # tables whose lists go; if they are among the jobs too, so do their items' markers

    @classmethod
    def merged(cls, requests: Collection[Request]) -> Request:
        jobs = {job for request in requests for job in request.jobs}
        followed = {job for request in requests for job in set(request.jobs).difference(request.alone)}
        return cls(jobs, jobs - followed, {table for request in requests for table in request.anew})

    @property
    def waiting(self) -> set[str]:
        """These may not start meanwhile."""
        return {*self.jobs, *self.anew}
