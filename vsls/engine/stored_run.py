"""A run's definitions and variables, for whoever comes to it after its beginning."""

from __future__ import annotations

from vsls.config import definitions
from vsls.config.environment import Environment
from vsls.config.sources import read_sources
from vsls.config.tables import Tables
from vsls.engine.master_lock import MasterLock
from vsls.errors import CannotGoOn, VslsError
from vsls.model import Run
from vsls.state import run_folders, snapshots
from vsls.state.chain import Chain
from vsls.state.lists import with_newest_lists
from vsls.state.runs import RunState
from vsls.state.snapshots import Snapshot


def load_run(chain: Chain, state: RunState, lock: MasterLock | None = None) -> tuple[Snapshot, Environment]:
    """The holder of the master lock makes a damaged snapshot anew from the job files."""
    environment = environment_of(chain, state.run)
    snapshot = snapshots.load(chain, state.run.id)
    if not snapshot and lock:
        refuse_if_partial(chain, state.run)
        tables = Tables(read_sources(chain))
        built, after = definitions.build(tables, environment), snapshots.generation_of(chain, state.run.id)
        built = with_newest_lists(chain, state.run.id, built)
        run_folders.open_folders(chain, lock.publisher, state.run)
        snapshot = snapshots.save(chain, lock.publisher, state.run, built, tables.sources.mode, after)
    if not snapshot:
        raise VslsError(f"{chain.run(state.run.id).definitions} can't be read; `vsls resume` reads jobs/ anew")
    return snapshot, environment


def environment_of(chain: Chain, run: Run) -> Environment:
    parameters = snapshots.load_parameters(chain, run)
    if parameters is None:
        raise CannotGoOn(_gone(chain.run(run.id).parameters, "its KEY=VALUE parameters"))
    return Environment(chain.root, run, parameters)


def refuse_if_partial(chain: Chain, run: Run) -> None:
    """For a run whose snapshot can't be read."""
    if not run.whole:
        raise CannotGoOn(_gone(chain.run(run.id).definitions, "which jobs it left out"))


def _gone(path: str, what: str) -> str:
    return f"{path} is gone or can't be read. The run can't go on without knowing {what}; `vsls start` begins anew"
