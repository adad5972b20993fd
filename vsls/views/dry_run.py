"""What `start -n` prints: the jobs in the order in which they should start, as if every hold were released."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from vsls.model import Job, Recipe, Run
from vsls.plan.forecast import Forecast, Turn
from vsls.plan.marks import HOLD, MASTER, marker_name
from vsls.plan.reasons import NOT_YET_KNOWN
from vsls.plan.rule import State
from vsls.text import counted, show_duration, some_of
from vsls.views.terminal import columns


def lines(run: Run, forecast: Forecast, holds: Collection[str]) -> list[str]:
    rows = [_row(turn, forecast, holds) for turn in _with_lists_folded(forecast)]
    started = {turn.job.table for turn in forecast.turns}.intersection(forecast.definitions.recipes)
    jobs = (job for job, state in zip(forecast.plan.jobs, forecast.plan.states) if state == State.STOPPED)
    names = {_as_written(job, forecast).name: None for job in jobs if job.table not in started}
    rows += [("", "skip", name, "", "end_after is reached first") for name in names]
    window = [f"window {run.window_start} to {run.window_end}"] if run.on_schedule else []
    return [*window, *columns(rows), *_length(forecast), "nothing was run"]


def _as_written(job: Job, forecast: Forecast) -> Job:
    return forecast.plan.graph.as_written(job.table) if job.table in forecast.definitions.recipes else job


def _with_lists_folded(forecast: Forecast) -> Iterable[Turn]:
    """The items of a list that is not yet made are a guess, so they share one row."""
    turns: dict[str, Turn] = {}
    for turn in forecast.turns:
        job = _as_written(turn.job, forecast)
        first = turns.get(job.name)
        if not first or (first.why_skipped and not turn.why_skipped):
            turns.pop(job.name, None)
            turns[job.name] = turn._replace(job=job)
        elif not turn.why_skipped:
            turns[job.name] = first._replace(seconds=max(first.seconds, turn.start + turn.seconds - first.start))
    stages = {stage: number for number, stage in enumerate(sorted({turn.stage for turn in turns.values()}), 1)}
    return (turn._replace(stage=stages[turn.stage]) for turn in turns.values())


def _row(turn: Turn, forecast: Forecast, holds: Collection[str]) -> tuple[str, ...]:
    job, definitions = turn.job, forecast.definitions
    if turn.why_skipped:
        return str(turn.stage), "skip", job.name, "", turn.why_skipped
    holders = (name for name in (job.name, job.table, MASTER) if name in holds)
    held = next((f"(held by {marker_name(name, HOLD)})" for name in holders), "")
    some = "(only some of its items) " * (job.name in definitions.choices)
    last = len(forecast.expected.items.get(job.name, ()))
    what = f"{_what(job, definitions.recipes.get(job.name), last)} {some}{held}".strip()
    return str(turn.stage), "run", job.name, _when(turn, forecast) if forecast.expected.known else "", what


def _when(turn: Turn, forecast: Forecast) -> str:
    length = show_duration(turn.seconds) if forecast.expected.has_seen(turn.job) else "?"
    return f"at {show_duration(turn.start) if turn.start else '0s'}, for {length}"


def _length(forecast: Forecast) -> list[str]:
    if not forecast.expected.known:
        return []
    jobs = [turn.job for turn in forecast.turns if not turn.why_skipped]
    line = f"expected to take {show_duration(forecast.length)} with {counted(forecast.slots, 'slot')}"
    waits = {
        "files": any(job.spec.wait_for for job in jobs),
        "Slurm": any(job.spec.slurm is not None for job in jobs),
    }
    if any(waits.values()):
        line += f", plus any wait for {' and '.join(what for what, applies in waits.items() if applies)}"
    if new := [job.name for job in jobs if not forecast.expected.has_seen(job)]:
        line += f"; a guess for {some_of(new)}, with no success on record"
    return [line]


def _what(job: Job, recipe: Recipe | None, last_items: int) -> str:
    spec = recipe.spec._replace(wait_for=[*job.spec.wait_for, *recipe.spec.wait_for]) if recipe else job.spec
    first_line, _, more = spec.run.strip().partition("\n")
    parts = [
        " ".join([spec.step or first_line + " ..." * bool(more), *spec.args]).strip(),
        recipe and f"({recipe.key} {recipe.source}: {NOT_YET_KNOWN}{f'; {last_items:,} last time' * bool(last_items)})",
        spec.wait_for and f"(waits for {some_of(spec.wait_for)})",
        spec.only_if and "(if only_if agrees)",
        spec.host and f"(on {some_of(spec.host)})",
        "(on Slurm)" if spec.slurm is not None else spec.weight > 1 and f"(weight {spec.weight})",
    ]
    return " ".join(str(part) for part in parts if part)
