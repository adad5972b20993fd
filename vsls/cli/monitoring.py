"""The forms of `status` that judge a whole chain, or a folder of them. Plain `status` is spared their imports."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Sequence
from typing import Any

from vsls.cli import options
from vsls.cli.printing import is_terminal, redraw, say, wants_colour
from vsls.errors import VslsError, explain
from vsls.observe.health import health_of
from vsls.observe.reader import RunReader
from vsls.state import runs
from vsls.state.chain import Chain
from vsls.state.folder import Folder, Survey
from vsls.state.report import Health
from vsls.text import printable
from vsls.views import health, status
from vsls.views.history import runs_json


def check() -> int:
    try:
        place = options.find_chain_or_folder()
        level, line = health.plugin_answer(_chains_in(place), isinstance(place, Folder))
    except (VslsError, OSError) as error:
        level, line = health.plugin_answer([(options.directory() or ".", error)], is_folder=False)
    say([line])
    return level


def prometheus() -> None:
    say(health.metrics(_chains_in(options.find_chain_or_folder())))


def folder_status(folder: Folder, watch: bool, as_json: bool) -> None:
    def look(chain: Chain) -> tuple[Health, dict[str, Any]]:
        reader, found = _look(chain)
        return found, _json_of(reader, None, found) if as_json else {}

    survey, shown = Survey(folder, look), None
    while True:
        began, answers = time.monotonic(), survey.all()
        chains = [(name, answer if isinstance(answer, Exception) else answer[0]) for name, answer in answers]
        states = [(name, health.problems(one), isinstance(one, Health) and _progress(one)) for name, one in chains]
        if watch and is_terminal() and not as_json:
            redraw(health.overview(chains, wants_colour()))
        elif states != shown and as_json:
            values = {
                name: {"state": "unknown", "error": explain(answer)} if isinstance(answer, Exception) else answer[1]
                for name, answer in answers
            }
            watch = say([json.dumps({"chains": values})]) and watch
        elif states != shown:
            watch = say(health.overview(chains, wants_colour())) and watch
        if not watch:
            return
        shown = states
        time.sleep(min(max((time.monotonic() - began) * 10, 0.5), 10))


def troubles(chain: Chain, reader: RunReader | None) -> list[str]:
    """Those that no run shows."""
    found = health.problems(_health_beside(chain, reader))
    return [printable(text) for _, word, text in found if word in ("broken", "overdue", "missed", "late")]


def chain_json(chain: Chain, reader: RunReader | None, chosen: Sequence[int] | None) -> str:
    return json.dumps(_json_of(reader, chosen, _health_beside(chain, reader)))


def _health_beside(chain: Chain, reader: RunReader | None) -> Health:
    """The run that is being shown is read only once, unless it is an earlier one."""
    is_current = not reader or reader.state.folder == chain.status
    return health_of(chain, reader) if is_current else _look(chain)[1]


def _look(chain: Chain) -> tuple[RunReader | None, Health]:
    with chain.liveness(acts=False) as liveness:
        state = runs.current(chain)
        reader = state and RunReader(chain, state, liveness)
        return reader, health_of(chain, reader)


def _chains_in(place: Chain | Folder) -> health.Chains:
    if isinstance(place, Folder):
        return Survey(place, lambda chain: _look(chain)[1]).all()
    try:
        return [(os.path.basename(place.root), _look(place)[1])]
    except (VslsError, OSError) as error:
        return [(os.path.basename(place.root), error)]


def _progress(chain: Health) -> object:
    return chain.report and (chain.report.run.id, chain.report.result, chain.report.plan.unsettled)


def _json_of(reader: RunReader | None, chosen: Sequence[int] | None, chain: Health) -> dict[str, Any]:
    value: dict[str, Any] = {"run": None, "state": "none", "whole": None, "jobs": {}}
    if reader:
        value = status.as_json(reader.report(), reader.jobs(chosen).values())
    hidden = reader and reader.last_night()
    return {**value, "last_whole": hidden and runs_json([hidden])[0], **health.as_json(chain)}
