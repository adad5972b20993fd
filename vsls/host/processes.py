"""Who a process is, and whether it and its step still run on this host.

A wrapper tags itself for each job with a number, snapshot in a resource limit that Linux no longer uses
(RLIMIT_LOCKS, or another if that is capped). Every process that the step starts inherits the tag,
through setsid, `env -i` and a double fork alike. So a recycled pid, or a daemon that an earlier job
left, is never taken for this job.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from resource import RLIM_INFINITY, RLIMIT_RSS, RLIMIT_RTTIME, getrlimit, prlimit, setrlimit
from typing import NamedTuple

from vsls.sharedfs.files import read_bytes
from vsls.text import safe_name

RLIMIT_LOCKS = 10
# The last is for real-time processes only. The texts are those of /proc/PID/limits.
_IDLE_LIMITS = {
    RLIMIT_LOCKS: b"Max file locks",
    RLIMIT_RSS: b"Max resident set",
    RLIMIT_RTTIME: b"Max realtime timeout",
}
UNTAGGED = -1  # the job of a wrapper that may set none of them


class Owner(NamedTuple):
    host: str
    machine: str
    boot: str
    namespace: str
    pid: int
    born: int
    nonce: str
    lost_after: float
    tag: int = 0  # 0 for a process that runs no step

    @classmethod
    def this_process(cls, lost_after: float) -> Owner:
        process = _process(os.getpid())
        assert process, "/proc shows every process itself"
        return cls(*_this_host(), process.pid, process.born, os.urandom(4).hex(), float(lost_after))

    @classmethod
    def parse(cls, text: str) -> Owner | None:
        try:
            host, machine, boot, namespace, pid, born, nonce, lost_after, *tag = text.split(",")
            owner = cls(host, machine, boot, namespace, int(pid), int(born), nonce, float(lost_after), *map(int, tag))
        except (ValueError, TypeError):
            return None
        return owner if "/" not in text and text.isprintable() and 0 < owner.pid < 1 << 31 else None

    @property
    def name(self) -> str:
        """Names the owner's drafts folder."""
        return ",".join(map(str, self[:-1]))

    @property
    def is_here(self) -> bool:
        return self[:4] == _this_host()

    @property
    def has_rebooted(self) -> bool:
        return self[:2] == _this_host()[:2] and self.boot != _this_host()[2]

    def process_lives(self) -> bool:
        try:
            process = _process(self.pid)
            if not process and not os.path.exists(f"/proc/{self.pid}"):
                os.kill(self.pid, 0)  # /proc may hide the processes of other users
        except PermissionError:
            return True
        except ProcessLookupError:
            return False
        return process is not None and process.born == self.born

    def lives(self) -> bool:
        """For a job: whether its wrapper still works on it, or its step has outlived the wrapper."""
        if self.process_lives():
            return self.tag <= 0 or self.tag in (_tags_of(self.pid) or [self.tag])
        return bool(self.tag) and any(self._in_session(process) for process in _processes(self.born))

    def _in_session(self, process: Process) -> bool:
        return process.session == self.pid and (self.tag == UNTAGGED or self.tag in _tags_of(process.pid))

    def step_processes(self, known: set[tuple[int, int]]) -> set[tuple[int, int]]:
        """(pid, born) of every process of this job. Those in `known` count even if they have lost tag and parent."""
        others = [process for process in _processes(self.born) if (process.pid, process.born) != (self.pid, self.born)]
        found = {
            process.pid
            for process in others
            if (process.pid, process.born) in known or self.tag in _tags_of(process.pid) or self._in_session(process)
        }
        while children := {process.pid for process in others if process.parent in found} - found:
            found |= children
        return {(process.pid, process.born) for process in others if process.pid in found}

    def kill_step(self, grace: float, meanwhile: Callable[[], object] = lambda: None) -> None:
        """TERM to all the job's processes, KILL after `grace`. Returns when they are gone or beyond reach."""
        from signal import SIGCONT, SIGKILL, SIGTERM

        deadline, pause = time.monotonic() + grace, 0.005
        processes = self.step_processes(set())
        for number in (SIGTERM, SIGCONT):
            _signal(processes, number)
        while processes := self.step_processes(processes):
            if time.monotonic() >= deadline and not _signal(processes, SIGKILL):
                return
            meanwhile()
            time.sleep(pause := min(pause * 1.5, 0.1))


class Process(NamedTuple):
    pid: int
    parent: int
    session: int
    born: int  # clock ticks since boot, which no change of the clock moves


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


def kill_leftovers(owners: Sequence[Owner], grace: float, meanwhile: Callable[[], object]) -> None:
    """Kill what these jobs, which are over, have left running on this host."""
    if tagged := [owner for owner in owners if owner.is_here and owner.tag > 0]:
        alive = {tag for process in _processes(min(owner.born for owner in tagged)) for tag in _tags_of(process.pid)}
        for owner in tagged:
            if owner.tag in alive and not (owner.process_lives() and owner.lives()):  # else we are a copy
                owner.kill_step(grace, meanwhile)


def children_of(pid: int) -> list[int]:
    return [process.pid for process in _processes(0) if process.parent == pid]


@cache
def _tag_limit() -> tuple[int, int, int]:
    limits = [(limit, *getrlimit(limit)) for limit in _IDLE_LIMITS]
    return max(limits, key=lambda limit: float("inf") if limit[2] == RLIM_INFINITY else limit[2])


@cache
def host_name() -> str:
    return os.uname().nodename


def is_this_host(patterns: Sequence[str]) -> bool:
    from fnmatch import fnmatchcase

    names = (host_name().lower(), host_name().lower().partition(".")[0])
    return any(fnmatchcase(name, pattern.lower()) for pattern in patterns for name in names)


@cache
def _this_host() -> tuple[str, str, str, str]:
    from zlib import crc32

    machine = b""
    with suppress(OSError):
        machine = read_bytes("/etc/machine-id")
    boot = read_bytes("/proc/sys/kernel/random/boot_id")
    return safe_name(host_name()), f"{crc32(machine):x}", f"{crc32(boot):x}", f"{os.stat('/proc/self/ns/pid').st_ino:x}"


def _process(pid: int) -> Process | None:
    try:
        fields = read_bytes(f"/proc/{pid}/stat").rpartition(b") ")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    if not fields or (fields[0] in b"ZX" and int(fields[17]) <= 1):  # a zombie, unless other threads still run
        return None
    return Process(pid, int(fields[1]), int(fields[3]), int(fields[19]))


def _processes(born_since: int) -> Iterator[Process]:
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(PermissionError):
            if (process := _process(int(name))) and process.born >= born_since:
                yield process


def _tags_of(pid: int) -> list[int]:
    """Empty if they can't be read."""
    try:
        table = read_bytes(f"/proc/{pid}/limits")
        limits = [table.partition(text)[2].split(None, 1)[0] for text in _IDLE_LIMITS.values()]
    except (OSError, IndexError):
        return []
    return [int(limit) if limit.isdigit() else 0 for limit in limits]


def _signal(processes: set[tuple[int, int]], number: int) -> bool:
    reached = False
    for pid, _ in processes:
        with suppress(PermissionError):
            with suppress(ProcessLookupError):
                os.kill(pid, number)
            reached = True
    return reached
