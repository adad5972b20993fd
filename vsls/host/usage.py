"""The CPU time and peak memory of a job's processes.

Linux reports both when a command ends. But its peak is that of the largest process alone, and is never less than the
size of the wrapper that started it. So the processes are also looked at while they run. That reads /proc directly, as
psutil has no peak, and finds a process's children only by reading all others.
"""

from __future__ import annotations

import os
import resource
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

from vsls.host.identity import Owner, read_system_file, stat_fields
from vsls.host.tags import tags_of
from vsls.model import Usage

_TICKS, _PAGE = os.sysconf("SC_CLK_TCK"), os.sysconf("SC_PAGE_SIZE")
_FIRST_LOOK, _LONGEST_PAUSE = 0.02, 1.0  # seconds
_LOOKS_APART = 50  # times what one costs


class Meter:
    """For one job: the time of all its commands, and the memory of the largest."""

    def __init__(self) -> None:
        self.usage: Usage | None = None
        self.next_look = self.began = self._earlier_cpu = 0.0
        self._has_looked = False

    def begin(self) -> None:
        self.began, self._earlier_cpu = time.monotonic(), self.usage.cpu if self.usage else 0
        self.next_look, self._has_looked = self.began + _FIRST_LOOK, False

    def look(self, pid: int) -> None:
        before = time.process_time()
        self._note(*usage_of([pid], self.usage.memory if self.usage else 0))
        now, self._has_looked = time.monotonic(), True
        self.next_look = now + max(
            min((now - self.began) / 2, _LONGEST_PAUSE), (time.process_time() - before) * _LOOKS_APART
        )

    def end(self, reported: resource.struct_rusage) -> None:
        peak = reported.ru_maxrss * 1024
        if reported.ru_maxrss < 1.1 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:  # it may be ours
            # For a command that was over before a look, the pages that it touched.
            peak = 0 if self._has_looked and self.usage and self.usage.memory else min(reported.ru_minflt * _PAGE, peak)
        self._note(reported.ru_utime + reported.ru_stime, peak)

    def _note(self, cpu: float, memory: int) -> None:
        """A look can count more than the end does: processes that were killed with their parent."""
        self.usage = _at_least(self.usage, Usage(self._earlier_cpu + cpu, memory))


def usage_in(wrapper: Owner, known: Usage | None) -> Usage | None:
    """Of the job that a wrapper on this host is running. `known` is what the wrapper has last said."""
    steps = [pid for pid in _children_of(wrapper.pid) if wrapper.tag in tags_of(pid)]
    return _at_least(known, usage_of(steps, known.memory if known else 0)) if steps else known


def _at_least(known: Usage | None, now: Usage) -> Usage:
    return Usage(max(now.cpu, known.cpu), max(now.memory, known.memory)) if known else now


def usage_of(pids: Iterable[int], known_peak: int) -> Usage:
    """Of these and all below them. A page that several share counts once."""
    ticks, largest, sizes = 0, 0, {}
    frontier = [(pid, (0, 0)) for pid in pids]
    for pid, parents_size in frontier:
        with suppress(OSError, IndexError):
            fields = stat_fields(pid)
            ticks += sum(map(int, fields[11:15]))  # its own, and those of the children that it has waited for
            size = int(fields[20]), int(fields[21]) * _PAGE  # virtual, and resident
            frontier += [(child, size) for child in _children_of(pid)]
            if size != parents_size:  # else it still has its parent's memory, as after vfork
                largest, sizes[pid] = max(largest, _bytes_in(pid, "status", b"VmHWM:")), size[1]
    # Shares are slow to add up, so only when they could make a new peak.
    if len(sizes) > 1 and sum(sizes.values()) > 1.05 * max(largest, known_peak):
        largest = max(largest, sum(_bytes_in(pid, "smaps_rollup", b"\nPss:") for pid in sizes))
    return Usage(ticks / _TICKS, largest)


def _children_of(pid: int) -> Iterator[int]:
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError):
                yield from map(int, read_system_file(f"/proc/{pid}/task/{thread}/children").split())


def _bytes_in(pid: int, file: str, key: bytes) -> int:
    with suppress(OSError, IndexError):
        return int(read_system_file(f"/proc/{pid}/{file}").partition(key)[2].split(None, 1)[0]) * 1024
    return 0
