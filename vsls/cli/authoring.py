"""The commands for writing a chain."""

from __future__ import annotations

import json
import os
import sys

import click

from vsls.cli import options
from vsls.cli.printing import say
from vsls.config import definitions
from vsls.config.keys import json_schema
from vsls.config.sources import Sources, read_sources
from vsls.config.tables import Tables
from vsls.errors import UsageError
from vsls.host.identity import own_program
from vsls.importers.cron_chains import CronChains
from vsls.importers.crontab import Crontab
from vsls.importers.new_folder import write_chains
from vsls.importers.shell_tree import ShellTree
from vsls.plan.growth import combinations_in
from vsls.sharedfs.files import write_new
from vsls.state import runs
from vsls.state.chain import Chain
from vsls.text import counted, printable
from vsls.views import graph

_LARGEST_CRONTAB = 1 << 20
_IGNORED = "/status/\n/runs/\n/.vsls/\n"
_FIRST_CHAIN = {
    "steps/extract.sh": '#!/bin/sh\necho "extracting the data of $VSLS_DATE"\n',
    "jobs/chain.toml": """\
# Each table is a job. `vsls check` finds mistakes, and `vsls start` runs the chain.

[extract]
step = "steps/extract.sh"

[load]
run = "echo loading"
after = "extract"

[master]
keep = "90d"  # logs; the history of results is kept for ever
# To run it every night, uncomment the next line and start `vsls serve -d`.
# schedule = "daily 02:00"
""",
}


@options.command("init", "vsls init nightly")
@click.argument("directory", metavar="[DIR]", type=options.FOLDER, default="")
def init_command(directory: str) -> None:
    """Write a small working chain, by default here."""
    root = os.path.join(options.directory(), directory)
    has_own = os.path.lexists(os.path.join(root, ".gitignore"))
    _write_chain(root, _FIRST_CHAIN if has_own else {**_FIRST_CHAIN, ".gitignore": _IGNORED})
    say(["left .gitignore as it is; it should name status/, runs/ and .vsls/"] * has_own)
    say([f"Run it: {options.own_command(root and os.path.normpath(root))} start"])


@options.command("import", "crontab -l | vsls -C chains import -")
@click.argument("old", type=click.Path(readable=False))
@click.option(
    "--form", type=click.Choice(["user", "system"]), help="Whether each line names a user, if that is unclear."
)
def import_command(old: str, form: str | None) -> None:
    """Turn a crontab (- for standard input) into a chain for each line, and print the crontab that ticks them.

    OLD may also be a shell VSLS tree, with job/ and step/: that becomes jobs/ in this directory.
    """
    if os.path.isdir(old):
        _import_tree(old)
    else:
        _import_crontab(old, form)


def _import_crontab(file: str, form: str | None) -> None:
    try:
        with open(0 if file == "-" else file, "rb", closefd=file != "-") as source:
            data = source.read(_LARGEST_CRONTAB + 1)
    except OSError as error:
        raise UsageError(f"{file}: {error.strerror}") from None
    if len(data) > _LARGEST_CRONTAB:
        raise UsageError(f"{file}: larger than 1 MB, the limit")
    root, imported = os.path.abspath(options.directory()), CronChains(Crontab(file, data, form))
    if not imported.chains:
        whys = [f"{file}:{number}: {why}" for number, why in imported.staying.items()]
        raise UsageError("\n".join([f"{file} has no line that could become a chain", *whys]))
    write_chains(root, imported.chains)
    lines = [*(f"# {note}" for note in imported.notes()), *imported.new_crontab([*_program(), "-C", root, "tick"])]
    if os.isatty(1):
        say(printable(line.expandtabs()) for line in lines)
    else:  # it is to be installed, byte for byte
        sys.stdout.buffer.write(os.fsencode("".join(f"{line}\n" for line in lines)))


def _program() -> list[str]:
    """Rather the installed command than `python -m`, which would import a signal.py in cron's directory."""
    is_installed = "-m" in own_program() and os.access(sys.argv[0], os.X_OK)
    return [os.path.abspath(sys.argv[0])] if is_installed else own_program()


def _import_tree(old: str) -> None:
    root, file = options.directory(), "jobs/chain.toml"
    tree = ShellTree(old, os.path.abspath(root))
    text = tree.toml()
    definitions.outline(Tables(Sources({file: text.encode(errors="replace")}, tree.mode, [])), root, check_steps=False)
    _write_chain(root, {file: text}, tree.mode)
    say(map(printable, tree.notes))
    say(
        [
            f"Imported {counted(len(tree.jobs), 'job')}.",
            "A failing step used to count as ended; now it blocks its children.",
        ]
    )


def _write_chain(root: str, files: dict[str, str], mode: int = 0o666) -> None:
    paths = {os.path.join(root, name): text for name, text in files.items()}
    in_the_way = [*filter(os.path.lexists, paths)]
    in_the_way += [os.path.join(root, name) for name in read_sources(Chain(os.path.abspath(root))).files]
    if in_the_way:
        raise UsageError(f"{in_the_way[0]} exists, so nothing was written; use an empty directory")
    for path, text in paths.items():
        os.makedirs(os.path.dirname(path) or os.curdir, exist_ok=True)
        write_new(path, text.encode(errors="replace"), mode)
        say([printable(f"wrote {path}")])


@options.command("graph", "vsls graph --dot | dot -Tsvg >chain.svg")
@click.option("--dot", is_flag=True, help="For Graphviz.")
@click.option("--mermaid", is_flag=True, help="For Mermaid.")
def graph_command(dot: bool, mermaid: bool) -> None:
    """The chain as text or a picture."""
    if dot and mermaid:
        raise UsageError("choose one of --dot and --mermaid")
    chain = options.find_chain()
    outline = definitions.outline(Tables(read_sources(chain)), chain.root, check_steps=False)
    listed = {}
    if outline.recipes and (state := runs.current(chain)):
        stored = runs.definitions_of(chain, state)
        listed = {
            table: len(made.rows) * combinations_in(stored.recipes[table].each) for table, made in stored.lists.items()
        }
    say((graph.as_dot if dot else graph.as_mermaid if mermaid else graph.as_text)(outline.jobs, listed))


@options.command("schema", "vsls schema >vsls.schema.json")
def schema_command() -> None:
    """Print a JSON Schema of the job files."""
    say([json.dumps(json_schema(), indent=2)])
