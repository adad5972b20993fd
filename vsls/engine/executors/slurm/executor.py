"""The executor for Slurm.

The master publishes `JOB_queued`, and submits a task that runs `vsls job` with that marker's token. The task claims
the job on its node like any wrapper, and only while the token stands. So submitting twice is harmless, and removing
the marker recalls a job whatever Slurm does. The sender calls sbatch, the watcher squeue and scancel; neither waits.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice

from vsls.engine.admission.queue import Admission
from vsls.engine.claims import Death
from vsls.engine.executors.slurm.calls import Task
from vsls.engine.executors.slurm.endings import Endings
from vsls.engine.executors.slurm.scripts import Scripts
from vsls.engine.executors.slurm.sender import Sender
from vsls.engine.executors.slurm.sweep import sweep
from vsls.engine.executors.slurm.tickets import Tickets
from vsls.engine.executors.slurm.watcher import Watcher
from vsls.engine.live_run import LiveRun
from vsls.model import Job


class SlurmExecutor:
    descriptors: Sequence[int] = ()

    def __init__(self, live: LiveRun) -> None:
        self._live = live
        self.admission = Admission(live, lambda job: job.spec.slurm is not None)
        self._tickets, self._scripts, self._endings = Tickets(live), Scripts(live.chain, live.run.id), Endings(live)
        self._tickets.has_strays = bool(self._scripts.names)
        watcher = Watcher(live, self._tickets, self._scripts, self._endings)
        self._sender = Sender(live, self._tickets, self._scripts, watcher)
        self._set_aside: dict[str, Job] = {}  # ready jobs, in their order
        self._tasks = Task(watcher.work), Task(self._sender.work)

    def submit(self) -> None:
        self._issue_tickets()
        if self._tickets.by_job or self._tickets.has_strays or any(task.is_under_way for task in self._tasks):
            self.descriptors = ()  # a task that raises closes its own
            for task in self._tasks:
                task.advance()
            self.descriptors = [fd for task in self._tasks for fd in task.descriptors]

    def poll(self) -> Sequence[Death]:
        return self._endings.due()

    def cancel(self) -> None:
        self._tickets.follow_plan()
        self._tickets.show()

    def make_room(self, number: int | None) -> None:
        pass

    def close(self) -> None:
        for task in self._tasks:
            task.close()
        sweep(self._live.chain, self._live.run.id, self._scripts)

    def _issue_tickets(self) -> None:
        """Jobs that Slurm refuses don't use up the room of those for another partition."""
        tickets, admission, sender = self._tickets, self.admission, self._sender
        if self._set_aside:
            for name in list(islice(self._set_aside, max(tickets.room, 0))):
                admission.ready.add(self._set_aside.pop(name))
        sender.is_filling = False
        while tickets.room + tickets.backlog.refused > 0 and (admitted := admission.next()):
            if not tickets.issue(job := admitted[0]):
                admission.release(job.name, "")
                self._set_aside[job.name] = job
            if self._live.is_look_due():  # so that a cancel is seen in the midst of thousands
                sender.is_filling = True
                break
        sender.has_more = bool(admission.ready or self._set_aside)
