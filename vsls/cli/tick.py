"""`tick`."""

from __future__ import annotations

from importlib import import_module

from vsls.cli import options
from vsls.config.sources import read_sources
from vsls.errors import OK
from vsls.scheduler import idle


@options.command("tick", "* * * * * vsls -C /srv/nightly tick >/dev/null")
def tick_command() -> int:
    """For cron: start what is due."""
    chain = options.find_chain()
    sources = read_sources(chain)
    if idle.until(chain, sources):
        return OK
    return int(import_module("vsls.cli.schedules").tick_in_full(chain, sources))  # an idle one is spared the engine
