import os
from contextlib import suppress


def processes_of(test_chain):
    """All that a test has started, however far they have detached."""
    tag, found = f"TEST_CHAIN={test_chain}".encode(), []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError), open(f"/proc/{pid}/environ", "rb") as file:
            if tag in file.read().split(b"\0"):
                found.append(int(pid))
    return found
