"""What the last full `tick` found, so that an idle one need not parse the job files.

It is only a hint. It holds while the job files, the last run's end and the outbox are as they were.
"""

from __future__ import annotations

import os
import time
from contextlib import suppress
from typing import NamedTuple

from vsls import __version__
from vsls.config.sources import Sources
from vsls.sharedfs.files import read_bytes
from vsls.sharedfs.publisher import Publisher
from vsls.sharedfs.records import Record
from vsls.state import markers
from vsls.state.chain import Chain

LONGEST = 3600  # zone rules and steps change without our seeing it


class Idle(NamedTuple):
    until: float  # nothing is due before this
    next_time: str  # of the schedule, if there is one


def circumstances(chain: Chain) -> str | None:
    """None while a run is unfinished."""
    end = f"{chain.status}/master_end"
    token = markers.parse(chain.files.read(end)).get("token") if chain.files.exists(end) else None
    if not token and chain.files.exists(f"{chain.status}/master_start"):
        return None
    return f"{token} {os.path.exists(chain.broken)} {Record(chain.files, chain.outbox).generation()}"


def recall(chain: Chain, sources: Sources, given: str | None = None) -> Idle | None:
    """With `given`, only if the circumstances are those too."""
    with suppress(OSError, ValueError):
        definitions, noted, written, until, next_time, _ = read_bytes(chain.idle).decode().split("\n")
        if definitions == _key(sources) and given in (None, noted) and float(written) <= time.time() < float(until):
            return Idle(float(until), next_time)
    return None


def note(chain: Chain, publisher: Publisher, sources: Sources, given: str, now: float, idle: Idle) -> None:
    until = min(idle.until, now + LONGEST)
    publisher.replace(chain.idle, f"{_key(sources)}\n{given}\n{now}\n{until}\n{idle.next_time}\n".encode())


def _key(sources: Sources) -> str:
    return f"{__version__} {sources.fingerprint()} {time.timezone} {ascii(os.environ.get('TZ'))}"
