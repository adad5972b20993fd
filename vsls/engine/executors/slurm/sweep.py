"""Taking a run's unwanted jobs out of Slurm's queue, for those who don't stay to watch: it goes on without them.

A job that is missed finds, when it starts, that its token is gone, and ends at once.
"""

from __future__ import annotations

import os
import select
import signal
import time
from collections.abc import Callable, Collection
from contextlib import suppress

from vsls.engine.executors.slurm import commands
from vsls.engine.executors.slurm.calls import finish
from vsls.engine.executors.slurm.scripts import Scripts, standing_token
from vsls.errors import VslsError
from vsls.host.signals import fork
from vsls.model import Settings
from vsls.plan.marks import QUEUED, marker_name
from vsls.sharedfs.publisher import Publisher
from vsls.state import runs
from vsls.state.chain import Chain
from vsls.state.requests import Requests

_WAIT, _PATIENCE = 0.6, 600  # seconds: of the caller, and of the process that it leaves behind


def sweep(chain: Chain, run_id: str, scripts: Scripts) -> None:
    if scripts.names:
        _in_background(lambda: _sweep(chain, run_id, scripts))


def recall(chain: Chain, run_id: str, jobs: Collection[str]) -> None:
    """What a master does for a cancel, in case there is none."""

    def work() -> None:
        with Publisher(chain.files, chain.run(run_id).drafts, Settings().lost_after) as publisher:
            for job in jobs:
                publisher.remove(f"{chain.status}/{marker_name(job, QUEUED)}")
        Requests(chain, run_id).announce()
        _sweep(chain, run_id, Scripts(chain, run_id))

    _in_background(work)


def _sweep(chain: Chain, run_id: str, scripts: Scripts) -> None:
    deadline, pause = time.monotonic() + _PATIENCE, 1
    while time.monotonic() < deadline:
        # Before Slurm is asked: a task that is pending after its token has gone can never claim.
        state = runs.unfinished(chain, run_id) if chain.files.exists(scripts.folder) else None
        standing = {standing_token(chain, job) for job in (state.queued_jobs() if state else ())}
        with suppress(VslsError):
            rows = [row for row in finish(commands.queue(scripts.users)) if row.script in scripts.names]
            strays = [row for row in rows if row.is_unstarted and scripts.token_of(row) not in standing]
            if not strays or finish(commands.cancel(strays)).code == 0:
                return
        time.sleep(pause := min(pause * 2, 60))


def _in_background(work: Callable[[], None]) -> None:
    def orphan() -> None:
        os.chdir("/")
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        work()

    ended, alive = os.pipe()
    with suppress(OSError), open(ended, "rb"):
        try:
            os.waitpid(fork(lambda: fork(orphan, (alive,)) and 0, (alive,)), 0)
        finally:
            os.close(alive)
        select.select((ended,), (), (), _WAIT)
