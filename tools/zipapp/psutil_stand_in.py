"""Takes the place of psutil's compiled part, which a zip can't load. What vsls asks of psutil, it reads from /proc."""

import os

version = 722  # psutil refuses any but its own; see requirements.txt
net_if_addrs = None


def getpagesize() -> int:
    return os.sysconf("SC_PAGE_SIZE")


def check_pid_range(pid: int) -> None:
    pass
