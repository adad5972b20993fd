"""The loop: look at the markers, decide what they mean, submit the jobs that are ready, collect what has ended.

Each host that takes part in a run has one. On the host that holds the master lock, it has a `Master` as well.
"""

from __future__ import annotations

import gc
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from vsls.engine.executors.interface import Executor
from vsls.engine.live_run import LiveRun
from vsls.engine.master import Master
from vsls.engine.patience import NO_PROCESS, Patience
from vsls.errors import explain
from vsls.host.signals import signals


class Loop:
    def __init__(self, live: LiveRun, executors: Sequence[Executor], master: Master | None = None) -> None:
        self._live, self._executors, self._master = live, executors, master
        self._signals = signals()
        self._signals_obeyed = 0
        self._patience = Patience()

    def run(self, is_finished: Callable[[], bool], on_signal: Callable[[int, bool], None]) -> None:
        """`on_signal` gets each INT or TERM, and whether one came before it."""
        self._live.start_over()
        gc.freeze()  # the plan is many objects and no garbage
        gc.enable()
        try:
            while True:
                try:
                    while self._signals_obeyed < len(self._signals.stops):
                        on_signal(self._signals.stops[self._signals_obeyed], self._signals_obeyed > 0)
                        self._signals_obeyed += 1
                    if self._live.is_look_due():
                        self._look()
                    self._submit()
                    if is_finished():
                        return
                    self._patience.reset()
                    self._collect(self._live.tracker.next_look - time.monotonic())
                except OSError as error:
                    self._outlast(error)
        finally:
            gc.unfreeze()

    def _look(self) -> None:
        """Find out what users and other hosts have done. Our own wrappers need no look: they answer by pipe."""
        live, master, suspected = self._live, self._master, self._live.outdated
        live.look()
        if master:
            master.watch_the_clock()
        for executor in self._executors:
            executor.cancel()
        self._decide()
        # A job that ran before a parent that is yet to run is outdated, and runs again. That takes two looks to be
        # sure of, as one listing may show a job's markers and miss its parent's.
        if suspected.jobs and live.find_outdated() == suspected and master:
            master.ask_again(suspected)
            self._decide()
        for executor in self._executors:
            executor.admission.poll()
        if master:
            master.after_look()
        live.listener.progress(live.plan)

    def _decide(self) -> bool:
        """Decide what follows from the states that the plan has changed. False if there were none."""
        has_acted = False
        while changes := self._live.take_changes():
            has_acted = True
            if self._master:
                self._master.update(changes)
            for executor in self._executors:
                executor.admission.update(changes)
        return has_acted

    def _submit(self) -> None:
        self._decide()
        while True:
            has_changed = False
            for executor in self._executors:
                executor.submit()
                has_changed |= self._decide()  # so the next executor knows which locks are taken
            if not has_changed or self._live.is_look_due():
                return

    def _collect(self, timeout: float) -> None:
        self._signals.wait(timeout, [fd for executor in self._executors for fd in executor.descriptors])
        for executor in self._executors:
            if (deaths := executor.poll()) and self._master:
                self._master.settle_dead(deaths)

    def _outlast(self, error: OSError) -> None:
        """A server may come back, and jobs that run should not lose their master to a passing error."""
        live = self._live
        seconds = live.settings.lost_after if live.chain.files.shared or live.handed_out else 0
        if not self._patience.allows(error.errno, seconds):
            raise error
        live.listener.trouble("cannot start a process: " * (error.errno in NO_PROCESS) + explain(error))
        for executor in self._executors:
            executor.make_room(error.errno)
        live.start_over()
        self._signals.wait(0.5)
        with suppress(OSError):
            self._collect(0)
