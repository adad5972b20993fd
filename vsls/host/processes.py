"""Finding a job's processes on this host, and killing them. An `Owner` here is a wrapper, with that job's tag.

psutil takes longer to import than a small job takes to run, so a job that simply ends never needs it.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from signal import SIGCONT, SIGKILL, SIGTERM
from typing import TYPE_CHECKING

from vsls.host.identity import Owner, start_tick
from vsls.host.tags import UNTAGGED, tags_of

if TYPE_CHECKING:
    from psutil import Process

STANDBY = "vsls-log"  # a wrapper's other child; see engine/output.py


def is_at_work(owner: Owner) -> bool:
    """For a job: whether its wrapper still works on it, or its step has outlived the wrapper."""
    if owner.process_lives():
        return owner.tag <= 0 or owner.tag in (tags_of(owner.pid) or [owner.tag])
    return bool(owner.tag) and any(_is_in_session(pid, owner) and _began_after(pid, owner) for pid in _pids())


def kill_job(owner: Owner, grace: float, meanwhile: Callable[[], object] = lambda: None) -> None:
    """TERM to all the job's processes, KILL after `grace`. Returns when they are gone or beyond reach."""
    processes = _processes_of(owner, ())
    deadline, pause = time.monotonic() + grace, 0.005
    for number in (SIGTERM, SIGCONT):
        _signal(processes, number)
    while processes := _processes_of(owner, processes):
        if time.monotonic() >= deadline and not _signal(processes, SIGKILL):
            return
        meanwhile()
        time.sleep(pause := min(pause * 1.5, 0.1))


def kill_leftovers(owners: Sequence[Owner], grace: float, meanwhile: Callable[[], object]) -> None:
    """Kill what these jobs, which are over, have left running on this host."""
    if tagged := [owner for owner in owners if owner.is_here and owner.tag > 0]:
        oldest = min(tagged, key=lambda owner: owner.born)
        alive = {tag for pid in _pids() if _began_after(pid, oldest) for tag in tags_of(pid)}
        for owner in tagged:
            if owner.tag in alive and not (owner.process_lives() and is_at_work(owner)):  # else we are a copy
                kill_job(owner, grace, meanwhile)


def signal_step(wrapper: int, number: int) -> bool:
    """Only the command that the wrapper has started, as Slurm does for a batch script. False if there is none."""
    import psutil

    with suppress(psutil.Error):
        return _signal(
            [child for child in psutil.Process(wrapper).children() if child.cmdline()[:1] != [STANDBY]], number
        )
    return False


def own_children() -> list[int]:
    import psutil

    return [child.pid for child in psutil.Process().children()]


def _processes_of(owner: Owner, known: Collection[Process]) -> list[Process]:
    """Oldest first, or a shell could see its child die, and go on, before its own TERM has come.

    Those in `known` count even if they have lost tag and parent.
    """
    import psutil

    parents, found, known = {}, set(), set(known)
    for pid in _pids():
        with suppress(psutil.Error):
            if _began_after(pid, owner):
                process = psutil.Process(pid)
                parents[process] = process.ppid()
                if process in known or owner.tag in tags_of(pid) or _is_in_session(pid, owner):
                    found.add(pid)
    while children := {process.pid for process, parent in parents.items() if parent in found} - found:
        found |= children
    ours = [process for process in parents if process.pid in found]
    return sorted(ours, key=lambda process: (start_tick(process.pid) or 0, process.pid))


def _pids() -> list[int]:
    import psutil

    return psutil.pids()


def _began_after(pid: int, owner: Owner) -> bool:
    """False for one that has ended."""
    with suppress(PermissionError):
        born = start_tick(pid)
        return born is not None and born >= owner.born and (pid, born) != (owner.pid, owner.born)
    return False


def _is_in_session(pid: int, owner: Owner) -> bool:
    with suppress(OSError):
        return os.getsid(pid) == owner.pid and (owner.tag == UNTAGGED or owner.tag in tags_of(pid))
    return False


def _signal(processes: Collection[Process], number: int) -> bool:
    """False if all of them are another user's."""
    import psutil

    reached = False
    for process in processes:
        with suppress(psutil.AccessDenied):
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)
            reached = True
    return reached
