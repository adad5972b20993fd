"""What a run keeps of its beginning: definitions and parameters."""

from __future__ import annotations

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


def save(chain: Chain, drafts: Drafts, run: Run, definitions: Definitions, mode: int) -> Snapshot:
    """`mode` is that of the job files: a copy must not be easier to read than they are."""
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
        "run": run._asdict(),
        "time": (now := time.time()),
        "host": host_name(),
    }
    record = record_of(chain, run.id, mode)
    while not record.write(drafts, after := record.generation(), value):
        pass
    return Snapshot(after + 1, definitions, run, now, host_name())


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
    kept = {key: value[key] for key in Definitions._fields[2:]}
    definitions = Definitions(jobs, Settings(**value["settings"]), **kept)
    return Snapshot(generation, definitions, Run(**value["run"]), value["time"], value["host"])


def save_parameters(chain: Chain, drafts: Drafts, run_id: str, parameters: Mapping[str, str]) -> None:
    if parameters:
        data = records.encode({"parameters": parameters}, drafts)
        drafts.publish(chain.run(run_id).parameters, data, 0o600, durable=True)


def load_parameters(chain: Chain, run_id: str) -> dict[str, str] | None:
    """None if the run had some and they are damaged."""
    path = chain.run(run_id).parameters
    data = chain.files.read(path)
    return {} if data is None else records.decode(path, data).get("parameters")
