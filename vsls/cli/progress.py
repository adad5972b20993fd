"""What `start` prints while it runs. No reader, slow or gone, can hold up the run."""

from __future__ import annotations

import os
import select
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

from vsls.cli.printing import is_terminal, wants_colour, way_to
from vsls.engine.listener import Listener
from vsls.model import Run, verdict
from vsls.observe.reader import RunReader
from vsls.plan.plan import Plan
from vsls.plan.rule import FAILURES, State
from vsls.sharedfs import notes
from vsls.sharedfs.liveness import Liveness
from vsls.state import runs
from vsls.state.chain import Chain
from vsls.state.history import History
from vsls.state.logs import last_lines
from vsls.text import printable, show_duration, some_of
from vsls.views import status
from vsls.views.terminal import painted, took

_CLEAR_LINE = "\r\x1b[K"
_MOST_LOGS, _LOG_LINES = 3, 10


class Progress(Listener):
    def __init__(
        self, chain: Chain, command: str, on_begin: Callable[[Run], None] | None = None, label: str = ""
    ) -> None:
        """`command` is how this user calls vsls for this chain. A `label` tells it from others that print here."""
        self._label = f"{printable(label)}: " * bool(label)
        self.chain, self.command, self.on_begin = chain, command, on_begin
        self.summary_fd = 1
        self._unwritten = bytearray()
        self._live, self._colour = is_terminal() and not label, wants_colour()
        self._live_line = ""
        self._began = self._next_redraw = 0.0
        self._usual: float | None = None
        self._saw_all = False
        self._plan: Plan | None = None

    def run_began(self, run: Run, how: str) -> None:
        self._began, self._saw_all = time.monotonic(), how == "started"
        self.notice(f"run {run.id} {how}" + (f" for {run.window_end}" if run.on_schedule else ""))
        if self.on_begin:
            self._write_all(1)
            self.on_begin(run)
            self._live = self._colour = False
        if self._live:
            self._usual = _usual_duration(self.chain) if self._saw_all and run.whole else None

    def job_ended(self, name: str, state: str, duration: float | None, reason: str) -> None:
        self._add(f"{painted(state, self._colour, 8)}{name}  {took(duration)}  {printable(reason)}".rstrip())

    def progress(self, plan: Plan) -> None:
        self._plan = plan
        if self._live and time.monotonic() >= self._next_redraw and len(self._unwritten) < 10_000:
            self._next_redraw = time.monotonic() + 0.2
            line = self._describe(plan)
            if line != self._live_line and _is_in_foreground():
                self._live_line = line
                self._unwritten += (_CLEAR_LINE + line).encode()
        self._write_some()

    def notice(self, text: str) -> None:
        self._add(printable(text))
        self._write_some()

    def problem(self, text: str) -> None:
        self.close()
        self._add(printable(text))
        self._write_all(self.summary_fd)

    def run_ended(self, run: Run, result: str) -> None:
        if result == "ok":
            if self._plan and (unstarted := self._plan.named(State.STOPPED)):
                self._add(f"not started, as end_after was reached: {some_of(unstarted, 10)}")
            rest = "" if run.whole else "; the jobs that were not left out are ok"
            after = f" after {took(time.monotonic() - self._began)}" if self._saw_all else ""
            self._add(f"run {run.id}: {painted(verdict(result, run.whole), self._colour)}{after}{rest}")
        else:
            self._add()
            self._write_all(1)
            for line in self._summary(run, result):
                self._add(line)
        self._write_all(1 if result == "ok" else self.summary_fd)

    def close(self) -> None:
        self._add()
        self._write_all(1)

    def _summary(self, run: Run, result: str) -> list[str]:
        state = runs.current(self.chain)
        if not state or state.run.id != run.id:
            return [f"run {run.id}: {result}"]
        reader, lines = RunReader(self.chain, state, Liveness()), []
        for name in reader.plan.named(*FAILURES)[:_MOST_LOGS]:
            job = reader.job(reader.plan.position[name])
            log = last_lines(reader.folder.log(name), _LOG_LINES)
            ending = f"; runs/{run.id}/{name}.log ends:" if log else ""
            lines += ["", f"{name} {painted(job.state, self._colour)}: {job.reason}{ending}"]
            lines += [f"  | {line}" for line in log]
        report = reader.report()
        advice = status.advice(report, self.command, way_to(self.chain.status))
        return [*lines, *[""] * bool(lines), status.headline(report, self._colour)[0], *advice]

    def _describe(self, plan: Plan) -> str:
        total, spent = plan.graph.count, time.monotonic() - self._began
        line = f"{total - plan.unsettled:,}/{total:,}  {show_duration(max(int(spent), 1))}"
        if plan.cancelled:
            line = "cancelling:"
        elif self._usual and self._usual > spent:
            line += f", about {show_duration(int(self._usual - spent) + 1)} left"
        if running := plan.running:
            line += f"  running {some_of(list(islice(running, 3)), total=len(running))}"
        else:
            line += f"  waiting: `{self.command} status` says why"
        with suppress(OSError):
            return printable(line)[: (os.get_terminal_size(1).columns or 80) - 1]
        return ""

    def _add(self, line: str | None = None) -> None:
        if self._live_line:
            self._unwritten += _CLEAR_LINE.encode()
            self._live_line, self._next_redraw = "", 0
        if line is not None:
            self._unwritten += f"{self._prefix() if line else ''}{line}\n".encode(errors="replace")

    def _prefix(self) -> str:
        return self._label

    def _write_some(self) -> None:
        # As much as is sure to fit: the descriptor is shared, so it can't be made non-blocking.
        while self._unwritten and select.select((), (1,), (), 0)[1]:
            self._write(1, 256 if self._live else select.PIPE_BUF)

    def _write_all(self, fd: int) -> None:
        while self._unwritten:
            select.select((), (fd,), ())
            self._write(fd, 1 << 16)

    def _write(self, fd: int, most: int) -> None:
        try:
            del self._unwritten[: os.write(fd, self._unwritten[:most])]
        except BlockingIOError:
            pass
        except OSError:
            self._unwritten.clear()


class Journal(Progress):
    """For a log that nobody watches: each line has its time."""

    def _prefix(self) -> str:
        return f"{notes.now_text()} {self._label}"


def _is_in_foreground() -> bool:
    with suppress(OSError):
        return os.tcgetpgrp(1) == os.getpgrp()
    return False


def _usual_duration(chain: Chain) -> float | None:
    recent = islice(History(chain, None).entries(), 50)
    durations = sorted([entry.duration for entry in recent if entry.is_good and entry.duration][:5])
    return durations[(len(durations) - 1) // 2] if durations else None
