"""What all commands have in common, and the options that several share."""

from __future__ import annotations

import os
import re
import shlex
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import click

from vsls.errors import UsageError
from vsls.model import MOST_SLOTS
from vsls.state import folder
from vsls.state.chain import Chain
from vsls.text import VARIABLE_NAME, quoted

COMPLETE = "_VSLS_COMPLETE"  # set by the shell's completion code
_DIRECTORY = "vsls.directory"


class _Command(click.Command):
    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write(f"\nexample:\n  {self.epilog}\n")


def command(name: str, example: str) -> Callable[[Callable[..., int | None]], click.Command]:
    """The function returns the exit code, or None for 0."""

    def decorate(function: Callable[..., int | None]) -> click.Command:
        made = click.command(name, _Command, epilog=example)(function)
        made.params.append(chain_option())
        return made

    return decorate


def chain_option() -> click.Option:
    """It may stand before the command or after it."""

    def remember(context: click.Context, _: click.Parameter, directory: str | None) -> None:
        if directory is not None:
            context.meta[_DIRECTORY] = directory

    meaning = "The chain or folder of chains; by default the nearest directory from here up that has jobs/."
    return click.Option(["-C"], type=FOLDER, metavar="DIR", expose_value=False, callback=remember, help=meaning)


def directory(context: click.Context | None = None) -> str:
    """What -C says, if anything."""
    return str((context or click.get_current_context()).meta.get(_DIRECTORY, ""))


def find_chain() -> Chain:
    return folder.find_chain(directory())


def find_chain_or_folder() -> Chain | folder.Folder:
    return folder.find(directory())


def own_command(chain_directory: str | None = None) -> str:
    """How to call vsls again for the same chain, for advice that can be pasted."""
    program = sys.argv[0]
    if os.path.basename(program) == "__main__.py":
        words = [os.path.basename(sys.executable), "-m", "vsls"]
    elif os.path.dirname(program) in os.environ.get("PATH", "").split(":") and "/" in program:
        words = [os.path.basename(program)]
    elif "/" in program and os.access(program, os.X_OK):
        words = [program]
    else:
        words = [os.path.basename(sys.executable), program]
    place = directory() if chain_directory is None else chain_directory
    return shlex.join([*words, "-C", place] if place else words)


def job_names(context: click.Context, _: click.Parameter, begun: str) -> list[str]:
    """For completion."""
    return list(import_module("vsls.cli.completion").job_names(context, begun))


def _run_ids(context: click.Context, _: click.Parameter, begun: str) -> list[str]:
    return list(import_module("vsls.cli.completion").run_ids(context, begun))


def _parameters(context: click.Context, _: click.Parameter, words: Sequence[str]) -> dict[str, str]:
    found = {}
    for word in () if context.resilient_parsing else words:
        name, equals, value = word.partition("=")
        if not equals:
            raise UsageError(f"expected KEY=VALUE, not {quoted(word)}; to run one job, use --only")
        if not re.fullmatch(VARIABLE_NAME, name):
            raise UsageError(f"{quoted(name)} is not a variable name")
        if name.startswith("VSLS_"):
            raise UsageError(f"{name}: variables that begin with VSLS_ are vsls's own")
        found[name] = value
    return found


def count_up_to(most: int) -> Callable[[click.Context, click.Parameter, str | None], int]:
    """A callback, which gives 0 for an option that is left out."""

    def read(context: click.Context, option: click.Parameter, text: str | None) -> int:
        if text is None or context.resilient_parsing:
            return 0
        if not (text.isascii() and text.isdigit() and 0 < int(text[:9]) <= most):
            raise UsageError(f"{option.opts[0]}: expected a whole number from 1 to {most:,}, not {quoted(text)}")
        return int(text)

    return read


FOLDER = click.Path(file_okay=False, readable=False)
parameters = click.argument("parameters", nargs=-1, metavar="[KEY=VALUE]...", callback=_parameters)
detach = click.option(
    "-d", "--detach", is_flag=True, help="Return once the run has begun; its lines go to runs/ID/master.log."
)
dry_run = click.option("-n", "--dry-run", is_flag=True, help="Print the plan and run nothing.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
run_id = click.option(
    "--run", "run_id", metavar="ID", shell_complete=_run_ids, help="An earlier run; the beginning of its ID is enough."
)
slots = click.option("--slots", metavar="N", callback=count_up_to(MOST_SLOTS), help="Jobs at once on this host.")


def jobs(required: bool = False) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    metavar = "JOB..." if required else "[JOB]..."
    return click.argument("jobs", nargs=-1, required=required, metavar=metavar, shell_complete=job_names)


def job(required: bool = True) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return click.argument("job", required=required, shell_complete=job_names)
