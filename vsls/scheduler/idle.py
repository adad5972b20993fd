"""What the last full `tick` found, so that an idle one need not load the engine and parse the job files.

That saves it more than a third of its time, and `serve` a process each second. It is only a hint. It holds while the
job files, the last run's end and the outbox are as they were.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import suppress

from vsls import __version__
from vsls.config.sources import Sources
from vsls.plan.marks import MASTER_END, MASTER_START
from vsls.sharedfs import notes
from vsls.sharedfs.files import read_bytes
from vsls.sharedfs.publisher import Publisher
from vsls.sharedfs.records import Record
from vsls.state.chain import Chain

_LONGEST = 3600  # zone rules and steps change without our seeing it


def until(chain: Chain, sources: Sources) -> float | None:
    """Nothing is due before this time. None if a full tick has to find out."""
    with suppress(OSError, ValueError):
        noted, written, end = read_bytes(chain.idle).decode().splitlines()
        if float(written) <= time.time() < float(end) and noted == _circumstances(chain, sources):
            return float(end)
    return None


def note(chain: Chain, publisher: Publisher, sources: Sources, now: float, next_due: Callable[[], float]) -> None:
    with suppress(OSError):
        # These are read first, so that whatever happens meanwhile outdates the hint.
        if (circumstances := _circumstances(chain, sources)) and (end := min(next_due(), now + _LONGEST)) > time.time():
            publisher.replace(chain.idle, f"{circumstances}\n{now}\n{end}\n".encode())


def _circumstances(chain: Chain, sources: Sources) -> str:
    """Empty while a run is unfinished."""
    has_ended = chain.files.exists(f"{chain.status}/{MASTER_END}")
    token = notes.read(chain.files, chain.status, MASTER_END).get("token") if has_ended else None
    if not token and chain.files.exists(f"{chain.status}/{MASTER_START}"):
        return ""
    outbox, zone = Record(chain.files, chain.outbox).generation(), (time.timezone, os.environ.get("TZ"))
    return ascii((__version__, sources.fingerprint(), zone, token, os.path.exists(chain.broken), outbox))
