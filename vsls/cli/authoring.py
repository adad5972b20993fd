"""The commands for writing a chain."""

from __future__ import annotations

import json
import os

import click

from vsls.cli import options
from vsls.cli.printing import say
from vsls.config import definitions
from vsls.config.keys import json_schema
from vsls.config.sources import Sources, read_sources
from vsls.config.tables import Tables
from vsls.errors import UsageError
from vsls.importers.shell_tree import ShellTree
from vsls.plan.growth import combinations_in
from vsls.sharedfs.files import write_new
from vsls.state import runs
from vsls.state.chain import Chain
from vsls.text import counted, printable
from vsls.views import graph

_FIRST_CHAIN = {
    "steps/extract.sh": '#!/bin/sh\necho "extracting the data of $VSLS_DATE"\n',
    "jobs/chain.toml": """\
# Each table is a job. `vsls check` finds mistakes, and `vsls start` runs the chain.

[extract]
step = "steps/extract.sh"

[load]
run = "echo loading"
after = "extract"

# To run it every night, uncomment these lines and start `vsls serve -d`.
# [master]
# schedule = "daily 02:00"
""",
}


@options.command("init", "vsls init nightly")
@click.argument("directory", metavar="[DIR]", type=options.FOLDER, default="")
def init_command(directory: str) -> None:
    """Write a small working chain, by default here."""
    root = os.path.join(options.directory(), directory)
    _write_chain(root, _FIRST_CHAIN)
    say([f"Run it: {options.own_command(root and os.path.normpath(root))} start"])


@options.command("import", "vsls import /opt/scheduler")
@click.argument("old", type=options.FOLDER)
def import_command(old: str) -> None:
    """Turn a shell VSLS tree into jobs/ in this directory. OLD is the directory that has job/ and step/."""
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
        os.makedirs(os.path.dirname(path), exist_ok=True)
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
