"""What a run keeps of its beginning: definitions and parameters."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from vsls.host.identity import host_name
from vsls.model import FORMAT_WITH_LISTS, Definitions, Item, Job, Recipe, Run, Settings, Spec
from vsls.sharedfs import records
from vsls.sharedfs.publisher import Publisher
from vsls.state.chain import Chain
from vsls.state.lists import StoredLists

_DEFAULTS = Spec()._asdict().items()
_BEYOND_FORMAT_1 = {"ok_exit", "flock", "weight", "made_later", "slurm_queue", "capacity", "parameters", "local"}


class Snapshot(NamedTuple):
    generation: int
    definitions: Definitions
    run: Run
    time: float  # when `start`, `resume` or `rerun` wrote it, by the clock of `host`
    host: str


def _record_of(chain: Chain, run_id: str, mode: int = 0o666) -> records.Record:
    return records.Record(chain.files, chain.run(run_id).definitions, mode)


def generation_of(chain: Chain, run_id: str) -> int:
    return _record_of(chain, run_id).generation()


def save(
    chain: Chain, publisher: Publisher, run: Run, definitions: Definitions, mode: int, after: int
) -> Snapshot | None:
    """As the successor of generation `after`; None if another writer came between.

    `mode` is that of the job files: a copy must not be easier to read than they are.
    """
    if definitions.lists:
        StoredLists(chain, run.id, definitions.editions).add_missing(publisher, definitions.lists)
    return _write(chain, publisher, Snapshot(after + 1, definitions, run, time.time(), host_name()), mode)


def amend(chain: Chain, publisher: Publisher, snapshot: Snapshot, definitions: Definitions) -> Snapshot | None:
    """None if `snapshot` is no longer the newest."""
    try:
        mode = os.stat(f"{chain.run(snapshot.run.id).definitions}/{snapshot.generation}").st_mode & 0o777
    except FileNotFoundError:
        mode = 0o600
    return _write(
        chain, publisher, snapshot._replace(generation=snapshot.generation + 1, definitions=definitions), mode
    )


def _write(chain: Chain, publisher: Publisher, snapshot: Snapshot, mode: int) -> Snapshot | None:
    definitions = snapshot.definitions
    specs = {job.table: job.spec for job in definitions.jobs}
    value: dict[str, Any] = {
        **{key: given for key, given in definitions._asdict().items() if key != "lists"},
        "settings": _unlike_defaults(definitions.settings),
        "specs": {table: _given_in(spec) for table, spec in specs.items()},
        "recipes": {
            table: {**recipe._asdict(), "spec": _given_in(recipe.spec)} for table, recipe in definitions.recipes.items()
        },
        "jobs": [_row_of(job) for job in definitions.jobs],
        "run": _unlike_defaults(snapshot.run._replace(parameters=snapshot.run.parameters or None)),
        "time": snapshot.time,
        "host": snapshot.host,
    }
    keys = {key for given in (value["run"], value["settings"], *value["specs"].values()) for key in given}
    if (
        definitions.recipes
        or snapshot.run.slots
        or keys & _BEYOND_FORMAT_1
        or any(job.variables for job in definitions.jobs)
    ):
        value["format"] = FORMAT_WITH_LISTS
    if not _record_of(chain, snapshot.run.id, mode).write(publisher, snapshot.generation - 1, value):
        return None
    StoredLists(chain, snapshot.run.id, definitions.editions).discard_older(publisher)
    return snapshot


def _row_of(job: Job) -> tuple[object, ...]:
    """Its fields but the spec, without the last ones where they are empty."""
    name, table, _, parents, item, file, undoes, variables = job
    if item is None and undoes is None:
        return name, table, parents
    return name, table, parents, item, file, undoes, *filter(None, [variables])


def _unlike_defaults(values: Run | Settings) -> dict[str, Any]:
    return {key: given for key, given in values._asdict().items() if given != values._field_defaults.get(key)}


def _given_in(spec: Spec) -> dict[str, Any]:
    return {key: given for (key, default), given in zip(_DEFAULTS, spec) if given is not default}


def load(chain: Chain, run_id: str) -> Snapshot | None:
    """With the lists that have been made. None if it is damaged, pruned or not for this user's eyes."""
    try:
        return _load(chain, run_id)
    except PermissionError:
        return None


def _load(chain: Chain, run_id: str) -> Snapshot | None:
    generation, value = _record_of(chain, run_id).read()
    if not value:
        return None
    specs = {table: Spec(**given) for table, given in value["specs"].items()}
    jobs = [Job(name, table, specs[table], *rest) for name, table, *rest in value["jobs"]]
    snapshot = {key: value[key] for key in Definitions._fields[2:] if key in value}
    if "alone" not in value and generation > 1:
        # It does not say which jobs were asked for alone, so any that has run may be.
        snapshot["alone"] = [name[:-4] for name in chain.files.listing(chain.run(run_id).path) if name.endswith(".log")]
    recipes = {
        table: Recipe(**{**given, "spec": Spec(**given["spec"])}) for table, given in value.get("recipes", {}).items()
    }
    kept = {table: [Item(*row) for row in rows] for table, rows in value.get("kept", {}).items()}
    lists = dict(StoredLists(chain, run_id, value.get("editions", {})).read(recipes))
    snapshot.update(recipes=recipes, kept=kept, lists=lists)
    definitions = Definitions(jobs, Settings(**value["settings"]), **snapshot)
    return Snapshot(generation, definitions, Run(**value["run"]), value["time"], value["host"])


def grace_of(chain: Chain, run_id: str) -> float:
    snapshot = load(chain, run_id)
    return (snapshot.definitions.settings if snapshot else Settings()).grace


def save_parameters(chain: Chain, publisher: Publisher, run_id: str, parameters: Mapping[str, str]) -> None:
    if parameters:
        data = records.encode({"parameters": parameters}, publisher)
        publisher.publish(chain.run(run_id).parameters, data, 0o600, durable=True, secret=True)


def load_parameters(chain: Chain, run: Run) -> dict[str, str] | None:
    """None if the run had some, or may have had, and they are gone, damaged or not for this user's eyes."""
    folder = chain.run(run.id)
    try:
        data = chain.files.read(folder.parameters)
    except PermissionError:
        return None
    if data is not None:
        return records.decode(folder.parameters, data).get("parameters")
    had_none = run.parameters == 0 or (run.parameters is None and generation_of(chain, run.id))
    return {} if had_none else None
