"""`serve`: tick in a loop. Each round that has work is a child process, so the loop never blocks or grows."""

from __future__ import annotations

import gc
import os
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module

from vsls.config.sources import Sources, read_sources
from vsls.engine.join import join
from vsls.engine.listener import Listener
from vsls.errors import OK, USAGE, Busy, DefinitionError, explain
from vsls.host.identity import host_name
from vsls.host.signals import fork, redirect_output, signals
from vsls.scheduler import idle, serve_lock
from vsls.scheduler.tick import tick
from vsls.sharedfs import notes
from vsls.sharedfs.files import read_bytes
from vsls.sharedfs.liveness import Liveness
from vsls.state import runs
from vsls.state.chain import Chain
from vsls.text import printable, safe_name
from vsls.times.pace import Pace

_ROUND = 1.0
_BUSY_ROUND = 5.0  # while a child leads a run, the definitions are broken, or each look is a request to a server
_LED_A_RUN = 10  # a child's exit code
_LARGEST_LOG = 10 << 20
# A run starts sooner for having these, and an upgrade under our feet can't mix two versions.
_NEEDED_LATER = ("cronsim", "zoneinfo", "psutil", "vsls.notify.transports")


def serve(directory: str, make_listener: Callable[[Chain], Listener], detach: Callable[[int], None] | None) -> int:
    """If `directory` is a link and is switched, a run finishes where it began and the next is in the new place."""
    gc.enable()
    for module in _NEEDED_LATER:
        import_module(module)
    children: set[int] = set()
    while not signals().stops:
        Server(directory, make_listener, children).serve(detach)
    return OK


class Server:
    def __init__(self, directory: str, make_listener: Callable[[Chain], Listener], children: set[int]) -> None:
        self.directory, self.chain = directory, Chain.find(directory)
        self.make_listener, self.children = make_listener, children
        self.log = ""
        self._broken_for = ""  # the job files that the last round complained of
        self._fingerprint = ""
        self._pace = Pace(400)

    def serve(self, detach: Callable[[int], None] | None) -> None:
        chain, wake = self.chain, signals()
        with serve_lock.held(chain):
            self.log = self._choose_log()
            self._say(f"serving on {host_name()}, pid {os.getpid()}")
            if detach:
                detach(chain.files.open_log(self.log))
            next_round = 0.0
            while not wake.stops:
                if self._reap() or time.monotonic() >= next_round:
                    if self._has_moved():
                        break
                    next_round = time.monotonic() + self._round()
                wake.wait(next_round - time.monotonic())
            self._say("stopped" if wake.stops else f"{printable(self.directory)} leads elsewhere now")

    def _has_moved(self) -> bool:
        if os.path.realpath(self.directory) == self.chain.root:
            return False
        return os.path.isdir(f"{self.directory}/jobs")

    def _choose_log(self) -> str:
        """Appends from two hosts lose lines, so only the first host writes serve.log."""
        with suppress(OSError):
            first_line = read_bytes(self.chain.serve_log, 400).partition(b"\n")[0].decode(errors="replace")
            if self.chain.files.shared and first_line and f" on {host_name()}," not in first_line:
                return f"{self.chain.serve_log}.{safe_name(host_name())}"
        return self.chain.serve_log

    def _say(self, text: str) -> None:
        line = f"{notes.now_text()} {text}\n".encode(errors="replace")
        with suppress(OSError):
            with open(self.chain.files.open_log(self.log), "ab") as log:
                log.write(line)
                is_our_output = os.path.sameopenfile(log.fileno(), 1)
            if not is_our_output:
                os.write(1, line)

    def _reap(self) -> bool:
        """True if a run has just ended, which may have kept a time waiting."""
        led_a_run = False
        for pid in list(self.children):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                self.children.remove(pid)
                code = os.waitstatus_to_exitcode(status)
                self._broken_for = self._fingerprint if code == USAGE else ""
                led_a_run |= code == _LED_A_RUN
        return led_a_run

    def _round(self) -> float:
        """Returns the seconds until the next."""
        began = time.monotonic()
        try:
            sources = read_sources(self.chain)
            if until := idle.until(self.chain, sources):
                usual = _BUSY_ROUND if self.chain.files.shared else _ROUND
                pause = max(usual, self._pace.pause_after(time.monotonic() - began))
                return min(pause, until - time.time() + 0.002)
            self._fingerprint = sources.fingerprint()
            alone = not self.children
            self._rotate_log()
            if len(self.children) < 3:
                self.children.add(fork(lambda: self._work(sources, alone), keep=(1, 2)))
            pause = _BUSY_ROUND if not alone or self._broken_for == self._fingerprint else _ROUND
        except OSError as error:
            self._say(explain(error))
            pause = _BUSY_ROUND
        return min(pause, 60.002 - time.time() % 60)  # schedules fire on the minute

    def _rotate_log(self) -> None:
        with suppress(FileNotFoundError):
            if (status := os.stat(self.log)).st_size > _LARGEST_LOG:
                is_our_output = os.path.samestat(status, os.fstat(1))
                os.rename(self.log, f"{self.log}.old")
                if is_our_output:
                    redirect_output(self.chain.files.open_log(self.log))
                self._say(f"serving on {host_name()}, pid {os.getpid()}")

    def _work(self, sources: Sources, may_join: bool) -> int:
        chain, listener = self.chain, self.make_listener(self.chain)
        signals()
        try:
            results = tick(chain, sources, listener, serving=True)
        except DefinitionError as error:
            if self._broken_for != self._fingerprint:
                self._say(f"no run can start:\n{error}")
            return USAGE
        holder = notes.owner_in(runs.master_lock(chain).holder(Liveness())) if may_join and not results else None
        if holder and not holder.is_here:
            with suppress(Busy):
                return _LED_A_RUN if join(chain, listener) else 0
        return _LED_A_RUN if results else 0
