"""The locks that a wrapper holds for one job. It takes all of them or none, and never waits."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack

from vsls.config.environment import PLACE
from vsls.config.needs import Need
from vsls.engine.assignment import LOCKED, REFUSED, Reply
from vsls.engine.patience import NO_PROCESS
from vsls.engine.supervisor import Supervisor
from vsls.errors import Fenced, VslsError
from vsls.host import flocks
from vsls.model import Job
from vsls.sharedfs.files import NO_SPACE
from vsls.sharedfs.liveness import Liveness
from vsls.sharedfs.publisher import Publisher
from vsls.state.chain import Chain, RunFolder


class HeldLocks(ExitStack):
    def __init__(self, chain: Chain, folder: RunFolder, publisher: Publisher, supervisor: Supervisor) -> None:
        super().__init__()
        self._chain, self._folder, self._publisher, self._supervisor = chain, folder, publisher, supervisor
        self.inherited: list[int] = []  # the step shares these, so that they outlast a wrapper that is killed
        self._place = 0

    def take(self, job: Job, needs: Sequence[tuple[Need, int]]) -> Reply | None:
        """None if we have them all."""
        for need, likely in needs:
            try:
                if not self._take_place(job, need, likely) or (need.flock and not self._take_flock(need)):
                    return Reply(job.name, LOCKED, need.folder)
            except (OSError, VslsError) as error:
                # What is wrong with a path that the user wrote won't pass.
                if not need.outside or getattr(error, "errno", 0) in NO_SPACE or isinstance(error, Fenced):
                    raise
                return Reply(job.name, REFUSED, f"{need.label}: {getattr(error, 'strerror', error)}")
        return None

    def with_place(self, job: Job) -> Job:
        return job._replace(variables={**job.variables, PLACE: str(self._place)}) if self._place else job

    def _take_place(self, job: Job, need: Need, likely: int) -> bool:
        publisher, liveness = self._publisher_beside(need) if need.outside else self._publisher, Liveness()
        for place in range(likely, likely + need.places):
            lock = need.lock(self._chain, self._folder, place % need.places)
            self.callback(self._supervisor.keep_trying, lock.release)
            if lock.acquire(publisher, liveness, self._supervisor.tag, job=job.name, chain=self._chain.root):
                self._place = place % need.places if need.tells_place else self._place
                return True
        return False

    def _take_flock(self, need: Need) -> bool:
        try:
            fd = flocks.take(need.flock)
        except OSError as error:
            if error.errno in (*NO_SPACE, *NO_PROCESS):
                raise
            raise VslsError(f"{need.label}: {error.strerror}") from None
        if fd is not None:
            self.callback(flocks.release, fd)
            self.inherited.append(fd)
        need.note_outsider(self._chain, fd is None)
        return fd is not None

    def _publisher_beside(self, need: Need) -> Publisher:
        """A hard link can't cross filesystems, so a lock outside the chain has drafts of its own."""
        lock = need.lock(self._chain, self._folder)
        missing = [need.folder]
        while not os.path.isdir(parent := os.path.dirname(missing[-1])):
            missing.append(parent)
        for folder in reversed(missing):
            lock.files.make_folder(folder)
        if os.path.islink(need.folder):
            raise VslsError("its folder is a symbolic link")
        lock.files.make_folder(lock.drafts_folder)
        publisher = self.enter_context(Publisher(lock.files, lock.drafts_folder, self._publisher.owner.lost_after))
        self._supervisor.heartbeats.append(publisher.heartbeat)
        self.callback(self._supervisor.heartbeats.remove, publisher.heartbeat)
        return publisher
