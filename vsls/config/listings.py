"""What the list keys of each table amount to: items that are known now, or where they will come from."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from vsls.config.environment import Environment
from vsls.config.items import LATE_KEYS, LIST_KEYS, MOST_JOBS, NAMES_A_FILE, TOO_MANY_JOBS, OneText, slip
from vsls.config.lists import refuse_repeats
from vsls.config.tables import Tables
from vsls.config.toml import Table
from vsls.model import Item, Job, Spec
from vsls.plan.growth import combinations_in, combined
from vsls.text import did_you_mean, escaped, quoted

_SPEC_KEYS = frozenset(Spec._fields)


def spec_of(table: Table) -> Spec:
    return Spec(**{key: value for key, value in table.items() if key in _SPEC_KEYS})


class Listing(NamedTuple):
    items: Sequence[Item] | None  # None until the run has found them
    key: str = "each"
    source: str = ""
    each: Mapping[str, Sequence[str]] = {}
    names: Sequence[str] = ()  # of the variables that each item has
    has_columns: bool = False  # and any that a sheet turns out to have
    rows: Sequence[Item] = ()

    def parent_of(self, number: int) -> str:
        """For each_of."""
        return f"{self.source}.{escaped(self.rows[number // combinations_in(self.each)].text)}"


class Listings:
    def __init__(self, tables: Tables, environment: Environment) -> None:
        self._tables, self._environment = tables, environment
        self._known: dict[str, Listing] = {}
        self._names: dict[str, str] = {}

    def of(self, name: str) -> Listing | None:
        """None for a job without items."""
        if self._tables.jobs[name].keys().isdisjoint(LIST_KEYS):
            return None
        path: dict[str, str] = {}  # each table with the one whose items it takes
        upper = name
        while upper and upper not in self._known and upper not in path:
            path[upper] = self._source_of(upper)
            upper = path[upper]
        for table, source in reversed(path.items()):
            try:
                self._known[table] = self._make(self._tables.jobs[table], source)
            except ValueError as error:
                self._fail(table, str(error))
        return self._known[name]

    def _source_of(self, name: str) -> str:
        """Empty if the table has no each_of, or names no job."""
        if "each_of" not in self._tables.jobs[name]:
            return ""
        self._names = self._names or {other.lower(): other for other in self._tables.jobs}
        return self._names.get(self._tables.jobs[name]["each_of"].lower(), "")

    def _fail(self, name: str, why: str) -> None:
        if self._tables.all_parsed or "each_of" not in why:
            self._tables.faults.add(name, why.partition(":")[0], why)
        self._known[name] = Listing([])
        self._tables.all_parsed = False  # so that those who name its items add no faults of their own

    def _make(self, table: Table, source: str) -> Listing:
        written = table.get("each")
        each = written if isinstance(written, dict) else {}
        for texts in each.values() if each else [written]:
            if isinstance(texts, OneText) and os.path.isfile(os.path.join(self._environment.root, texts[0])):
                raise ValueError(f"each: {slip(texts[0], NAMES_A_FILE)}")
        key = next((key for key in LATE_KEYS if key in table), "each")
        upper = self._upper(table["each_of"], source) if key == "each_of" else Listing(None)
        if each:
            self._refuse_if_set(table, each, upper)
        source = "" if key == "each" else source or table[key]
        listing = Listing(None, key, source, each, [*upper.names, *each], upper.has_columns or key == "each_row")
        if key == "each" and not each:
            return listing._replace(items=list(map(Item, written or ())))
        if key != "each" and upper.items is None:
            return listing
        if len(upper.items or ()) * combinations_in(each) > MOST_JOBS:
            raise ValueError(f"each: its combinations are {TOO_MANY_JOBS}")
        items = [item for item, _ in combined(upper.items, each)]
        try:
            refuse_repeats(items)
        except ValueError as error:
            raise ValueError(f"each: {error}") from None
        return listing._replace(items=items, rows=upper.items or ())

    def _upper(self, written: str, source: str) -> Listing:
        if not source:
            raise ValueError(f"each_of: unknown job {quoted(written)}{did_you_mean(written, self._tables.jobs)}")
        if self._tables.jobs[source].keys().isdisjoint(LIST_KEYS):
            raise ValueError(f"each_of: {source} has no items; to run after it, use after")
        if source not in self._known:
            raise ValueError(f"each_of: cycle: {source} takes its items from this job in turn")
        return self._known[source]

    def _refuse_if_set(self, table: Table, each: Mapping[str, Sequence[str]], upper: Listing) -> None:
        spec = spec_of(table)
        taken = {*self._environment.of(Job("", "", spec, ()), lambda _: None), *spec.env, *upper.names}
        if twice := sorted(taken.intersection(each)):
            raise ValueError(f"each: {twice[0]} would replace ${twice[0]}, which is set; give it another name")
