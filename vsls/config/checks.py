"""The faults of a job that show before it runs: what it will expand, its env files, its directory and its step."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from vsls.config.commands import find_program, step_command
from vsls.config.environment import OF_ITEM, Environment, check_size, inherited, unless_unset, what_items_have
from vsls.config.slurm import demands_of
from vsls.config.sources import Faults
from vsls.config.variables import expand, names_in
from vsls.errors import NoSuchFile
from vsls.host.identity import is_this_host
from vsls.model import Job, Recipe, Spec
from vsls.text import quoted

_EXPANDED = ("wait_for", "lock", "flock", "slurm", "args")
_IF_MADE = "; if it is made during the run, keep it under $VSLS_SCRATCH or name it in wait_for"


def made_later(spec: Spec, environment: Environment) -> list[str]:
    """Those of a job's step and env files that need not exist when the run begins."""
    templates = [*filter(None, [spec.step]), *spec.env_file]
    if not spec.wait_for and not any("$" in template for template in templates):
        return []
    variables = environment.of(Job("", "", spec, ()), lambda _: None)

    def path_of(template: str) -> str:
        with suppress(ValueError):
            return os.path.normpath(environment.path(template, variables))
        spelled = re.sub(r"\$\{?VSLS_SCRATCH\b\}?", lambda _: variables["VSLS_SCRATCH"], template)
        return os.path.normpath(os.path.join(environment.root, spelled))

    awaited = [path_of("$VSLS_SCRATCH"), *map(path_of, spec.wait_for)]
    paths = zip(templates, map(path_of, templates))
    return [
        template
        for template, path in paths
        if any(f"{path}/".startswith(f"{other}/") or fnmatchcase(path, other) for other in awaited)
    ]


class Checks:
    def __init__(self, environment: Environment, faults: Faults) -> None:
        self._environment, self._faults = environment, faults
        self._good_steps: set[str] = set()

    def check_items(self, jobs: Sequence[Job]) -> None:
        """The jobs of one table."""
        spec = jobs[0].spec
        own = {*OF_ITEM, *jobs[0].variables, *spec.env}
        varies = len(jobs) > 1 and any(names_in(template) & own for template in (spec.step, *spec.env_file))
        for job in jobs if varies else jobs[:1]:
            self.check(job)

    def check(self, job: Job, is_unknown: Callable[[str], bool] = lambda _: False) -> None:
        """A text that `is_unknown` can't be expanded yet."""
        spec, environment = job.spec, self._environment
        is_plain = _is_plain(spec)
        if (is_plain and (not spec.step or spec.step in self._good_steps)) or not is_this_host(spec.host):
            return
        key = "env_file" if spec.env_file else "env"
        if later := set(spec.made_later).intersection(spec.env_file):
            job = job._replace(spec=spec._replace(env_file=[one for one in spec.env_file if one not in later]))

        try:
            variables = environment.of(job, unless_unset if later or spec.unlisted else None)
            if later:
                is_unknown = _or_unset(is_unknown, variables)
            for key in _EXPANDED:
                values = [expand(one, variables) for one in getattr(spec, key) or () if not is_unknown(one)]
            if spec.env_file or spec.env or len(values) > 10:
                check_size([spec.run, *values], variables)
            key = "cwd"
            variables["PWD"] = environment.root if is_unknown(spec.cwd) else environment.cwd_of(spec, variables)
            # A parent may be what makes the directory.
            if not os.path.isdir(variables["PWD"]) and not (job.parents or spec.wait_for or _is_scratch(variables)):
                raise ValueError(f"cwd {quoted(spec.cwd)} is not a directory")
            key = "slurm"
            if spec.slurm is not None:
                self._check_slurm(job, variables, is_unknown)
            key, step = "step", spec.step
            if step and step not in spec.made_later and not is_unknown(step) and not self._may_be_made(job, variables):
                step_command(environment.root, expand(step, variables), variables)
                if "$" not in step and ("/" in step or is_plain):
                    self._good_steps.add(step)
        except ValueError as error:
            text = f"step {spec.step}: " * (key == "step") + str(error) + _IF_MADE * isinstance(error, NoSuchFile)
            self._faults.add(job.table, key, text + what_items_have(job, error))

    def check_source(self, job: Job, recipe: Recipe) -> None:
        """The path that a list comes from."""
        try:
            if names_in(recipe.source) & {"VSLS_ITEM", "VSLS_FILE", *recipe.each}:
                raise ValueError("a list can't depend on its own items")
            if not job.spec.made_later and is_this_host(job.spec.host):
                expand(recipe.source, self._environment.of(job, lambda _: None))
        except ValueError as error:
            self._faults.add(job.table, recipe.key, f"{recipe.key}: {error}")

    def _check_slurm(self, job: Job, variables: dict[str, str], is_unknown: Callable[[str], bool]) -> None:
        spec = job.spec
        known = [option for option in spec.slurm or () if not is_unknown(option)]
        step = "" if spec.step in spec.made_later or is_unknown(spec.step) else spec.step
        demands_of(job._replace(spec=spec._replace(slurm=known, step=step)), self._environment, variables)
        if not find_program("sbatch", inherited(), also="" if "PATH" in inherited() else os.defpath):
            raise ValueError("slurm is set, but there is no sbatch on the PATH; `vsls start --local` does without")

    def _may_be_made(self, job: Job, variables: dict[str, str]) -> bool:
        """Whether the step is a program that a parent may put on the PATH, as when it makes a virtualenv."""
        root, step = self._environment.root, job.spec.step
        if not job.parents or not re.fullmatch(r"[\w.+-]+", step) or os.path.lexists(f"{root}/{step}"):
            return False
        folders = filter(None, variables.get("PATH", "").split(":"))
        return any(os.path.join(variables["PWD"], folder).startswith(f"{root}/") for folder in folders)


def _or_unset(is_unknown: Callable[[str], bool], variables: dict[str, str]) -> Callable[[str], bool]:
    return lambda template: is_unknown(template) or not names_in(template).issubset(variables)


def _is_scratch(variables: dict[str, str]) -> bool:
    return variables["PWD"].rstrip("/") == variables["VSLS_SCRATCH"]


def _is_plain(spec: Spec) -> bool:
    """Whether nothing but its step can be wrong."""
    if spec.cwd or spec.wait_for or spec.lock or spec.flock or spec.env or spec.env_file or spec.slurm is not None:
        return False
    return len(spec.args) <= 10 and not any("$" in arg or "~" in arg for arg in spec.args)
