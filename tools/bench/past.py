"""What earlier runs would have left. Running them would take most of the benchmark's time."""

from __future__ import annotations

import random
import time
from collections.abc import Collection
from pathlib import Path

from vsls.engine.master_lock import MasterLock
from vsls.model import Entry
from vsls.sharedfs import records
from vsls.state.chain import Chain
from vsls.state.history import PAGE, History


def add_durations(folder: Path, jobs: Collection[str]) -> None:
    chain, rng = Chain(str(folder)), random.Random(len(jobs))
    with MasterLock(chain, 120) as lock:
        value = {"seconds": {job: round(rng.lognormvariate(0, 1), 3) for job in jobs}}
        lock.publisher.replace(chain.durations, records.encode(value, lock.publisher))


def add_nights(folder: Path, count: int) -> None:
    """They end the day before yesterday, and their folders are pruned."""
    days = [time.strftime("%Y-%m-%d", time.gmtime(time.time() - back * 86400)) for back in range(count + 2, 1, -1)]
    ends = [f"{day}T06:00:00+00:00" for day in days]
    ids = [f"{day.replace('-', '')}T060000.000Z" for day in days]
    entries = [Entry(ids[at], "ok", ends[at - 1], ends[at], ends[at], 60) for at in range(1, len(days))]
    with MasterLock(chain := Chain(str(folder)), 120) as lock:
        for first in range(0, count, PAGE):
            History(chain, None).add_passed(lock.publisher, entries[first : first + PAGE], 0)
