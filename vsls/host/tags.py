"""A number that marks all the processes of one job.

A wrapper keeps it in a resource limit that Linux no longer uses (RLIMIT_LOCKS, or another if that is capped). Every
process that the step starts inherits it, through setsid, `env -i` and a double fork alike. So a recycled pid, or a
daemon that an earlier job left, is never taken for this job.
"""

from __future__ import annotations

from functools import cache
from resource import RLIM_INFINITY, RLIMIT_RSS, RLIMIT_RTTIME, getrlimit, prlimit, setrlimit

from vsls.host.identity import read_system_file

_RLIMIT_LOCKS = 10
# The last is for real-time processes only. The texts are those of /proc/PID/limits.
_IDLE_LIMITS = {
    _RLIMIT_LOCKS: b"Max file locks",
    RLIMIT_RSS: b"Max resident set",
    RLIMIT_RTTIME: b"Max realtime timeout",
}
UNTAGGED = -1  # the job of a wrapper that may set none of them


def set_tag(serial: int) -> int:
    """Tag this process and what it starts from now on; 0 takes the tag away. Returns the tag that it has."""
    limit, soft, hard = _tag_limit()
    if not serial or (hard != RLIM_INFINITY and hard < 1 << 24):  # or two jobs could get the same
        tag, value = UNTAGGED, soft
    else:
        tag = value = serial if hard == RLIM_INFINITY else hard - 1 - serial % (hard // 2)
    try:
        setrlimit(limit, (value, hard))
    except (ValueError, OSError):
        return UNTAGGED
    return tag


def remove_tag(pid: int) -> None:
    limit, soft, hard = _tag_limit()
    prlimit(pid, limit, (soft, hard))


def tags_of(pid: int) -> list[int]:
    """Empty if they can't be read."""
    try:
        table = read_system_file(f"/proc/{pid}/limits")
        limits = [table.partition(text)[2].split(None, 1)[0] for text in _IDLE_LIMITS.values()]
    except (OSError, IndexError):
        return []
    return [int(limit) if limit.isdigit() else 0 for limit in limits]


@cache
def _tag_limit() -> tuple[int, int, int]:
    limits = [(limit, *getrlimit(limit)) for limit in _IDLE_LIMITS]
    return max(limits, key=lambda limit: float("inf") if limit[2] == RLIM_INFINITY else limit[2])
