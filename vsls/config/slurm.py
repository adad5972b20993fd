"""sbatch options, from the `slurm` key and from a step's #SBATCH lines. Each becomes one word: --name=value."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from vsls.config.commands import step_command
from vsls.config.environment import Environment, inherited
from vsls.config.variables import expand
from vsls.model import Job
from vsls.sharedfs.files import read_bytes
from vsls.text import printable, quoted


def _by_letter(text: str) -> dict[str, str]:
    return dict(pair.split("=") for pair in text.split())


_FLAG_LETTERS = _by_letter("h=help H=hold k=no-kill O=overcommit Q=quiet s=oversubscribe v=verbose V=version W=wait")
_LETTERS = _FLAG_LETTERS | _by_letter(
    "a=array A=account b=begin B=extra-node-info c=cpus-per-task C=constraint d=dependency D=chdir e=error "
    "F=nodefile G=gpus i=input J=job-name L=licenses m=distribution M=clusters n=ntasks N=nodes o=output "
    "p=partition q=qos S=core-spec t=time w=nodelist x=exclude"
)
# These never take the next word for their value.
_FLAGS = {*_FLAG_LETTERS.values(), "contiguous", "exclusive", "get-user-env", "nice", "no-requeue", "propagate"}
_FLAGS |= {"ignore-pbs", "parsable", "reboot", "spread-job", "use-min-nodes"}
_OURS_TO_DO = "vsls submits and follows each job itself"
_REFUSED = {
    "array": 'write each = "1..10" instead, and the step finds its number in $VSLS_ITEM',
    "requeue": "write retries = 2 instead",
    "input": 'write run = "COMMAND <FILE" instead',
    "job-name": "vsls names it after the job",
    **dict.fromkeys(("wait", "wrap", "test-only", "clusters", "help", "usage", "version"), _OURS_TO_DO),
}
_REFUSED_VARIABLES = ("SBATCH_ARRAY_INX", "SBATCH_WAIT", "SBATCH_CLUSTERS")
_OURS = {"job-name", "output", "error", "open-mode", "no-requeue", "parsable", "quiet"}
# sbatch refuses two of a group together.
_EXCLUSIVE = (
    {"mem", "mem-per-cpu", "mem-per-gpu"},
    {"cpus-per-task", "cpus-per-gpu"},
    {"exclusive", "oversubscribe"},
    {"core-spec", "thread-spec"},
    {"bb", "bbf"},
    *({"ntasks-per-gpu", other} for other in ("gpus-per-task", "gpus-per-socket", "ntasks-per-node", "tres-per-task")),
    *({"hint", other} for other in ("ntasks-per-core", "threads-per-core", "extra-node-info")),
)
_KNOWN = {"gres", "signal", *_LETTERS.values()}.union(_FLAGS, _OURS, *_EXCLUSIVE)
_LONGEST_HEAD = 1 << 16


class Demands(NamedTuple):
    """What a job asks of Slurm. Jobs that ask the same can go in one array."""

    table: str
    options: tuple[str, ...]
    directives: tuple[str, ...]  # kept apart, as the SBATCH_ variables rank between the two

    def value(self, name: str) -> str:
        values = [option.partition("=")[2] for option in (*self.directives, *self.options) if _name_of(option) == name]
        return values[-1] if values else ""


def demands_of(job: Job, environment: Environment, variables: Mapping[str, str]) -> Demands:
    """Raises ValueError for an option that vsls can't work with."""
    if refused := list(filter(inherited().get, _REFUSED_VARIABLES)):
        raise ValueError(f"the variable {refused[0]} can't be used: {_OURS_TO_DO}; unset it")
    expanded = (_expanded(option, variables) for option in options_in(tuple(job.spec.slurm or ())))
    options = [option for text in expanded if text for option in _as_options(options_in((text,)))]
    directives = _not_replaced(_directives_of(job, environment, variables), options)
    return Demands(job.table, _without_ours(options), _without_ours(directives))


@lru_cache(maxsize=256)
def options_in(texts: tuple[str, ...]) -> list[str]:
    """The key's list. Its variables are not yet expanded, so a variable's value never becomes a second option."""
    words = []
    for text in texts:
        flag, _, value = text.strip().partition(" ")
        words += [flag, value.strip()] if value and re.fullmatch(r"-[\w-]+", flag) else [text.lstrip()]
    options = _paired(words)
    for option in options:
        if re.fullmatch(r"--(?!comment)[\w-]+=[^\s$]+ +--[a-z].*", option):
            raise ValueError(f'{quoted(option)} is taken as one option; write a list, as in ["--time=5", "--mem=1G"]')
    _as_options(option for option in options if not option.startswith("$"))
    return options


def merged(defaults: Sequence[str], own: Sequence[str]) -> list[str]:
    return [*_not_replaced(defaults, own), *own]


def _not_replaced(lower: Sequence[str], upper: Sequence[str]) -> list[str]:
    names = set(filter(None, map(_name_of, upper)))
    replaced = names.union(*(group for group in _EXCLUSIVE if not group.isdisjoint(names)))
    return [option for option in lower if _name_of(option) not in replaced]


def _without_ours(options: Iterable[str]) -> tuple[str, ...]:
    return tuple(option for option in options if _name_of(option) not in _OURS)


@lru_cache(maxsize=256)
def _name_of(option: str) -> str:
    """In full: sbatch takes any beginning that fits only one."""
    name = option[2:].partition("=")[0] if option.startswith("--") else ""
    fitting = [known for known in _KNOWN if known.startswith(name)]
    return fitting[0] if len(fitting) == 1 else name


def _paired(words: Sequence[str]) -> list[str]:
    options: list[str] = []
    for word in words:
        last = options[-1] if options else ""
        if not word.startswith("-") and re.fullmatch(r"--[\w-]+", last) and _name_of(last) not in _FLAGS:
            options[-1] += f"={word}"
        else:
            options += _spelled_out(word)
    return options


def _spelled_out(word: str) -> list[str]:
    """-Hpshort is --hold and --partition=short."""
    if not word.startswith("-") or word[1:2] not in _LETTERS:
        return [word]
    name, rest = _LETTERS[word[1]], word[2:]
    if rest and word[1] in _FLAG_LETTERS and name != "no-kill":
        return [f"--{name}", *_spelled_out(f"-{rest}")]
    return [f"--{name}={rest}" if rest else f"--{name}"]


def _as_options(words: Iterable[str]) -> list[str]:
    """Raises for what sbatch would take for a script, and for the options that would hide the job from us."""
    options = list(words)
    for option in options:
        if not option.startswith("-") or not option.strip("-"):
            raise ValueError(f'expected sbatch options such as "--time=10", not {quoted(option)}')
        for name, why in _REFUSED.items():
            if option.startswith("--") and name.startswith(option[2:].partition("=")[0]):
                raise ValueError(f"{quoted(option)} can't be used: {why}")
        if _name_of(option) == "dependency" and "singleton" in option:
            raise ValueError(f"{quoted(option)} can't be used: no two submissions share a name; write a lock")
    return options


def _expanded(option: str, variables: Mapping[str, str]) -> str:
    name, equals, value = option.partition("=")
    return expand(option, variables) if "$" in name else name + equals + expand(value, variables)


def _directives_of(job: Job, environment: Environment, variables: Mapping[str, str]) -> list[str]:
    spec, text = job.spec, job.spec.run
    if spec.step:
        with suppress(OSError, ValueError):  # the node will say what is wrong with it
            environment.catch_up(spec, spec.step, variables)
            path = step_command(environment.root, expand(spec.step, variables), variables)[-1]
            text = os.fsdecode(read_bytes(path, _LONGEST_HEAD))
    try:
        return _directives_in(text) if "#SBATCH" in text else []
    except ValueError as error:
        raise ValueError(f"#SBATCH in {printable(spec.step) or 'run'}: {error}") from None


@lru_cache(maxsize=16)
def _directives_in(script: str) -> list[str]:
    """As sbatch reads them: from the first column, and up to the first command."""
    words = []
    for line in script.removeprefix("\ufeff").split("\n"):
        if line.strip() and not line.lstrip().startswith("#"):
            break
        if line.startswith("#SBATCH"):
            words += shlex.split(line.removeprefix("#SBATCH"), comments=True)
    return _as_options(_without_ours(_paired(words)))
