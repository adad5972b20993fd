"""The commands for writing a chain."""

from __future__ import annotations

import json
import os
import time
from argparse import Namespace

from vsls.cli.context import own_command, parameters_in, say
from vsls.cli.main import complain
from vsls.config import definitions
from vsls.config.keys import json_schema
from vsls.config.sources import Sources, read_sources
from vsls.config.tables import Tables
from vsls.errors import FAILED, OK, UsageError
from vsls.sharedfs.files import write_new
from vsls.state import probe
from vsls.state.chain import Chain
from vsls.text import counted, printable, some_of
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


def do_init(arguments: Namespace) -> int:
    root = os.path.join(arguments.C or "", arguments.directory or "")
    _write_chain(root, _FIRST_CHAIN)
    arguments.C = os.path.normpath(root) if root else None
    say([f"Run it: {own_command(arguments)} start"])
    return OK


def do_import(arguments: Namespace) -> int:
    from vsls.importers.shell_tree import ShellTree

    root, file = arguments.C or "", "jobs/chain.toml"
    tree = ShellTree(arguments.old, os.path.abspath(root))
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
    return OK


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


def do_check(arguments: Namespace) -> int:
    from vsls.engine import launch
    from vsls.times.schedule import iso_time

    chain, options = Chain.find(arguments.C), launch.Options(parameters_in(arguments.parameters), thorough=True)
    code, tables = OK, None
    try:
        tables = Tables(read_sources(chain))
        built = launch.prepare(chain, tables, options)[1]
        say([f"{counted(sum(bool(job.table) for job in built.jobs), 'job')}: no faults"])
        if schedule := tables.schedule:
            say([f"next run: {iso_time(schedule.next_after(int(time.time())), schedule.zone)}"])
    except UsageError as error:
        code = complain(error)
    others = sorted(name for name in chain.files.listing(chain.jobs) if not name.lower().endswith(".toml"))
    say([printable(f"not read, as only jobs/*.toml are: {some_of(others, 10)}")] * bool(others))
    try:
        say([probe.verdict(chain)])
    except UsageError as error:
        code = complain(error)
    return _test_notifiers(chain, tables) if tables and arguments.notify and not code else code


def _test_notifiers(chain: Chain, tables: Tables) -> int:
    from vsls.notify.delivery import new_message, title_of
    from vsls.notify.transports import NotSent, send

    if not tables.notifiers:
        raise UsageError("there is no notifier to test; add a table such as [notify.oncall]")
    code = OK
    for name, table in tables.notifiers.items():
        subject = printable(f"{title_of(chain)}: test of notify.{name}")
        message = new_message(subject, f"{subject}\n\n`vsls check --notify` sent this.\n", "test", ["", "", ""])
        try:
            send(chain, name, table, message, lambda: None, show_output=True)
            say([f"notify.{name}: the test message was accepted"])
        except NotSent as error:
            complain(NotSent(f"notify.{name}: not sent: {error}"))
            code = FAILED
    return code


def do_graph(arguments: Namespace) -> int:
    if arguments.dot and arguments.mermaid:
        raise UsageError("choose one of --dot and --mermaid")
    chain = Chain.find(arguments.C)
    jobs = definitions.outline(Tables(read_sources(chain)), chain.root, check_steps=False).jobs
    say((graph.as_dot if arguments.dot else graph.as_mermaid if arguments.mermaid else graph.as_text)(jobs))
    return OK


def do_schema(_: Namespace) -> int:
    say([json.dumps(json_schema(), indent=2)])
    return OK
