"""The variables that a job sees."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from vsls.config import env_files
from vsls.config.variables import Unset, expand, size_of, value_of
from vsls.errors import NoSuchFile
from vsls.model import Job, Run, Spec
from vsls.sharedfs.files import catch_up, read_bytes
from vsls.state.chain import RunFolder
from vsls.text import printable, some_of

OF_ITEM = ("VSLS_ITEM", "VSLS_FILE", "VSLS_JOB")  # these differ from item to item
PLACE = "VSLS_PLACE"  # a wrapper adds it to the job's variables once it has the locks


class Environment:
    """Later wins: what vsls was started in, `env_file`, `env`, the run's parameters, the VSLS_ and item's variables."""

    def __init__(self, root: str, run: Run, parameters: Mapping[str, str]) -> None:
        self.root, self.is_local = root, run.local
        self.fixed = {
            **parameters,
            "VSLS_DIR": root,
            "VSLS_RUN": run.id,
            "VSLS_DATE": run.date,
            "VSLS_WINDOW_START": run.window_start,
            "VSLS_WINDOW_END": run.window_end,
            "VSLS_SINCE": run.since,
            "VSLS_SCRATCH": RunFolder(root, run.id).scratch,
        }
        self._base = {**inherited(), **self.fixed}

    def of(self, job: Job, on_fault: Callable[[ValueError], object] | None = None, attempt: int = 1) -> dict[str, str]:
        """Raises ValueError for an unset variable or a bad env_file. With `on_fault`, it goes on without those."""
        own = {**job.variables, "VSLS_JOB": job.name, "VSLS_ITEM": job.item or "", "VSLS_ATTEMPT": str(attempt)}
        if job.spec.lock or job.spec.parallel:
            own.setdefault(PLACE, "0")
        if job.file:
            own["VSLS_FILE"] = os.path.join(self.root, job.file)
        variables = {**self._base, **own}
        if not job.spec.env_file and not job.spec.env:
            return variables
        layer = _Layer(variables, {*own, *self.fixed})
        for name, template in (*((None, path) for path in job.spec.env_file), *job.spec.env.items()):
            try:
                if name is None:
                    self.catch_up(job.spec, template, variables)
                    layer.read(self.root, expand(template, variables), on_fault)
                elif name not in layer.fixed:
                    layer.set(name, expand(template, variables))
            except ValueError as error:
                if not on_fault:
                    raise
                on_fault(error)
        return variables

    def of_notifier(self, table: Mapping[str, Any]) -> tuple[dict[str, str], str]:
        """What can be had, and what to add to an error if that is not all. A message may be about that very fault."""
        faults: list[ValueError] = []
        variables = self.of(Job("", "", Spec(env_file=table["env_file"], env=table["env"]), ()), faults.append)
        return variables, f" ({faults[0]})" if faults else ""

    def catch_up(self, spec: Spec, template: str, variables: Mapping[str, str]) -> None:
        """Before reading a file that a job on another host may just have made."""
        if template in spec.made_later:
            catch_up(self.path(template, variables))

    def cwd_of(self, spec: Spec, variables: Mapping[str, str]) -> str:
        return self.path(spec.cwd, variables) if spec.cwd else self.root

    def path(self, template: str, variables: Mapping[str, str]) -> str:
        return os.path.join(self.root, expand(template, variables))


def unless_unset(error: ValueError) -> None:
    """An `on_fault` for where some variables are yet to come."""
    if not isinstance(error, Unset):
        raise error


def what_items_have(job: Job, error: Exception) -> str:
    """To add to an error, in case it comes of a column's name that is mistyped."""
    if isinstance(error, Unset) and f"${PLACE} " in str(error):
        return "; only a job with lock or parallel has a place"
    names = [f"${name}" for name in job.variables if name != PLACE]
    return f"; its items have {some_of(names, 10)}" if isinstance(error, Unset) and names else ""


class _Layer:
    """Adds to `variables`, but never changes those that are `fixed`."""

    def __init__(self, variables: dict[str, str], fixed: set[str]) -> None:
        self.variables, self.fixed = variables, fixed
        self._room = os.sysconf("SC_ARG_MAX")

    def set(self, name: str, value: str) -> None:
        self._room -= len(value) - len(self.variables.get(name, ""))
        if self._room < 0:
            raise ValueError(_too_large())
        self.variables[name] = value

    def read(self, root: str, path: str, on_unset: Callable[[ValueError], object] | None) -> None:
        where = ""
        try:
            for line, name, value in env_files.read(os.path.join(root, path)):
                if name not in self.fixed:
                    where = f"line {line}: {name}: "
                    try:
                        self.set(name, value_of(value, self.variables, discreet=True))
                    except Unset as error:
                        if not on_unset:
                            raise
                        on_unset(Unset(f"env_file {printable(path)}: {where}{error}"))
        except (OSError, ValueError) as error:
            why = error.strerror if isinstance(error, OSError) else error
            kind = NoSuchFile if isinstance(error, FileNotFoundError) else ValueError
            raise kind(f"env_file {printable(path)}: {where}{why}") from None


def check_size(arguments: Sequence[str], variables: Mapping[str, str]) -> None:
    """Raises ValueError if Linux would start no program with these. Each takes a pointer and a NUL as well."""
    size = sum(map(size_of, (*arguments, *variables, *variables.values())))
    if size + 9 * len(arguments) + 10 * len(variables) + 4096 > os.sysconf("SC_ARG_MAX"):
        raise ValueError(_too_large())


def _too_large() -> str:
    most = os.sysconf("SC_ARG_MAX")
    return f"the variables and arguments together are more than the {most:,} bytes that Linux passes to a program"


@cache
def inherited() -> dict[str, str]:
    # Not os.environ, to which Python adds LC_CTYPE under cron's empty locale.
    pairs = (entry.partition("=") for entry in os.fsdecode(read_bytes("/proc/self/environ")).split("\0"))
    return {name: value for name, equals, value in pairs if name and equals and name not in ("VSLS_FILE", PLACE)}
