"""The job files read into tables whose keys and values are known to be of the right kind."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase

import tomli

from vsls.config import slurm, toml
from vsls.config.environment import PLACE
from vsls.config.items import LATE_KEYS, LIST_KEYS, MOST_JOBS, TOO_MANY_JOBS
from vsls.config.keys import JOB_KEYS, LONGEST_NAME, MASTER_KEYS, NAME, NOTIFIER_KEYS, Keys
from vsls.config.sources import Faults, Sources, decode
from vsls.config.toml import Table
from vsls.config.variables import as_wildcards, names_in
from vsls.host.zones import load_zone
from vsls.model import Settings
from vsls.plan.growth import combinations_in
from vsls.text import did_you_mean, quoted
from vsls.times.schedule import Schedule

_IS_NAME = re.compile(NAME).fullmatch
_EITHER = (("step", "run"), LIST_KEYS)
_SETTINGS_NAMES = ("default", "defaults", "settings", "config", "global", "options")
_NEEDS = {"wait_stable": "wait_for", "wait_timeout": "wait_for"}
_BEFORE_PLACE = frozenset(("after", "wait_for", "lock", "flock", "slurm"))
_NOTIFIER_NEEDS = {"smtp": "mail", "from": "mail", "format": "webhook", "first": "schedule", "skip_after": "schedule"}
_OTHER_NAMES = {
    **dict.fromkeys(("cmd", "command", "shell"), "run"),
    **dict.fromkeys(("depends", "depends_on", "deps", "needs", "parents", "requires"), "after"),
    **dict.fromkeys(("cores", "cpus", "threads"), "weight"),
    "script": "step",
}


class Tables:
    """Faults are collected in `faults`, not raised, so that later checks can add theirs."""

    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self.faults = Faults(sources)
        self.jobs: dict[str, Table] = {}
        self.master: Table = {}
        self.defaults: Table = {}
        self.notifiers: dict[str, Table] = {}
        self.all_parsed = not sources.unreadable  # else an unknown parent may stand in a broken file
        self.schedule: Schedule | None = None
        self._taken: dict[str, str] = {}
        self._items = 0
        for problem in sources.unreadable:
            self.faults.add("", "", *reversed(problem.split(": ", 1)))
        self._refuse_too_many()
        for file, data in sources.files.items():
            for name, table in self._parse(file, data).items():
                self._add(file, name, table)
        if not self.jobs and not self.faults:
            self.faults.add("", "", "no jobs: a job is a table such as [backup] in a file jobs/*.toml")
        self._refuse_both("master.defaults", self.defaults)
        for name, table in self.jobs.items():
            self.jobs[name] = self._complete_job(name, table)
        self._check_capacity()
        self._read_schedule()
        for name, table in self.notifiers.items():
            self._complete_notifier(f"notify.{name}", table)

    @property
    def settings(self) -> Settings:
        given = {key: value for key, value in self.master.items() if key in Settings._fields}
        keep_runs, keep_seconds = self.master.get("keep", (0, 0))
        return Settings(**given, keep_runs=keep_runs, keep_seconds=keep_seconds)

    def _refuse_too_many(self) -> None:
        """Before the slow parse, if the headers alone tell."""
        files = self.sources.files.values()
        if sum(data.count(b"[") for data in files) > MOST_JOBS:
            headers = sum(len(re.findall(rb"(?m)^\[(?!master\])[\w-]+\]\r?$", data)) for data in files)
            if headers > MOST_JOBS:
                self.faults.add("", "", TOO_MANY_JOBS)
                self.faults.raise_any()

    def _parse(self, file: str, data: bytes) -> Table:
        try:
            return toml.load(decode(data))
        except tomli.TOMLDecodeError as error:
            self.faults.add("", "", f"not valid TOML: {error.msg}", f"{file}:{error.lineno}")
        except (ValueError, RecursionError) as error:
            self.faults.add("", "", str(error), file)
        self.all_parsed = False
        return {}

    def _add(self, file: str, name: str, table: object) -> None:
        if not isinstance(table, dict):
            problem = f"write [{name}], not [[{name}]]" if isinstance(table, list) else "stands outside any [job]"
            self.faults.add(name, "", problem, file)
        elif name.lower() == "master":
            for key in [key for key in table if key.lower() == "defaults" and isinstance(table[key], dict)]:
                self._merge(file, "master.defaults", self.defaults, table.pop(key), JOB_KEYS)
            self._merge(file, "master", self.master, table, MASTER_KEYS)
        elif name.lower() == "notify":
            for notifier, keys in table.items():
                if not isinstance(keys, dict):
                    self.faults.add(name, notifier, "a notifier needs a name, as in [notify.oncall]", file)
                elif self._claim_name(file, f"notify.{notifier}", notifier):
                    self.notifiers[notifier] = self._read_keys(file, f"notify.{notifier}", keys, NOTIFIER_KEYS)
        elif self._claim_name(file, name, name):
            self.jobs[name] = self._read_keys(file, name, table, JOB_KEYS)
            each = self.jobs[name].get("each", "1")
            self._items += combinations_in(each) if isinstance(each, dict) else len(each)
            if self._items > MOST_JOBS:
                self.faults.add(name, "each", TOO_MANY_JOBS)
                self.faults.raise_any()

    def _claim_name(self, file: str, table: str, name: str) -> bool:
        if not _IS_NAME(name) or len(name) > LONGEST_NAME:
            rule = f"up to {LONGEST_NAME} letters, digits, _ and -, and begins with a letter or digit"
            self.faults.add(table, "", f"not a valid name: a name has {rule}", file)
        elif twin := self._taken.get(table.lower()):
            self.faults.add(table, "", f'duplicate of "{twin}" in {self.faults.file_of[twin, ""]}', file)
        else:
            self._taken[table.lower()], self.faults.file_of[table, ""] = table, file
            return True
        return False

    def _merge(self, file: str, name: str, into: Table, table: Table, keys: Keys) -> None:
        for key, value in self._read_keys(file, name, table, keys).items():
            if key in into:
                self.faults.add(name, key, f"{key}: also set in {self.faults.file_of[name, key]}", file)
            into[key], self.faults.file_of[name, key] = value, file

    def _read_keys(self, file: str, name: str, table: Table, keys: Keys) -> Table:
        known: Table = {}
        for written, value in table.items():
            key = written.lower()
            try:
                if key not in keys and keys is JOB_KEYS and isinstance(value, dict) and JOB_KEYS.keys() & value:
                    self.faults.add(f"{name}.{written}", "", "a name can't hold a dot; `each` makes such jobs", file)
                elif key not in keys:
                    self.faults.add(name, key, f"unknown key {quoted(written)}{self._hint(key, keys)}", file)
                elif key in known:
                    raise ValueError("given twice")
                else:
                    known[key] = keys[key][0].read(value)
            except ValueError as error:
                self.faults.add(name, key, f"{key}: {error}", file)
                if key in LIST_KEYS:
                    self.all_parsed = False
        return known

    def _hint(self, key: str, keys: Keys) -> str:
        if _OTHER_NAMES.get(key) in keys:
            return f', did you mean "{_OTHER_NAMES[key]}"?'
        for home, its_keys in (("[master]", MASTER_KEYS), ("a job or [master.defaults]", JOB_KEYS)):
            if key in its_keys and keys is not NOTIFIER_KEYS:
                return f": it belongs in {home}"
        return did_you_mean(key, keys) if len(self.faults) < 200 else ""

    def _refuse_both(self, name: str, table: Table) -> None:
        for keys in _EITHER:
            # An `each` table multiplies any other list.
            given = [key for key in keys if key in table and not isinstance(table[key], dict)]
            if len(given) > 1:
                advice = "keep one" + ", or name what each varies: each = { size = [1, 2] }" * (given[0] == "each")
                self.faults.add(name, given[1], f"has both {given[0]} and {given[1]}; {advice}")

    def _complete_job(self, name: str, own: Table) -> Table:
        self._refuse_both(name, own)
        if name.lower() in _SETTINGS_NAMES and own and own.keys().isdisjoint(("step", "run", "after")):
            self.faults.add(name, "", "this would be a job; settings go in [master], job keys in [master.defaults]")
        table = own
        if self.defaults:
            table = {**self.defaults, **own, "env": {**self.defaults.get("env", {}), **own.get("env", {})}}
            for keys in _EITHER:
                if not own.keys().isdisjoint(keys):
                    table = {key: value for key, value in table.items() if key in own or key not in keys}
            if own.get("slurm") is not None:
                table["slurm"] = slurm.merged(self.defaults.get("slurm") or (), own["slurm"])
            if "after" not in own and "after" in table:
                table["after"] = [parent for parent in table["after"] if parent.lower() != name.lower()]
        if (
            "slurm" in table
            and table.keys().isdisjoint(("step", "run"))
            and not ("slurm" in own and "only_if" in table)
        ):
            del table["slurm"]  # it has nothing to do there
        for key, needed in _NEEDS.items():
            if key in own and needed not in table and not self.faults.has(name, needed):
                self.faults.add(name, key, f"{key} needs {needed}")
        if "parallel" in own and table.keys().isdisjoint(LIST_KEYS) and self.all_parsed:
            self.faults.add(name, "parallel", "parallel needs each or another list; `slots` limits the whole chain")
        if "allow_empty" in own and table.keys().isdisjoint(LATE_KEYS) and self.all_parsed:
            self.faults.add(name, "allow_empty", "allow_empty needs each_file, each_line, each_row or each_of")
        for key in _BEFORE_PLACE.intersection(table) if "lock" in table or "parallel" in table else ():
            if any(PLACE in names_in(text) for text in table[key] or ()):
                self.faults.add(name, key, f"{key}: ${PLACE} is known only once the job has its locks")
        if "undoes" in table:
            if own.get("when", "always") != "always":
                self.faults.add(name, "when", 'a job with undoes is always when = "always"')
            table["when"] = "always"
        if table.get("when") == "failure" and not table.get("after") and "each_of" not in table:
            self.faults.add(name, "when", 'when = "failure" needs after: nothing is upstream of this job')
        return table

    def _check_capacity(self) -> None:
        """A count that no job goes by would limit nothing."""
        if "capacity" in self.master and not self.faults:
            locks = {name for table in self.jobs.values() for name in table.get("lock", ())}
            patterns = [as_wildcards(name) for name in locks if names_in(name)]
            for name in self.master["capacity"]:
                if name not in locks and not any(fnmatchcase(name, pattern) for pattern in patterns):
                    hint = did_you_mean(name, locks)
                    self.faults.add("master", "capacity", f"capacity: no job has lock = {quoted(name)}{hint}")
                elif twin := next((lock for lock in locks - {name} if lock.lower() == name.lower()), None):
                    self.faults.add("master", "capacity", f"capacity: {quoted(name)} is also written {quoted(twin)}")

    def _read_schedule(self) -> None:
        master = self.master
        if "schedule" not in master and "timezone" not in master:
            return
        try:
            zone = load_zone(master.get("timezone", ""))
        except ValueError as error:
            self.faults.add("master", "timezone", str(error))
            del master["timezone"]
            return
        if master.get("schedule"):
            self.schedule = Schedule(master["schedule"], zone, master.get("except", ()))

    def _complete_notifier(self, name: str, table: Table) -> None:
        if sum(way in table for way in ("mail", "webhook", "run")) != 1:
            self.faults.add(name, "", "needs exactly one of mail, webhook and run")
        for key, needed in _NOTIFIER_NEEDS.items():
            if key in table and needed not in table:
                self.faults.add(name, key, f"{key} needs {needed}")
        if "timezone" in table:
            try:
                load_zone(table["timezone"])
            except ValueError as error:
                self.faults.add(name, "timezone", str(error))
        table.setdefault("timezone", self.master.get("timezone", ""))
        table.setdefault("on", [] if "schedule" in table else ["fail", "late", "missed"])
        table.setdefault("log_lines", 0 if "webhook" in table else 20)
        table.setdefault("timeout", 20 if "webhook" in table else 600 if "run" in table else 1200)
        table["env_file"], table["env"] = self.defaults.get("env_file", []), self.defaults.get("env", {})


def schedule_in(sources: Sources) -> Schedule | None:
    """The chain's schedule, at a cost that doesn't grow with its jobs."""
    files = {file: data for file, data in sources.files.items() if b"schedule" in data.lower()}
    if files:  # the time zone may stand in another file
        files = {file: data for file, data in sources.files.items() if b"master" in data.lower()}
    for file, data in files.items():
        # Cutting can go wrong only inside a multi-line string, and then what is left doesn't parse.
        if len(data) > 50_000 and (found := re.findall(rb"(?mi)^\[master\].*(?:\n(?!\[).*)*", data)):
            files[file] = b"\n".join(found) + b"\n"
    return Tables(sources._replace(files=files)).schedule
