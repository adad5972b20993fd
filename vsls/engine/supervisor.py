"""What a wrapper does meanwhile: it shows that it lives, and watches for a reason to stop its job."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable, Collection
from contextlib import suppress

from vsls.engine.assignment import Assignment
from vsls.engine.output import Output
from vsls.engine.patience import Patience
from vsls.errors import LeftToMaster
from vsls.host.processes import kill_job
from vsls.host.tags import set_tag
from vsls.model import Job, Usage
from vsls.plan.kills import markers_that_kill
from vsls.plan.marks import CANCELS
from vsls.sharedfs.files import NO_SPACE, ask_about
from vsls.sharedfs.publisher import Publisher
from vsls.state import markers, reserve
from vsls.state.chain import Chain, RunFolder
from vsls.times.pace import backed_off

_TERM = (int(signal.SIGTERM),)


class Supervisor:
    def __init__(self, chain: Chain, folder: RunFolder, status: int, publisher: Publisher, output: Output) -> None:
        """`status` is that folder, opened."""
        self._chain, self._folder, self._status = chain, folder, status
        self._owner, self._output = publisher.owner, output
        self._parent = os.getppid()
        self._next_flush = time.monotonic() + 0.7
        self._serial = int.from_bytes(os.urandom(7), "big") << 6 | 1 << 62
        self.heartbeats = [publisher.heartbeat]
        publisher.heartbeat.is_of_job = True
        self.has_loop = False  # which wakes us for a kill, for as long as it lives
        self.on_beat: Callable[[], float] = lambda: 1  # returns how long it can do without the next call

    def begin(self, job: Job, assignment: Assignment) -> None:
        if signal.sigtimedwait(_TERM, 0):
            raise LeftToMaster
        self._job, self._assignment = job, assignment
        self._began = self._next_question = time.monotonic()
        self._serial += 1
        self.tag = set_tag(self._serial)

    def end(self) -> None:
        set_tag(0)

    def beat(self) -> float:
        """Returns how long it can do without the next call."""
        now, wait = time.monotonic(), min(self.on_beat(), 0.8)
        for heartbeat in self.heartbeats:
            heartbeat.beat()
            wait = min(wait, heartbeat.next_beat - now)
        if self._chain.files.shared and now > self._next_flush:
            self._next_flush = now + 0.7
            self._output.flush()
        return max(wait, 0)

    def show(self, usage: Usage | None) -> None:
        """For `status` on other hosts. It goes out with the next beat, and so costs no request."""
        self.heartbeats[0].word = markers.usage_word(self.tag, usage) if usage else ""

    def is_orphaned(self) -> bool:
        return os.getppid() != self._parent

    def finds(self, markers: Collection[str], surely: bool = False) -> bool:
        """On a shared filesystem a plain look may lag either way, so a hit is confirmed by a listing."""
        shared = self._chain.files.shared
        if not (surely and shared):
            for marker in markers:
                if os.access(marker, os.F_OK, dir_fd=self._status):
                    break
            else:
                return False
        return not shared or not set(markers).isdisjoint(self._chain.files.listing(self._chain.status))

    def is_killed(self, surely: bool = True) -> bool:
        with suppress(OSError):
            return self.finds(markers_that_kill(self._job, self._assignment.after_kill), surely)
        return False

    def is_cancelled(self, surely: bool = True) -> bool:
        with suppress(OSError):
            return self.finds(CANCELS, surely or not self._glance())
        return False

    def has_word_of_kill(self) -> bool:
        """To be asked all the time. With no loop to look for us, we ask the server: less often as the job goes on."""
        is_alone = self.is_orphaned() or (self._chain.files.can_glance and not self.has_loop)
        if not is_alone or (now := time.monotonic()) < self._next_question:
            return self.is_killed(surely=False)
        self._next_question = now + backed_off(now - self._began, 0)
        return self.is_killed(surely=not self._glance())

    def _glance(self) -> bool:
        """Make plain looks fresh. False where only a listing can be."""
        if self._chain.files.can_glance:
            ask_about(self._chain.status)
        return self._chain.files.can_glance

    def pause(self) -> float:
        """For one who waits, between two looks for a cancel."""
        return backed_off(time.monotonic() - self._began if self._chain.files.shared else 0, 0.5)

    def kill_job(self, meanwhile: Callable[[], object]) -> None:
        kill_job(self._owner._replace(tag=self.tag), self._assignment.grace, meanwhile)

    def finish_log(self, may_wait: bool) -> None:
        """On a full disk the log waits for space, unless the job is to stop."""
        self._output.end_step()
        while not self._output.catch_up() and may_wait and not (self.is_cancelled() or self.is_killed()):
            if signal.sigtimedwait(_TERM, min(self.beat(), 0.3)):
                break

    def keep_trying(self, action: Callable[..., object], *arguments: object) -> None:
        """For what must not be lost: as long as other hosts would wait for us."""
        patience = None
        while True:
            try:
                action(*arguments)
                return
            except OSError as error:
                patience = patience or Patience()
                if not patience.allows(error.errno, self._owner.lost_after):
                    raise LeftToMaster from error
                if (
                    error.errno in NO_SPACE
                    and (self.is_cancelled() or self.is_killed())
                    and reserve.draw_on(self._folder)
                ):
                    continue
            time.sleep(min(self.beat(), 0.3))
