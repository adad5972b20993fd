"""How long to go on trying after an error from the system."""

from __future__ import annotations

import errno
import time

from vsls.sharedfs.files import NO_SPACE

NO_PROCESS = (errno.EAGAIN, errno.ENOMEM, errno.ENFILE)


class Patience:
    """Space and processes are waited for without end, and anything else for a while."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """It has worked."""
        self._failures, self._since = 0, 0.0

    def allows(self, number: int | None, seconds: float, tries: int = 1) -> bool:
        """Whether to try again after this errno. Other errors get `seconds`, and at least so many `tries`."""
        if number in NO_SPACE or number in NO_PROCESS:
            return True
        self._failures, self._since = self._failures + 1, self._since or time.monotonic()
        return self._failures < tries or time.monotonic() - self._since < seconds
