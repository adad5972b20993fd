"""The real command, with faults let in from outside. The RIG variable holds JSON:

    now      the clock starts at this ISO time, and runs on
    skew     or is off by this many seconds
    leap     all timers move on by this many seconds once the test calls `leap`
    crash    [N, "one" or "all"]: SIGKILL before the Nth change to the filesystem, to that process or to all
    pause    {NAME: pattern}: the first matching operation waits until NAME.go exists
    fail     [pattern, errno name, times, "before" or "after" the operation took place]
    slow     [pattern, N, seconds]: the Nth matching operation takes that long
    without  names from hooks.py: take a rule out, to show that a test needs it

A pattern is searched for in the operation's name followed by its paths, as in "link DRAFT status/a_start".
"""

import errno
import fcntl
import json
import os
import re
import signal
import time
from contextlib import suppress
from datetime import datetime

import hooks
from procfs import processes_of

RIG = json.loads(os.environ["RIG"])
FOLDER = RIG["folder"]
CHANGES = ("link", "rename", "unlink", "mkdir", "rmdir", "symlink", "fsync", "posix_spawn", "create")
real_open = os.open


def count(name):
    """Counts across forks."""
    fd = real_open(f"{FOLDER}/{name}.{STARTED}", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    fcntl.flock(fd, fcntl.LOCK_EX)
    os.write(fd, b".")
    number = os.fstat(fd).st_size
    os.close(fd)
    return number


def is_first(name):
    with suppress(FileExistsError):
        os.close(real_open(f"{FOLDER}/{name}", os.O_CREAT | os.O_EXCL))
        return True
    return False


def crash(whom):
    is_first("crashed")
    if whom == "all":
        others = [pid for pid in processes_of(FOLDER) if pid != os.getpid()]
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in others:
                with suppress(ProcessLookupError):
                    os.kill(pid, number)
    os.kill(os.getpid(), signal.SIGKILL)


def rigged(name, operation):
    def call(*arguments, **keywords):
        kind = "create" if name == "open" and arguments[1] & os.O_CREAT else name
        text = " ".join([kind, *(path for path in arguments[:2] if isinstance(path, str))])
        if FOLDER in text:
            return operation(*arguments, **keywords)
        if "crash" in RIG and kind in CHANGES and count("changes") == RIG["crash"][0]:
            crash(RIG["crash"][1])
        for pause, pattern in RIG.get("pause", {}).items():
            if re.search(pattern, text) and is_first(f"{pause}.reached"):
                while not os.path.exists(f"{FOLDER}/{pause}.go"):
                    time.sleep(0.01)
        if "slow" in RIG and re.search(RIG["slow"][0], text) and count("slow") == RIG["slow"][1]:
            result = operation(*arguments, **keywords)
            is_first("slowed")
            time.sleep(RIG["slow"][2])
            return result
        if "fail" in RIG and re.search(RIG["fail"][0], text) and count("failures") <= RIG["fail"][2]:
            if RIG["fail"][3] == "after":
                operation(*arguments, **keywords)
            is_first("failed")
            number = getattr(errno, RIG["fail"][1])
            raise OSError(number, os.strerror(number), arguments[0])
        return operation(*arguments, **keywords)

    return call


STARTED = time.monotonic_ns()
if "now" in RIG or "skew" in RIG:
    real_time = time.time
    skew = RIG["skew"] if "skew" in RIG else datetime.fromisoformat(RIG["now"]).timestamp() - real_time()
    time.time = lambda: real_time() + skew
if "leap" in RIG:
    real_monotonic = time.monotonic
    time.monotonic = lambda: real_monotonic() + RIG["leap"] * os.path.exists(f"{FOLDER}/leap")
if RIG.keys() & {"crash", "pause", "fail", "slow"}:
    for name in (*CHANGES[:-1], "open", "listdir"):
        setattr(os, name, rigged(name, getattr(os, name)))
for name in RIG.get("without", ()):
    hooks.apply(name)

__import__("vsls.__main__")
