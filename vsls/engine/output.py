"""A step's way to its log: a pipe, which the wrapper empties.

Given the file itself, a step would wipe it with `>/dev/stderr`. But a pipe needs a reader for as long as anybody
writes. So a small shell stands by, and takes over if the wrapper dies or the step leaves a daemon behind.
"""

from __future__ import annotations

import fcntl
import mmap
import os
import signal
from collections import deque
from contextlib import suppress

from vsls.host.processes import STANDBY
from vsls.host.signals import has_ended
from vsls.host.tags import remove_tag
from vsls.sharedfs.files import NO_SPACE, SYSTEM_PATH, Files, close_quietly
from vsls.state.chain import RunFolder
from vsls.text import printable

_PIECE = 1 << 18
_USUAL_PIPE, _LARGE_PIPE = 1 << 16, 1 << 20  # large ones are rationed, so only a job that needs one gets it
_MOST_UNWRITTEN = 8 << 20  # kept while the disk is full; beyond that the step waits
_SET_PIPE_SIZE = 1031  # F_SETPIPE_SZ, which Python 3.9 does not name
# It waits for descriptor 3 to close, and then finds the name of the job on 4. A full disk ends only one cat.
_STANDBY_SCRIPT = """trap '' HUP INT TERM; cd /; read -r _ <&3; read -r job <&4 || exit
command exec >>"$1/$job.log"; until cat; do [ $? -lt 126 ] || exit; done"""


class _Pipe:
    """It serves one job after another, until something outlives its job."""

    def __init__(self) -> None:
        first, writer = os.pipe()
        os.close(writer)
        self.reader = os.open(f"/proc/self/fd/{first}", os.O_RDONLY | os.O_NONBLOCK)
        os.close(first)
        fcntl.fcntl(self.reader, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(self.reader, fcntl.F_SETFL, os.O_NONBLOCK | os.O_ASYNC)  # SIGIO says that there is output
        self.lifeline, self.job_note = os.pipe(), os.pipe()
        self.standby = 0

    def open(self, flags: int) -> int:
        return os.open(f"/proc/self/fd/{self.reader}", flags)

    def post_standby(self, folder: str) -> None:
        """If no process can be had for it, the job goes on without."""
        if self.standby and not has_ended(self.standby):
            return
        self.standby = 0
        with suppress(OSError), open(self.open(os.O_RDONLY), "rb", buffering=0) as reader:
            given = (reader.fileno(), self.lifeline[0], self.job_note[0])
            # By way of higher numbers, since one of these may be 3 or 4 itself.
            moves = [*((fd, max(given) + 1 + at) for at, fd in enumerate(given))]
            moves += [(above, place) for (_, above), place in zip(moves, (0, 3, 4))]
            self.standby = os.posix_spawn(
                "/bin/sh",
                [STANDBY, "-c", _STANDBY_SCRIPT, STANDBY, folder],
                {"PATH": f"{SYSTEM_PATH}:{os.environ.get('PATH', '')}"},
                file_actions=[(os.POSIX_SPAWN_DUP2, *move) for move in moves],
                setpgroup=0,
            )
            remove_tag(self.standby)

    def close(self) -> None:
        for fd in (self.reader, *self.job_note, *self.lifeline):
            os.close(fd)


class Output:
    def __init__(self, files: Files, folder: RunFolder) -> None:
        self._files, self._folder = files, folder
        self._pipe: _Pipe | None = None
        self._left_running: list[int] = []
        self._buffer: memoryview | None = None
        self._log = self.writer = -1
        self._unwritten: deque[bytes] = deque()
        self._backlog = self._copied = 0
        self._job = self.loss = ""

    def begin(self, job: str) -> bool:
        """True if the log has something in it already."""
        self._pipe = self._pipe or _Pipe()
        self._log = self._files.open_log(self._folder.log(job))
        self.writer = self._pipe.open(os.O_WRONLY)
        os.write(self._pipe.job_note[1], f"{job}\n".encode())
        self._job, self._copied, self.loss = job, 0, ""
        return os.lseek(self._log, 0, os.SEEK_END) > 0

    def guard(self) -> None:
        """After the step has its process, which matters more where processes are scarce."""
        assert self._pipe
        self._pipe.post_standby(self._folder.path)

    def copy(self) -> int | None:
        """As much as the pipe can hold. Returns how much that was, or None if nobody can write any more."""
        assert self._pipe
        self.catch_up()
        buffer = self._buffer = self._buffer or memoryview(mmap.mmap(-1, _PIECE))
        before = self._copied
        try:
            while self._copied - before <= _LARGE_PIPE and (self._backlog < _MOST_UNWRITTEN or self.writer < 0):
                if not (size := os.readv(self._pipe.reader, (buffer,))):
                    return None
                self._append(buffer[:size])
        except BlockingIOError:
            pass
        finally:
            if before < _USUAL_PIPE // 2 <= self._copied:
                self._resize(_LARGE_PIPE)
        return self._copied - before

    def note(self, text: str) -> None:
        self.copy()
        self._append(f"vsls: {printable(text)}\n".encode(errors="replace"))

    def flush(self) -> None:
        """Makes the client of a shared filesystem write back, for `log -f` on another host."""
        if self._log >= 0:
            close_quietly(os.dup(self._log))

    def catch_up(self) -> bool:
        """True if nothing waits for space."""
        while self._unwritten:
            piece = self._unwritten.popleft()
            rest = self._write(piece)
            self._backlog -= len(piece) - len(rest)
            if rest:
                self._unwritten.appendleft(bytes(rest))
                return False
        return True

    def end_step(self) -> None:
        """Take in the rest. What a process that is still there writes later is for the standby."""
        pipe = self._pipe
        if not pipe or self.writer < 0:
            return
        os.close(self.writer)
        self.writer = -1
        if self.copy() is None:
            os.read(pipe.job_note[0], 4096)
            if self._copied >= _USUAL_PIPE // 2:
                self._resize(_USUAL_PIPE)
        else:
            self.guard()
            self._left_running = [pid for pid in (*self._left_running, pipe.standby) if pid and not has_ended(pid)]
            self._pipe = None
            pipe.close()

    def end(self) -> None:
        self.end_step()
        if self._unwritten:
            self._unwritten.clear()
            self._backlog, self.loss = 0, "the disk was full"
        if self._log >= 0:
            close_quietly(self._log)
        self._log = -1

    def close(self) -> None:
        if self._pipe and self._pipe.standby:
            with suppress(OSError):
                os.kill(self._pipe.standby, signal.SIGKILL)
                os.waitpid(self._pipe.standby, 0)

    def _append(self, data: bytes | memoryview) -> None:
        # A tidy `find` may have taken the log away while it was empty.
        with suppress(OSError):
            if not self._copied and not os.fstat(self._log).st_nlink:
                os.dup2(fresh := self._files.open_log(self._folder.log(self._job)), self._log, inheritable=False)
                os.close(fresh)
        self._copied += len(data)
        if rest := data if self._unwritten else self._write(data):
            self._unwritten.append(bytes(rest))
            self._backlog += len(rest)

    def _write(self, data: bytes | memoryview) -> bytes | memoryview:
        """Returns what found no space."""
        try:
            while data:
                data = data[os.write(self._log, data) :]
        except OSError as error:
            if error.errno in NO_SPACE:
                return data
            self.loss = error.strerror or "an error"
        return b""

    def _resize(self, size: int) -> None:
        assert self._pipe
        with suppress(OSError):
            fcntl.fcntl(self._pipe.reader, _SET_PIPE_SIZE, size)
