"""Who a process is, in a way that no other process shares: pids are reused, and hosts have namesakes."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple
from zlib import crc32

from vsls.text import safe_name


class Owner(NamedTuple):
    host: str
    machine: str
    boot: str
    namespace: str
    pid: int
    born: int  # its start tick
    nonce: str
    lost_after: float
    tag: int = 0  # of a wrapper's job; 0 for a process that runs no step

    @classmethod
    def this_process(cls, lost_after: float) -> Owner:
        born = start_tick(os.getpid())
        assert born is not None, "/proc shows every process itself"
        return cls(*_this_host(), os.getpid(), born, os.urandom(4).hex(), float(lost_after))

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
        """Only for an owner that is here."""
        try:
            born = start_tick(self.pid)
            if born is None and not os.path.exists(f"/proc/{self.pid}"):
                os.kill(self.pid, 0)  # /proc may hide the processes of other users
        except PermissionError:
            return True
        except ProcessLookupError:
            return False
        return born == self.born


def start_tick(pid: int) -> int | None:
    """Clock ticks since boot, which no change of the clock moves. None if the process has ended."""
    try:
        fields = stat_fields(pid)
    except (FileNotFoundError, ProcessLookupError):
        return None
    if not fields or (fields[0] in b"ZX" and int(fields[17]) <= 1):  # a zombie, unless other threads still run
        return None
    return int(fields[19])


def stat_fields(pid: int) -> list[bytes]:
    """Those of /proc/PID/stat that follow the command's name, which may hold anything."""
    return read_system_file(f"/proc/{pid}/stat").rpartition(b") ")[2].split()


def read_system_file(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()


@cache
def host_name() -> str:
    return os.uname().nodename


def this_boot() -> str:
    host, _, boot, _ = _this_host()
    return f"{host},{boot}"


def is_this_host(patterns: Sequence[str]) -> bool:
    """No pattern means any host."""
    if not patterns:
        return True
    names = (host_name().lower(), host_name().lower().partition(".")[0])
    return any(fnmatchcase(name, pattern.lower()) for pattern in patterns for name in names)


@cache
def _this_host() -> tuple[str, str, str, str]:
    machine = b""
    with suppress(OSError):
        machine = read_system_file("/etc/machine-id")
    boot, namespace = read_system_file("/proc/sys/kernel/random/boot_id"), os.stat("/proc/self/ns/pid").st_ino
    return safe_name(host_name()), f"{crc32(machine):x}", f"{crc32(boot):x}", f"{namespace:x}"


def own_program() -> list[str]:
    """How to start this vsls from anywhere, whatever the PATH."""
    home = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    return [sys.executable, home] if os.path.isfile(home) else [sys.executable, "-m", "vsls"]
