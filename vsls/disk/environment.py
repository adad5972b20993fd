"""The variables that a job sees."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache

from vsls.disk.files import read_bytes
from vsls.disk.sources import decode
from vsls.model import Job, Run, Spec
from vsls.pure.text import VARIABLE_NAME, expand, printable

LARGEST_ENV_FILE = 1 << 20


class Environment:
    """Later wins: what vsls was started in, `env_file`, `env`, the run's parameters, the VSLS_ variables."""

    def __init__(self, root: str, run: Run, parameters: Mapping[str, str]) -> None:
        self.root = root
        self.fixed = {
            **parameters,
            "VSLS_DIR": root,
            "VSLS_RUN": run.id,
            "VSLS_DATE": run.date,
            "VSLS_WINDOW_START": run.window_start,
            "VSLS_WINDOW_END": run.window_end,
            "VSLS_SINCE": run.since,
        }
        self._base = {**inherited(), **self.fixed}

    def of(self, job: Job) -> dict[str, str]:
        """Raises ValueError for an unset variable or a bad env_file."""
        own = {"VSLS_JOB": job.name, "VSLS_ITEM": job.item or "", "VSLS_ATTEMPT": "1"}
        if job.file:
            own["VSLS_FILE"] = os.path.join(self.root, job.file)
        variables = {**self._base, **own}
        for template in job.spec.env_file:
            for name, value in self._read(expand(template, variables), variables):
                if name not in own and name not in self.fixed:
                    variables[name] = value
        for name, template in job.spec.env.items():
            if name not in own and name not in self.fixed:
                variables[name] = expand(template, variables)
        return variables

    def of_table(self, name: str, env_file: Sequence[str], env: Mapping[str, str]) -> dict[str, str]:
        return self.of(Job(name, name, Spec(env_file=env_file, env=env), ()))

    def path(self, template: str, variables: Mapping[str, str]) -> str:
        return os.path.join(self.root, expand(template, variables))

    def _read(self, path: str, variables: Mapping[str, str]) -> list[tuple[str, str]]:
        try:
            bindings = _parse_env_file(read_bytes(os.path.join(self.root, path), LARGEST_ENV_FILE + 1))
            values: dict[str, str] = {}
            for name, value, literal in bindings:
                values[name] = value if literal else _interpolate(value, {**variables, **values})
        except (OSError, ValueError) as error:
            raise ValueError(f"env_file {printable(path)}: {getattr(error, 'strerror', error)}") from None
        return list(values.items())


@cache
def inherited() -> dict[str, str]:
    # Not os.environ, to which Python adds LC_CTYPE under cron's empty locale.
    pairs = (entry.partition("=") for entry in os.fsdecode(read_bytes("/proc/self/environ")).split("\0"))
    return {name: value for name, equals, value in pairs if name and equals and name != "VSLS_FILE"}


@lru_cache(maxsize=32)
def _parse_env_file(data: bytes) -> list[tuple[str, str, bool]]:
    """(name, value, whether it is literal). An error never quotes a line: it may hold a secret."""
    from io import StringIO

    from dotenv.parser import parse_stream

    if len(data) > LARGEST_ENV_FILE:
        raise ValueError("larger than 1 MB, the limit")
    bindings = []
    for binding in parse_stream(StringIO(decode(data), newline=None)):
        name, value, (text, line) = binding.key, binding.value, binding.original
        if name is None and not binding.error:
            continue
        if name is None or value is None or "\0" in value or not re.fullmatch(VARIABLE_NAME, name):
            blank_lines = text[: len(text) - len(text.lstrip())].count("\n")
            raise ValueError(f"line {line + blank_lines} is not NAME=value")
        bindings.append((name, value, "${" not in value or text.partition("=")[2].lstrip().startswith("'")))
    return bindings


def _interpolate(value: str, variables: Mapping[str, str]) -> str:
    from dotenv.variables import Variable, parse_variables

    parts = list(parse_variables(value))
    for part in parts:
        if isinstance(part, Variable) and part.default is None and part.name not in variables:
            raise ValueError("a value refers to a ${VARIABLE} that is not set; single quotes keep it as it is")
    return "".join(part.resolve(variables) for part in parts)
