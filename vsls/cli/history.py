"""`history`."""

from __future__ import annotations

import json

from vsls.cli import options
from vsls.cli.printing import say, wants_colour
from vsls.observe.past_jobs import past_of
from vsls.observe.reader import RunReader
from vsls.state import runs
from vsls.state.history import History
from vsls.views import history


@options.command("history", "vsls history load")
@options.job(required=False)
@options.as_json
def history_command(job: str | None, as_json: bool) -> None:
    """Past runs, with results and durations. With a JOB, that job in each run that is kept."""
    chain = options.find_chain()
    state = runs.current(chain)
    with chain.liveness(acts=False) as liveness:
        reader = state and RunReader(chain, state, liveness)
        entries = list((History(chain, reader.state, reader.result) if reader else History(chain, None)).entries())[
            ::-1
        ]
        if job:
            past = past_of(chain, reader, entries, job)
            say([json.dumps(history.jobs_json(past))] if as_json else history.jobs_table(past, wants_colour()))
        elif as_json:
            say([json.dumps(history.runs_json(entries))])
        else:
            say(history.runs_table(entries, wants_colour()) if entries else ["no run yet"])
