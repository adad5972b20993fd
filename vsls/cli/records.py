"""The commands that show what runs left behind: `log`, `history` and `report`."""

from __future__ import annotations

import json
import os
import sys
import time
from argparse import Namespace
from collections.abc import Sequence
from itertools import dropwhile, islice

from vsls.cli.context import say
from vsls.errors import OK, Busy, UsageError
from vsls.model import Entry, JobReport
from vsls.observe.past_jobs import past_outcomes
from vsls.observe.reader import Observation
from vsls.plan.graph import select
from vsls.sharedfs.liveness import Liveness
from vsls.state import runs
from vsls.state.chain import Chain
from vsls.state.history import History
from vsls.state.logs import Reader
from vsls.text import printable, some_of
from vsls.views import history
from vsls.views.terminal import wants_colour

_RECENT_RUNS = 9
_CACHED_FOR = 2.2  # seconds for which a FUSE client may serve a log as it was


def do_log(arguments: Namespace) -> int:
    chain = Chain.find(arguments.C)
    with Liveness(chain, acts=False) as liveness:
        seen = _observe(chain, arguments.run, liveness)
        chosen = select(seen.plan.jobs, [arguments.job])
        names = [seen.plan.jobs[at].name for at in chosen]
        if arguments.follow:
            if len(names) > 1:
                raise UsageError(f"-f follows one job; name one of {some_of(names)}")
            _follow(seen, names[0], liveness)
            return OK
        logged = set(chain.files.listing(seen.folder.path)) if len(names) > 1 or chain.files.shared else None
        found = False
        for name in names:
            if logged is None or f"{name}.log" in logged:
                say([f"==> {name} <=="] * (len(names) > 1))
                found |= Reader(seen.folder.log(name)).copy_to(1)
        if not found:
            report = seen.report(chosen[0])
            raise Busy(f"{report.name} has no log: {report.state}" + f" ({report.reason})" * bool(report.reason))
    return OK


def _follow(seen: Observation, name: str, liveness: Liveness) -> None:
    from vsls.observe.following import jobs_result, observe, rounds

    chain, reader, ended = seen.chain, Reader(seen.folder.log(name)), 0.0
    for _ in rounds(chain):
        now = observe(chain, seen.run.id, liveness)
        over = not now or name not in now.plan.position or jobs_result(now, [now.plan.position[name]])
        ended = (ended or time.monotonic()) if over else 0
        is_last = over and time.monotonic() >= ended + _CACHED_FOR * chain.files.shared
        if chain.files.exists(reader.path):
            reader.copy_to(1)
        if is_last:
            return


def do_history(arguments: Namespace) -> int:
    chain = Chain.find(arguments.C)
    state = runs.current(chain)
    with Liveness(chain, acts=False) as liveness:
        seen = state and Observation(chain, state, liveness)
        entries = list((History(chain, seen.state, seen.result) if seen else History(chain, None)).entries())[::-1]
        if arguments.job:
            past = _past_of(chain, seen, entries, arguments.job)
            say([json.dumps(history.jobs_json(past))] if arguments.json else history.jobs_table(past, wants_colour()))
        elif arguments.json:
            say([json.dumps(history.runs_json(entries))])
        else:
            say(history.runs_table(entries, wants_colour()) if entries else ["no run yet"])
    return OK


def _past_of(
    chain: Chain, seen: Observation | None, entries: Sequence[Entry], pattern: str
) -> list[tuple[Entry, JobReport]]:
    unknown, now = None, []
    try:
        now = [seen.report(at) for at in select(seen.plan.jobs, [pattern])] if seen else []
    except UsageError as error:
        unknown = error  # unless earlier runs had it
    names, snapshot = [job.name for job in now], set(runs.stored_ids(chain))
    past: list[tuple[Entry, JobReport]] = []
    for entry in entries:
        if seen and entry.run == seen.run.id:
            past += [(entry, job) for job in now]
        elif entry.run in snapshot:
            past += [(entry, job) for job in past_outcomes(chain, entry.run, pattern, names)]
    if unknown and not past:
        raise unknown
    return past


def do_report(arguments: Namespace) -> int:
    from vsls.views.report.page import render

    chain = Chain.find(arguments.C)
    with Liveness(chain, acts=False) as liveness:
        seen = _observe(chain, arguments.run, liveness)
        entries = (entry for entry in History(chain, None).entries() if entry.run)
        earlier = list(islice(dropwhile(lambda entry: entry.run >= seen.run.id, entries), _RECENT_RUNS))
        page = render(seen, earlier[::-1]).encode(errors="replace")
    path = arguments.output or (seen.folder.report if os.isatty(1) else "-")
    if path == "-":
        sys.stdout.buffer.write(page)
    else:
        if path == seen.folder.report:
            os.close(chain.files.open_log(path))  # so that all who share the chain can write it again
        with open(path, "wb") as file:
            file.write(page)
        say([printable(f"wrote {path}")])
    return OK


def _observe(chain: Chain, run_id: str | None, liveness: Liveness) -> Observation:
    state = runs.find(chain, run_id)
    if not state:
        raise Busy("no run yet; `vsls start` begins one")
    return Observation(chain, state, liveness)
