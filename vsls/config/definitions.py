"""From the tables to the definitions of a run, with every fault that shows before anything runs."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from glob import escape, iglob

from vsls.config.addresses import addresses_of
from vsls.config.commands import find_program, step_command
from vsls.config.environment import Environment, check_size
from vsls.config.items import MOST_JOBS, NAMES_A_FILE, OneText, slip
from vsls.config.tables import TOO_MANY_JOBS, Tables
from vsls.config.toml import Table
from vsls.config.variables import Unset, expand
from vsls.host.identity import is_this_host
from vsls.model import Definitions, Job, Run, Spec
from vsls.plan.graph import Graph
from vsls.text import quoted, safe_name

_SPEC_KEYS = frozenset(Spec._fields)
_EXPANDED_KEYS = frozenset({"cwd", "wait_for", "lock", "flock", "slurm", "env", "env_file"})
Items = list[tuple[str, str]]


def build(
    tables: Tables, environment: Environment, earlier: Definitions | None = None, thorough: bool = False
) -> Definitions:
    """`earlier` is what the same run had so far: its files are not searched for again."""
    return _Builder(tables, environment, earlier, thorough=thorough).build()


def outline(tables: Tables, root: str, check_steps: bool = True) -> Definitions:
    """The graph as far as it is known before a run: no files are searched for, and variables may be unset."""
    return _Builder(tables, Environment(root, Run(""), {}), None, outline=True).build(check_steps)


class _Builder:
    def __init__(
        self,
        tables: Tables,
        environment: Environment,
        earlier: Definitions | None,
        outline: bool = False,
        thorough: bool = False,
    ) -> None:
        self.outline, self.thorough = outline, thorough
        self.tables = tables
        self.faults = tables.faults
        self.environment = environment
        self.earlier = earlier
        self.graph = Graph()
        self.items_known = True
        self.good_steps: set[str] = set()

    def build(self, check_steps: bool = True) -> Definitions:
        tables, graph = self.tables, self.graph
        positions, count = {}, 0
        for name, table in tables.jobs.items():
            spec = Spec(**{key: value for key, value in table.items() if key in _SPEC_KEYS})
            positions[name] = graph.add_table(name, spec, self._items(name, table, spec))
            count += len(positions[name])
            if count > MOST_JOBS:
                self.faults.add(name, "", TOO_MANY_JOBS)
                self.faults.raise_any()
        try:
            for name, table in tables.jobs.items():
                self._link(name, table, positions[name])
                if check_steps:
                    self._check(name, table, positions[name])
            if not self.outline:
                self._check_notifiers()
            ends = [self._find("master", "end_after", name, None) for name in tables.master.get("end_after", ())]
        except OverflowError as error:
            self.faults.add("", "", f"{error}, the limit")
            self.faults.raise_any()
        jobs, new_position = graph.in_order(self._report_cycle)
        self.faults.raise_any()
        globbed = {name: table["each_file"] for name, table in tables.jobs.items() if "each_file" in table}
        return Definitions(jobs, tables.settings, [new_position[at] for at in ends if at is not None], globbed=globbed)

    def _items(self, name: str, table: Table, spec: Spec) -> Items | None:
        if "each_file" not in table:
            listed = table.get("each")
            if isinstance(listed, OneText) and os.path.isfile(os.path.join(self.environment.root, listed[0])):
                self.faults.add(name, "each", f"each: {slip(listed[0], NAMES_A_FILE)}")
            return [(item, "") for item in table["each"]] if "each" in table else None
        if self.outline:
            self.items_known = False
            return None
        if self.earlier and self.earlier.globbed.get(name) == table["each_file"]:
            return self._earlier_files[name]
        try:
            return self._files(name, table["each_file"], spec)
        except ValueError as error:
            self.faults.add(name, "each_file", f"each_file: {error}")
            self.items_known = False
            return []

    @cached_property
    def _earlier_files(self) -> dict[str, Items]:
        files = defaultdict(list)
        for job in self.earlier.jobs if self.earlier else ():
            if job.file:
                files[job.table].append((job.item or "", job.file))
        return files

    def _files(self, name: str, pattern: str, spec: Spec) -> Items:
        # Files that depend on the item can't have a say in finding it.
        env_file = [template for template in spec.env_file if not _mentions_item(template)]
        env = {key: template for key, template in spec.env.items() if not _mentions_item(template)}
        variables = self.environment.of(Job(name, name, Spec(env_file=env_file, env=env), ()))
        head, _, tail = pattern.partition("*")
        head, tail = expand(head, variables), expand("$$" + tail, variables)[1:]
        root = "" if head.startswith("/") else self.environment.root + "/"
        folder, start = os.path.split(root + head)
        prefix = os.path.join(os.path.realpath(folder), start)
        paths = sorted(iglob(escape(prefix) + "*" + escape(tail)))
        if not paths:
            raise ValueError(f"no file matches {quoted(pattern)}, which is searched before any job runs")
        items = [path[len(prefix) : len(path) - len(tail)] for path in paths]
        return [(item, head + item + tail) for item in items]

    def _link(self, name: str, table: Table, positions: range) -> None:
        if "after" not in table and "undoes" not in table:
            return
        templates = [("after", text) for text in table.get("after", ())]
        templates += [("undoes", table["undoes"])] if "undoes" in table else []
        if self.outline and "each" not in table:
            templates = [(key, text.partition(".")[0] if _mentions_item(text) else text) for key, text in templates]
        varies = any("$" in text for _, text in templates)
        found: list[int | None] = []
        for at in positions:
            job = self.graph.jobs[at]
            if varies or not found:
                try:
                    variables = {**self.environment.of(job), "VSLS_ITEM": safe_name(job.item or "")} if varies else {}
                    found = [self._find(name, key, expand(text, variables, True), job) for key, text in templates]
                except ValueError as error:
                    if not self.outline:
                        self.faults.add(name, "after", str(error))
                    return
            parents = [parent for parent in dict.fromkeys(found) if parent is not None]
            self.graph.link(at, parents, found[-1] if "undoes" in table else None)

    def _find(self, table: str, key: str, pattern: str, child: Job | None) -> int | None:
        try:
            return self.graph.find(pattern, child, "parent" if key == "after" else "job")
        except ValueError as error:
            if self.tables.all_parsed and (self.items_known or "." not in pattern):
                self.faults.add(table, key, str(error) if key == "after" else f"{key}: {error}")
            return None

    def _check(self, name: str, table: Table, positions: range) -> None:
        """Expand what the job will expand, and look at its step."""
        step = table.get("step", "")
        is_plain = _is_plain(table)
        if not positions or (is_plain and (not step or step in self.good_steps)):
            return
        spec = self.graph.jobs[positions[0]].spec
        if not is_this_host(spec.host):
            return
        if self.outline:
            spec = Spec(step="" if "$" in step or "/" not in step else step)
            step, table, positions = spec.step, {}, positions[:1]
        varies = any(map(_mentions_item, (step, *spec.env_file)))
        for at in positions if varies else positions[:1]:
            key = "env_file" if spec.env_file else "env"
            try:
                variables = self.environment.of(job := self.graph.jobs[at]._replace(spec=spec))
                for key in ("wait_for", "lock", "flock", "slurm", "args"):
                    values = [expand(template, variables) for template in table.get(key) or ()]
                if spec.env_file or spec.env or len(values) > 10:
                    check_size([spec.run, *values], variables)
                key = "cwd"
                # A parent may be what makes the directory.
                variables["PWD"] = self.environment.cwd_of(spec, variables)
                if not os.path.isdir(variables["PWD"]) and not (job.parents or spec.wait_for):
                    raise ValueError(f"cwd {quoted(spec.cwd)} is not a directory")
                key = "slurm"
                if spec.slurm is not None and not find_program("sbatch", variables):
                    raise ValueError("slurm is set, but there is no sbatch on the PATH")
                key = "step"
                if step and not self._may_be_made(job, variables):
                    step_command(self.environment.root, expand(step, variables), variables)
                    if "$" not in step and ("/" in step or is_plain):
                        self.good_steps.add(step)
            except ValueError as error:
                self.faults.add(name, key, f"step {step}: {error}" if key == "step" else str(error))

    def _may_be_made(self, job: Job, variables: dict[str, str]) -> bool:
        """Whether the step is a program that a parent may put on the PATH, as when it makes a virtualenv."""
        root, step = self.environment.root, job.spec.step
        if not job.parents or not re.fullmatch(r"[\w.+-]+", step) or os.path.lexists(f"{root}/{step}"):
            return False
        folders = filter(None, variables.get("PATH", "").split(":"))
        return any(os.path.join(variables["PWD"], folder).startswith(f"{root}/") for folder in folders)

    def _check_notifiers(self) -> None:
        for name, table in self.tables.notifiers.items():
            # A secret that this shell lacks must not keep the jobs from running; `check` insists on it.
            variables, cause = self.environment.of_notifier(table)
            try:
                addresses_of(table, variables)
            except ValueError as error:
                if self.thorough or not isinstance(error, Unset):
                    self.faults.add(f"notify.{name}", str(error).partition(":")[0], f"{error}{cause}")

    def _report_cycle(self, path: Sequence[Job]) -> None:
        jobs = [job for job in path if job.table]
        names = [job.name for job in (*jobs, jobs[0])]
        shown = names if len(names) <= 20 else [*names[:10], "...", *names[-3:]]
        self.faults.add(jobs[0].table, "after", "cycle: " + " -> ".join(shown))


def _is_plain(table: Table) -> bool:
    """Whether nothing but its step can be wrong."""
    args = table.get("args", ())
    return _EXPANDED_KEYS.isdisjoint(table) and len(args) <= 10 and not any("$" in arg or "~" in arg for arg in args)


def _mentions_item(template: str) -> bool:
    return "VSLS_ITEM" in template or "VSLS_FILE" in template or "VSLS_JOB" in template
