"""`serve`: tick in a loop. Each round that has work is a child process, so the loop never blocks or grows."""

from __future__ import annotations

import gc
import math
import os
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import NamedTuple

from vsls.config.sources import read_sources
from vsls.engine.join import join
from vsls.engine.listener import Listener
from vsls.errors import OK, USAGE, Busy, DefinitionError, UsageError, VslsError, explain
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
from vsls.state.folder import PATIENCE, Folder, find
from vsls.text import printable, safe_name
from vsls.times.pace import Pace

_ROUND = 1.0
_BUSY_ROUND = 5.0  # while a child leads a run, the definitions are broken, or each look is a request to a server
_LED_A_RUN = 10  # a child's exit code
_LARGEST_LOG = 10 << 20
# A run starts sooner for having these, and an upgrade under our feet can't mix two versions.
_NEEDED_LATER = ("cronsim", "zoneinfo", "psutil", "vsls.notify.transports")


MakeListener = Callable[[str, Chain], Listener]  # with the chain's name, if it is one of a folder


class Look(NamedTuple):
    chain: Chain
    fingerprint: str
    idle_until: float | None
    cost: float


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
        self._survey = self.place.survey(_look) if isinstance(self.place, Folder) else None
        self._next_round: dict[str, float] = {}
        self._pace: dict[str, Pace] = defaultdict(lambda: Pace(400))
        self._fingerprint: dict[str, str] = {}
        self._broken_for: dict[str, str] = {}  # the job files that the last round complained of
        self._trouble: dict[str, str] = {}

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
                    self._next_round[name] = self._act_on(name, look, began)
                next_round = min(self._next_round.values(), default=began + _BUSY_ROUND)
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
            due = [name for name in names if self._next_round.get(name, 0) <= now]
            self._next_round = {name: self._next_round.get(name, 0) for name in names}
            self._next_round.update(dict.fromkeys(due, _round_after(now, _BUSY_ROUND)))
            if self._survey:
                return [*self._survey.ask(due), *self._survey.silent(PATIENCE)]
            assert isinstance(self.place, Chain)
            return [("", _look(self.place))] if due else []
        except (OSError, VslsError) as error:
            self._next_round = {}
            return [("", error)]

    def _act_on(self, name: str, look: Look | Exception, now: float) -> float:
        """Returns the time of its next round."""
        if isinstance(look, Exception):
            if self._trouble.get(name) != (text := printable(f"{name}: " * bool(name) + explain(look))):
                self._say(text)
            self._trouble[name] = text
            return _round_after(now, _BUSY_ROUND)
        self._trouble.pop(name, None)
        if look.idle_until:
            pause = self._pace[name].pause_after(look.cost * len(self._next_round))
            usual = _BUSY_ROUND if look.chain.files.shared else math.ceil(max(pause, _ROUND))
            return min(_round_after(now, usual), time.monotonic() + look.idle_until - time.time() + 0.002)
        self._fingerprint[name], at_work = look.fingerprint, list(self.crowd.children.values()).count(name)
        with suppress(OSError):
            self._rotate_log()
        if at_work < 3:
            self.crowd.add(name, partial(self._work, name, look.chain, may_join=not at_work))
        return _round_after(now, _BUSY_ROUND if at_work or self._broken_for.get(name) == look.fingerprint else _ROUND)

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
            self._broken_for[name] = self._fingerprint.get(name, "") if code == USAGE else ""
            if code == _LED_A_RUN:  # it may have kept a time waiting
                self._next_round[name] = 0

    def _rotate_log(self) -> None:
        with suppress(FileNotFoundError):
            if (status := os.stat(self.log)).st_size > _LARGEST_LOG:
                is_our_output = os.path.samestat(status, os.fstat(1))
                os.rename(self.log, f"{self.log}.old")
                if is_our_output:
                    redirect_output(self.place.files.open_log(self.log))
                self._say(f"serving on {host_name()}, pid {os.getpid()}")

    def _work(self, name: str, chain: Chain, may_join: bool) -> int:
        listener, label = self.make_listener(name, chain), f"{printable(name)}: " * bool(name)
        signals()
        try:
            results = tick(chain, read_sources(chain), listener, serving=True)
        except DefinitionError as error:
            if self._broken_for.get(name) != self._fingerprint[name]:
                self._say(f"{label}no run can start:\n{error}")
            return USAGE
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
