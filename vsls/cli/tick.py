"""`tick`."""

from __future__ import annotations

import os
from importlib import import_module
from typing import Any

from vsls.cli import options
from vsls.config.sources import read_sources
from vsls.errors import OK
from vsls.scheduler import idle
from vsls.state.chain import Chain
from vsls.state.folder import Survey


@options.command("tick", "* * * * * vsls -C /srv/nightly tick >/dev/null")
def tick_command() -> int:
    """For cron: start what is due, in a chain or a folder of them."""
    place = options.find_chain_or_folder()
    if isinstance(place, Chain):
        sources = read_sources(place)
        return OK if idle.until(place, sources) else int(_engine().tick_in_full(place, sources))
    if os.getpid() == 1:  # before there are threads
        _engine().mind_container()
    survey = Survey(place, lambda chain: None if idle.until(chain, read_sources(chain)) else chain)
    busy = [(name, answer) for name, answer in survey.ask(place.names()) if answer]
    return int(_engine().tick_folder(survey, busy)) if busy or survey.silent() else OK


def _engine() -> Any:
    return import_module("vsls.cli.schedules")  # an idle tick is spared it
