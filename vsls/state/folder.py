"""Finding what a command is for: one chain, or a folder that has chains directly in it."""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property, partial
from typing import Generic, TypeVar

from vsls.errors import UsageError, VslsError
from vsls.host.lookouts import Lookouts
from vsls.sharedfs.access import Access
from vsls.sharedfs.files import Files
from vsls.state.chain import Chain
from vsls.text import printable, show_duration, some_of

T = TypeVar("T")
MOST_CHAINS = 10_000
PATIENCE = 5  # seconds; monitors give a plugin 10
_OPEN_TO_ALL = "everyone may write to it, so it counts only as the current directory or with -C"


class NoChain(Exception):
    """An entry of a folder is something else."""


class Folder:
    def __init__(self, root: str) -> None:
        self.root = root
        self.state = f"{root}/.vsls-serve"  # with .vsls it would be a chain
        self.drafts, self.serve_locks, self.serve_log = (f"{self.state}/{name}" for name in ("drafts", "locks", "log"))

    @cached_property
    def files(self) -> Files:
        return Files(self.root, Access.to(self.root))

    def make_folders(self) -> None:
        for folder in (self.state, self.drafts):
            self.files.make_folder(folder)

    def names(self) -> list[str]:
        """Those that may be chains, links last. It looks into none."""
        with os.scandir(self.root) as entries:
            found = [(entry.is_symlink(), entry.name) for entry in entries if entry.is_symlink() or entry.is_dir()]
        if len(found) > MOST_CHAINS:
            raise UsageError(f"{self.root} is no chain, and has more than {MOST_CHAINS:,} folders, the limit")
        return [name for _, name in sorted(found) if name[0] != "." and name != "lost+found"]

    def root_of(self, name: str) -> str:
        """Raises NoChain, or the reason why there is no telling."""
        path = f"{self.root}/{name}"
        try:
            status = os.stat(f"{path}/.")
        except NotADirectoryError:
            raise NoChain from None
        except OSError as error:
            raise VslsError(f"{path}: {error.strerror}") from None
        if not is_chain(path):
            raise NoChain
        if status.st_mode & stat.S_IWOTH:
            raise VslsError(f"{path}: {_OPEN_TO_ALL}")
        root = os.path.realpath(path) if os.path.islink(path) else path
        if root != path and os.path.dirname(root) == self.root and os.path.basename(root)[0] != ".":
            raise NoChain  # it counts under its own name
        return root

    def has_chains(self) -> bool:
        lookouts: Lookouts[str] = Lookouts()
        answers = lookouts.ask({name: partial(self.root_of, name) for name in self.names()}, 0.5)
        return any(isinstance(answer, str) for _, answer in answers) or bool(lookouts.unanswered)

    def asking_for_one(self) -> UsageError:
        names = [name for name, answer in Survey(self, lambda _: None, 2).all() if answer is None]
        shown = printable(some_of(names, 20))
        return UsageError(f"{self.root} is a folder of chains; choose one with -C or cd: {shown}")


class Survey(Generic[T]):
    """One look at each chain of a folder. The answer for a chain that is unreadable or hangs is an exception."""

    def __init__(self, folder: Folder, look: Callable[[Chain], T], patience: float = PATIENCE) -> None:
        self._folder, self._look, self._patience = folder, look, patience
        self._lookouts: Lookouts[T] = Lookouts()
        self._name_of: dict[str, str] = {}  # by the real path, so that a chain that is linked twice counts once

    def ask(self, names: Iterable[str], patience: float = 0) -> list[tuple[str, T | Exception]]:
        """Those that answer soon, or have answered since the last call."""
        answers = self._lookouts.ask({name: partial(self._look_at, name) for name in names}, patience)
        return [(name, answer) for name, answer in answers if not isinstance(answer, NoChain)]

    def silent(self, seconds: float = 0) -> list[tuple[str, Exception]]:
        error = VslsError(f"no answer within {show_duration(self._patience)}; its filesystem may hang")
        return [
            (name, error) for name, since in self._lookouts.unanswered.items() if time.monotonic() >= since + seconds
        ]

    def all(self) -> list[tuple[str, T | Exception]]:
        """By name."""
        return sorted([*self.ask(self._folder.names(), self._patience), *self.silent()], key=lambda answer: answer[0])

    def _look_at(self, name: str) -> T:
        root = self._folder.root_of(name)
        if (twin := self._name_of.setdefault(root, name)) != name and self._still_leads_to(twin, root):
            raise NoChain
        self._name_of[root] = name
        return self._look(Chain(root))

    def _still_leads_to(self, name: str, root: str) -> bool:
        with suppress(NoChain, VslsError):
            return self._folder.root_of(name) == root
        return False


def find(directory: str | None) -> Chain | Folder:
    # As after `cd`. A run then stays where it began, even if a link on the way is switched.
    start = root = os.path.realpath(directory or ".")
    passed_over = ""
    while True:
        if is_chain(root):
            if root == start or not is_open_to_all(root):
                return Chain(root)
            passed_over = f" ({root}: {_OPEN_TO_ALL})"
        if directory or root == "/":
            break
        root = os.path.dirname(root)
    if os.path.isdir(start) and not os.access(start, os.X_OK):
        raise UsageError(f"{start}: Permission denied")
    with suppress(OSError):
        if is_open_to_all(start):
            passed_over = " (everyone may write to it, so it is not searched for chains)"
        elif Folder(start).has_chains():
            return Folder(start)
    where = f"in {start}" if directory else f"in or above {start}"
    raise UsageError(f"there is no jobs/ folder {where}{passed_over}; `vsls init` makes a chain")


def find_chain(directory: str | None) -> Chain:
    if isinstance(found := find(directory), Folder):
        raise found.asking_for_one()
    return found


def is_chain(root: str) -> bool:
    # A run can be watched and cancelled while jobs/ is being replaced.
    return os.path.isdir(f"{root}/jobs") or os.path.isdir(f"{root}/.vsls")


def is_open_to_all(folder: str) -> bool:
    return bool(os.stat(folder).st_mode & stat.S_IWOTH)
