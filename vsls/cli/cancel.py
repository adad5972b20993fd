"""`cancel` and `kill`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress

from vsls.cli import options
from vsls.cli.printing import say
from vsls.engine import control
from vsls.errors import Busy, UsageError
from vsls.model import Job
from vsls.plan.graph import marker_names, select
from vsls.plan.kills import is_spared
from vsls.state import runs
from vsls.text import is_glob, printable, some_of


@options.command("cancel", "vsls cancel && vsls wait")
def cancel_command() -> None:
    """Start nothing more; running jobs finish."""
    _tell(control.cancel(options.find_chain()), "cancelled; these may still be running:")


@options.command("kill", "vsls kill load")
@options.jobs()
def kill_command(jobs: Sequence[str]) -> None:
    """Kill these jobs. Without any, cancel the run and kill all."""
    chain = options.find_chain()
    if not jobs:
        _tell(control.cancel(chain, kill=True), "cancelled; killing:")
        return
    in_run = runs.current_jobs(chain)
    if not in_run:
        raise Busy("no run is going")
    named = list(dict.fromkeys(name for pattern in jobs for name in _to_kill(in_run, pattern)))
    killed = control.kill(chain, named)
    if unlisted := {job.name for job in in_run if job.spec.unlisted}.intersection(killed):
        # Their lists may have come meanwhile, and items have been claimed.
        items = [job.name for job in runs.current_jobs(chain) if job.table in unlisted and job.item is not None]
        with suppress(Busy):
            killed += control.kill(chain, items) if items else []
    say([f"killing {some_of(killed, 10)}" if killed else f"{some_of(named)}: already ended"])


def _tell(running: Mapping[str, str] | None, head: str) -> None:
    if running:
        say([head, *(printable(f"  {job} ({remark})") for job, remark in running.items())])
    else:
        say(["no run is going" if running is None else "cancelled; no job is running"])


def _to_kill(jobs: Sequence[Job], pattern: str) -> list[str]:
    """A glob spares what a kill of the whole run spares."""
    chosen, is_by_name = select(jobs, [pattern]), not is_glob(pattern.partition(".")[0])
    named = [at for at in chosen if is_by_name or not is_spared(jobs[at], began_after_kill=False)]
    if not named:
        raise UsageError(f"{jobs[chosen[0]].name} undoes another job, so only its own name kills it")
    return marker_names(jobs, named, pattern)
