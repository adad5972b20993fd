"""`serve`: tick in a loop. Each round that has work is a child process, so the loop never blocks or grows."""

from __future__ import annotations

import gc
import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import NamedTuple

from vsls.config.sources import read_sources
from vsls.engine.join import join
from vsls.engine.listener import Listener
from vsls.errors import OK, Busy, DefinitionError, Fenced, UsageError, VslsError, explain
from vsls.host.identity import host_name
from vsls.host.signals import redirect_output, signals
from vsls.scheduler import idle, serve_lock
from vsls.scheduler.crowd import Crowd
from vsls.scheduler.tick import tick
from vsls.sharedfs import notes
from vsls.sharedfs.files import read_bytes
from vsls.sharedfs.liveness import Liveness
from vsls.state import runs
from vsls.state.chain import Chain
from vsls.state.folder import PATIENCE, Folder, Survey, find
from vsls.text import printable, safe_name
from vsls.times.pace import Pace

_ROUND = 1.0
_BUSY_ROUND = 5.0  # while a chain keeps having work, or each look is a request to a server
_LED_A_RUN, _COMPLAINED = 10, 11  # a child's exit codes
_LARGEST_LOG = 10 << 20
# A run starts sooner for having these, and an upgrade under our feet can't mix two versions.
_NEEDED_LATER = ("cronsim", "zoneinfo", "psutil", "vsls.notify.transports")


MakeListener = Callable[[str, Chain], Listener]  # with the chain's name, if it is one of a folder


class Look(NamedTuple):
    chain: Chain
    fingerprint: str
    idle_until: float | None
    cost: float


class Member:
    """What the loop knows of one chain."""

    def __init__(self) -> None:
        self.next_round = 0.0
        self.pace = Pace(400)
        self.fingerprint = ""  # of the job files, if the last round had work
        self.has_complained = False  # of those
        self.trouble = ""


def serve(directory: str, make_listener: MakeListener, detach: Callable[[int], None] | None) -> int:
    """If `directory` is a link and is switched, a run finishes where it began and the next is in the new place."""
    gc.enable()
    for module in _NEEDED_LATER:
        import_module(module)
    crowd = Crowd()
    while not signals().stops:
        Server(directory, make_listener, crowd).serve(detach)
    return OK


class Server:
    """A lone chain has the empty name."""

    def __init__(self, directory: str, make_listener: MakeListener, crowd: Crowd) -> None:
        self.directory, self.place = directory, find(directory)
        self.make_listener, self.crowd = make_listener, crowd
        self.log = ""
        self._survey = Survey(self.place, _look) if isinstance(self.place, Folder) else None
        self._members: dict[str, Member] = {}

    def serve(self, detach: Callable[[int], None] | None) -> None:
        wake = signals()
        with serve_lock.held(self.place):
            self.log = self._choose_log()
            self._say(f"serving on {host_name()}, pid {os.getpid()}")
            if detach:
                detach(self.place.files.open_log(self.log))
            while not wake.stops and not self._has_moved():
                self._reap()
                began = time.monotonic()
                for name, look in self._looks(began):
                    self._act_on(name, self._members.setdefault(name, Member()), look, began)
                next_round = min((one.next_round for one in self._members.values()), default=began + _BUSY_ROUND)
                wake.wait(min(next_round - time.monotonic(), self.crowd.begin_some()))
            self.crowd.drop_waiting()
            self._say("stopped" if wake.stops else f"{printable(self.directory)} leads elsewhere now")

    def _has_moved(self) -> bool:
        with suppress(UsageError):
            return os.path.realpath(self.directory) != self.place.root and bool(find(self.directory))
        return False

    def _looks(self, now: float) -> list[tuple[str, Look | Exception]]:
        """At the chains whose round has come."""
        try:
            names = self.place.names() if isinstance(self.place, Folder) else [""]
            self._members = {name: self._members.get(name) or Member() for name in names}
            due = [name for name, member in self._members.items() if member.next_round <= now]
            for name in due:
                self._members[name].next_round = _round_after(now, _BUSY_ROUND)
            if self._survey:
                return [*self._survey.ask(due), *self._survey.silent(PATIENCE)]
            assert isinstance(self.place, Chain)
            return [("", _look(self.place))] if due else []
        except (OSError, VslsError) as error:
            self._members = {"": self._members.get("") or Member()}
            return [("", error)]

    def _act_on(self, name: str, member: Member, look: Look | Exception, now: float) -> None:
        member.next_round, told, member.trouble = _round_after(now, _BUSY_ROUND), member.trouble, ""
        if isinstance(look, Exception):
            member.trouble = printable(f"{name}: " * bool(name) + explain(look))
            if member.trouble != told:
                self._say(member.trouble)
        elif look.idle_until:
            pause = math.ceil(max(member.pace.pause_after(look.cost * len(self._members)), _ROUND))
            usual = _round_after(now, _BUSY_ROUND if look.chain.files.shared else pause)
            member.next_round = min(usual, time.monotonic() + look.idle_until - time.time() + 0.002)
            member.fingerprint = ""
        else:
            if look.fingerprint != member.fingerprint:
                member.next_round = _round_after(now, _ROUND)
                member.fingerprint, member.has_complained = look.fingerprint, False
            with suppress(OSError):
                self._rotate_log()
            if (at_work := list(self.crowd.children.values()).count(name)) < 3:
                self.crowd.add(name, partial(self._work, name, look.chain, member.has_complained, may_join=not at_work))

    def _choose_log(self) -> str:
        """Appends from two hosts lose lines, so only the first host writes serve.log."""
        with suppress(OSError):
            first_line = read_bytes(self.place.serve_log, 400).partition(b"\n")[0].decode(errors="replace")
            if self.place.files.shared and first_line and f" on {host_name()}," not in first_line:
                return f"{self.place.serve_log}.{safe_name(host_name())}"
        return self.place.serve_log

    def _say(self, text: str) -> None:
        line = f"{notes.now_text()} {text}\n".encode(errors="replace")
        with suppress(OSError):
            with open(self.place.files.open_log(self.log), "ab") as log:
                log.write(line)
                is_our_output = os.path.sameopenfile(log.fileno(), 1)
            if not is_our_output:
                os.write(1, line)

    def _reap(self) -> None:
        for name, code in self.crowd.reap():
            if member := self._members.get(name):
                member.has_complained = code == _COMPLAINED
                if code == _LED_A_RUN:  # it may have kept a time waiting
                    member.next_round = 0

    def _rotate_log(self) -> None:
        with suppress(FileNotFoundError):
            if (status := os.stat(self.log)).st_size > _LARGEST_LOG:
                is_our_output = os.path.samestat(status, os.fstat(1))
                os.rename(self.log, f"{self.log}.old")
                if is_our_output:
                    redirect_output(self.place.files.open_log(self.log))
                self._say(f"serving on {host_name()}, pid {os.getpid()}")

    def _work(self, name: str, chain: Chain, has_complained: bool, may_join: bool) -> int:
        listener, label = self.make_listener(name, chain), f"{printable(name)}: " * bool(name)
        signals()
        try:
            results = tick(chain, read_sources(chain), listener, serving=True)
        except (OSError, VslsError) as error:
            if not has_complained and not isinstance(error, Fenced):
                self._say(label + "no run can start:\n" * isinstance(error, DefinitionError) + explain(error))
            return _COMPLAINED
        holder = notes.owner_in(runs.master_lock(chain).holder(Liveness())) if may_join and not results else None
        if holder and not holder.is_here:
            with suppress(Busy):
                return _LED_A_RUN if join(chain, listener) else 0
        return _LED_A_RUN if results else 0


def _look(chain: Chain) -> Look:
    began, sources = time.monotonic(), read_sources(chain)
    until = idle.until(chain, sources)
    return Look(chain, "" if until else sources.fingerprint(), until, time.monotonic() - began)


def _round_after(now: float, period: float) -> float:
    """By the wall clock, so that the chains share their rounds and one falls on each minute, when schedules fire."""
    wall = time.time() - time.monotonic() + now
    return now + min(period - wall % period, 60 - wall % 60) + 0.002
