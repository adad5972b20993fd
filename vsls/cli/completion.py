"""Shell completion. click writes the shell's code and answers it; we know the jobs and runs."""

from __future__ import annotations

import os
from contextlib import suppress

import click
from click.shell_completion import get_completion_class, shell_complete

from vsls.cli import options
from vsls.cli.printing import say
from vsls.config.environment import Environment
from vsls.config.listings import Listings
from vsls.config.sources import read_sources
from vsls.config.tables import Tables
from vsls.errors import VslsError
from vsls.model import Run
from vsls.state import runs
from vsls.state.chain import Chain
from vsls.state.folder import find_chain
from vsls.text import item_name

_ZSH_FIRST = "(( $+functions[compdef] )) || { autoload -Uz compinit && compinit; }"


@options.command("completion", 'eval "$(vsls completion bash)"')
@click.argument("shell", metavar="[SHELL]", type=click.Choice(["bash", "zsh", "fish"]), default="bash")
def completion_command(shell: str) -> None:
    """Print the code that completes commands and job names. SHELL is bash (the default), zsh or fish."""
    group, writer = click.get_current_context().find_root().command, get_completion_class(shell)
    assert writer, "click knows these shells"
    say([_ZSH_FIRST] * (shell == "zsh"))
    say(writer(group, {}, program, options.COMPLETE).source() for program in ("vsls", "vsls.pyz"))


def answer(group: click.Command, instruction: str) -> int:
    return shell_complete(group, {}, "vsls", options.COMPLETE, instruction)


def run_ids(context: click.Context, begun: str) -> list[str]:
    with suppress(VslsError, OSError):
        return [run_id for run_id in runs.stored_ids(_chain_of(context)) if run_id.startswith(begun)]
    return []


def job_names(context: click.Context, begun: str) -> list[str]:
    """Items only once a dot is typed."""
    names: set[str] = set()
    with suppress(VslsError, OSError, ValueError):
        chain, with_items = _chain_of(context), "." in begun
        names.update(job.name if with_items else job.table for job in runs.current_jobs(chain) if job.table)
        tables = Tables(read_sources(chain))
        listings = Listings(tables, Environment(chain.root, Run(""), {}))
        for name in tables.jobs:
            names.add(name)
            if with_items and (listing := listings.of(name)):
                names.update(item_name(name, item.text) for item in listing.items or ())
    return sorted(name for name in names if name.startswith(begun))


def _chain_of(context: click.Context) -> Chain:
    return find_chain(os.path.expanduser(options.directory(context)))
