"""What a run keeps of its beginning: definitions and parameters."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from typing import NamedTuple

from vsls.disk import records
from vsls.disk.chain import Chain
from vsls.disk.drafts import Drafts
from vsls.disk.processes import host_name
from vsls.model import Definitions, Job, Run, Settings, Spec


class Snapshot(NamedTuple):
    generation: int
    definitions: Definitions
    run: Run
    time: float  # when `start`, `resume` or `rerun` wrote it, by the clock of `host`
    host: str


def record_of(chain: Chain, run_id: str, mode: int = 0o666) -> records.Record:
    return records.Record(chain.files, chain.run(run_id).definitions, mode)


def save(chain: Chain, drafts: Drafts, run: Run, definitions: Definitions, mode: int, after: int) -> Snapshot | None:
    """As the successor of generation `after`; None if another writer came between.

    `mode` is that of the job files: a copy must not be easier to read than they are.
    """
    return _write(chain, drafts, Snapshot(after + 1, definitions, run, time.time(), host_name()), mode)


def amend(chain: Chain, drafts: Drafts, kept: Snapshot, definitions: Definitions) -> Snapshot | None:
    """None if `kept` is no longer the newest."""
    try:
        mode = os.stat(f"{chain.run(kept.run.id).definitions}/{kept.generation}").st_mode & 0o777
    except FileNotFoundError:
        mode = 0o600
    return _write(chain, drafts, kept._replace(generation=kept.generation + 1, definitions=definitions), mode)


def _write(chain: Chain, drafts: Drafts, kept: Snapshot, mode: int) -> Snapshot | None:
    definitions = kept.definitions
    specs = {job.table: job.spec for job in definitions.jobs}
    defaults = Spec()._asdict().items()
    value = {
        **definitions._asdict(),
        "settings": definitions.settings._asdict(),
        "specs": {
            table: {key: given for (key, default), given in zip(defaults, spec) if given is not default}
            for table, spec in specs.items()
        },
        "jobs": [
            (job.name, job.table, job.parents) if job.item is None and job.undoes is None else (*job[:2], *job[3:])
            for job in definitions.jobs
        ],
        "run": {key: given for key, given in kept.run._asdict().items() if given != Run._field_defaults.get(key)},
        "time": kept.time,
        "host": kept.host,
    }
    return kept if record_of(chain, kept.run.id, mode).write(drafts, kept.generation - 1, value) else None


def load(chain: Chain, run_id: str) -> Snapshot | None:
    """None if it is damaged, pruned or not for this user's eyes."""
    try:
        generation, value = record_of(chain, run_id).read()
    except PermissionError:
        return None
    if not value:
        return None
    specs = {table: Spec(**given) for table, given in value["specs"].items()}
    jobs = [Job(name, table, specs[table], *rest) for name, table, *rest in value["jobs"]]
    kept = {key: value[key] for key in Definitions._fields[2:] if key in value}
    if "alone" not in value and generation > 1:
        # It does not say which jobs were asked for alone, so any that has run may be.
        kept["alone"] = [name[:-4] for name in chain.files.listing(chain.run(run_id).path) if name.endswith(".log")]
    definitions = Definitions(jobs, Settings(**value["settings"]), **kept)
    return Snapshot(generation, definitions, Run(**value["run"]), value["time"], value["host"])


def grace_of(chain: Chain, run_id: str) -> float:
    kept = load(chain, run_id)
    return (kept.definitions.settings if kept else Settings()).grace


def save_parameters(chain: Chain, drafts: Drafts, run_id: str, parameters: Mapping[str, str]) -> None:
    if parameters:
        data = records.encode({"parameters": parameters}, drafts)
        drafts.publish(chain.run(run_id).parameters, data, 0o600, durable=True, secret=True)


def load_parameters(chain: Chain, run: Run) -> dict[str, str] | None:
    """None if the run had some, or may have had, and they are gone, damaged or not for this user's eyes."""
    folder = chain.run(run.id)
    try:
        data = chain.files.read(folder.parameters)
    except PermissionError:
        return None
    if data is not None:
        return records.decode(folder.parameters, data).get("parameters")
    had_none = run.parameters == 0 or (run.parameters is None and record_of(chain, run.id).generation())
    return {} if had_none else None
