"""A run that is checked and not yet begun."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from vsls.config import definitions
from vsls.config.environment import Environment
from vsls.config.run_window import Window, window_for
from vsls.config.tables import Tables
from vsls.host.identity import host_name
from vsls.model import Definitions, Run
from vsls.plan.choices import leave_out
from vsls.sharedfs import notes
from vsls.state import runs
from vsls.state.chain import Chain
from vsls.state.history import History


class Options(NamedTuple):
    parameters: Mapping[str, str] = {}
    only: Sequence[str] = ()
    skip: Sequence[str] = ()
    slots: int = 0
    date: str = ""
    local: bool = False
    cause: str = "start"
    thorough: bool = False  # a notifier's unset secret is a fault too


def prepare(
    chain: Chain, tables: Tables, options: Options, window: Window | None = None
) -> tuple[Run, Definitions, Environment]:
    """Writes nothing."""
    state = runs.current(chain)
    history = History(chain, state)
    window = window or window_for(tables, history, options.date)
    run_id = runs.new_id(max(state.run.id if state else runs.latest_id(chain), history.last_archived))
    run = Run(run_id, notes.now_text(), host_name(), options.cause, *window, on_schedule=bool(tables.schedule))
    run = run._replace(slots=options.slots, parameters=len(options.parameters), local=options.local)
    environment = Environment(chain.root, run, options.parameters)
    built = definitions.build(tables, environment, thorough=options.thorough)
    built = leave_out(built, options.only, options.skip) if options.only or options.skip else built
    return run._replace(whole=not (built.left_out or built.choices)), built, environment
