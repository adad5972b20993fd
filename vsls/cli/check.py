"""`check`."""

from __future__ import annotations

import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Union

import click

from vsls.cli import options
from vsls.cli.printing import complain, say
from vsls.config.environment import Environment
from vsls.config.first_lists import check_first_lists
from vsls.config.sources import read_sources
from vsls.config.tables import Tables
from vsls.engine.new_run import Options, prepare
from vsls.errors import OK, NotSent, PartlySent, UsageError
from vsls.model import Job
from vsls.notify import delivery, events
from vsls.notify.messages import new_message, title_of
from vsls.plan.reasons import NOT_YET_KNOWN
from vsls.state import probe
from vsls.state.chain import Chain
from vsls.state.folder import Survey
from vsls.text import counted, printable, quoted, some_of
from vsls.times.schedule import iso_time

Findings = Iterator[Union[str, Exception]]


@options.command("check", "vsls check --notify")
@options.parameters
@click.option("--notify", is_flag=True, help="Send a test message through each notifier.")
def check_command(parameters: dict[str, str], notify: bool) -> int:
    """Report every fault in jobs, steps and filesystem. Each KEY=VALUE is a variable for every job."""
    place = options.find_chain_or_folder()
    if isinstance(place, Chain):
        return _tell(_findings(place, parameters, notify))
    twins: dict[str, list[str]] = defaultdict(list)
    survey = Survey(place, lambda chain: (read_sources(chain), list(_findings(chain, parameters, notify, True))), 60)
    code = OK
    for name, answer in survey.all():
        code = max(code, _tell([answer] if isinstance(answer, Exception) else answer[1], name))
        if not isinstance(answer, Exception) and answer[0].files:
            twins[answer[0].fingerprint()].append(name)
    alike = (some_of(names, 20) for names in twins.values() if len(names) > 1)
    say(printable(f"{names}: these have the same definitions, and each would run them") for names in alike)
    return code


def _tell(findings: Iterable[str | Exception], chain: str = "") -> int:
    code = OK
    for finding in findings:
        if isinstance(finding, Exception):
            code = max(code, complain(finding, chain))
        else:
            say([printable(f"{chain}: " * bool(chain) + finding)])
    return code


def _findings(chain: Chain, parameters: dict[str, str], notify: bool, is_one_of_many: bool = False) -> Findings:
    tables = None
    try:
        sound = Tables(read_sources(chain))
        _, built, environment = prepare(chain, sound, Options(parameters, thorough=True))
        graph, tables = check_first_lists(sound, built, environment), sound
        yield f"{counted(graph.count, 'job')}: no faults"
        if later := [table for table in built.recipes if table not in graph.lists]:
            yield f"{NOT_YET_KNOWN}: {some_of(later, 10)}"
        yield from _flock_hints([job for job in graph.jobs if not job.spec.unlisted], environment)
        if (schedule := tables.schedule) and not is_one_of_many:
            yield f"next run: {iso_time(schedule.next_after(int(time.time())), schedule.zone)}"
    except UsageError as error:
        yield error
    if others := sorted(name for name in chain.files.listing(chain.jobs) if not name.lower().endswith(".toml")):
        yield f"not read, as only jobs/*.toml are: {some_of(others, 10)}"
    try:
        verdict = probe.verdict(chain)
        if not (is_one_of_many and verdict.endswith(": safe")):
            yield verdict
        if tables and notify and (tables.notifiers or not is_one_of_many):
            yield from _test_notifiers(chain, tables)
    except UsageError as error:
        yield error


def _flock_hints(jobs: Sequence[Job], environment: Environment) -> list[str]:
    """They are no faults: a file may be made by an earlier job, or be another host's."""
    tables: dict[str, dict[str, None]] = defaultdict(dict)
    for job in jobs:
        for template in {*job.spec.lock, *job.spec.flock}:
            with suppress(ValueError):
                path = environment.path(template, environment.of(job))
                if template in job.spec.flock:
                    if obstacle := _obstacle_to_locking(path):
                        tables[f"flock {template} would fail here and now: {obstacle}"][job.table] = None
                elif path.lower().endswith(".lock") and os.path.isfile(path):
                    hint = f"lock does not keep flock(1) out; for that, write flock = {quoted(template)}"
                    tables[hint][job.table] = None
    return [f"{some_of(list(names))}: {hint}" for hint, names in tables.items()]


def _obstacle_to_locking(path: str) -> str:
    if os.path.exists(path):
        return "" if os.access(path, os.R_OK) else "you may not read it"
    if not os.path.isdir(folder := os.path.dirname(os.path.realpath(path))):
        return "its folder does not exist"
    return "" if os.access(folder, os.W_OK | os.X_OK) else "you may not make it"


def _test_notifiers(chain: Chain, tables: Tables) -> Findings:
    if not tables.notifiers:
        raise UsageError("there is no notifier to test; add a table such as [notify.oncall]")
    for name, table in tables.notifiers.items():
        subject = printable(f"{title_of(chain)}: test of notify.{name}")
        message = new_message(subject, f"{subject}\n\n`vsls check --notify` sent this.\n", "test", ["", "", ""])
        try:
            delivery.send(chain, table, message, lambda: None, show_output=True)
            events.note_test_passed(chain, name)
            yield f"notify.{name}: the test message was accepted"
        except NotSent as error:
            yield NotSent(f"notify.{name}: not sent{' to all' * isinstance(error, PartlySent)}: {error}")
