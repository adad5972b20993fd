"""When to give up on a job that wrappers can't get started."""

from __future__ import annotations

import time

from vsls.engine.wrapper import DIED, REFUSED, TROUBLE, Reply
from vsls.state.chain import Chain

_MOST_TRIES = 3


class Setbacks:
    def __init__(self, chain: Chain, lost_after: float) -> None:
        self._chain = chain
        self._patience = lost_after if chain.files.shared else 0  # a server may come back
        self._tries: dict[str, tuple[int, float]] = {}

    def final_reason(self, reply: Reply) -> str:
        """Empty if the job should be tried again. Space and processes are waited for without end."""
        if reply.kind == REFUSED:
            return reply.reason
        is_unclaimed = reply.kind == DIED and reply.reason and not self._is_claimed(reply.job)
        if reply.kind != TROUBLE and not is_unclaimed:
            return ""
        tries, since = self._tries.pop(reply.job, (0, time.monotonic()))
        if tries + 1 >= _MOST_TRIES and time.monotonic() - since >= self._patience:
            return reply.reason
        self._tries[reply.job] = tries + 1, since
        return ""

    def _is_claimed(self, job: str) -> bool:
        return self._chain.files.exists(f"{self._chain.status}/{job}_start")
