"""Chains at a glance: a line for each, a monitoring plugin's answer, and metrics."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime, timezone
from typing import Any, Union

from vsls.errors import explain
from vsls.model import RESULTS, verdict
from vsls.plan.rule import FAILURES
from vsls.state.report import Health
from vsls.text import counted, epoch_of, printable, shorten, some_of
from vsls.views.status import BY_URGENCY, held_names, state_counts, tally
from vsls.views.terminal import columns, took

GOOD, WARNING, CRITICAL, UNKNOWN = range(4)  # the exit codes of a monitoring plugin
_WORDS = ("OK", "WARNING", "CRITICAL", "UNKNOWN")
_WORST_FIRST = (CRITICAL, UNKNOWN, WARNING, GOOD)
Answer = Union[Health, Exception]
Chains = Sequence[tuple[str, Answer]]
_METRICS = {
    "check_status": "The exit code of status --check: 0 ok, 1 warning, 2 critical, 3 unknown.",
    "last_success_timestamp_seconds": "When the newest window that has succeeded did so, or 0.",
    "run_state": "1 for the state of the current or last run.",
    "run_start_timestamp_seconds": "When that run began.",
    "run_duration_seconds": "How long it took, or has taken so far.",
    "jobs": "Its jobs, by state.",
    "next_run_timestamp_seconds": "The next scheduled time.",
    "overdue": "1 if no tick has come for a scheduled time.",
    "unsent_messages": "Notifications that could not be sent.",
}


def problems(health: Answer) -> list[tuple[int, str, str]]:
    """The worst first: each one's level, a word for it, and what to say."""
    if isinstance(health, Exception) or health.is_forbidden:
        return [(UNKNOWN, "unknown", explain(health) if isinstance(health, Exception) else health.faults[0])]
    found = [(CRITICAL, "broken", some_of(health.faults, 1))] if health.faults else []
    if health.overdue:
        found.append((CRITICAL, "overdue", f"no tick has come for the run of {_minute(health.overdue)}"))
    found += _problems_of_runs(health)
    if passed := health.passed:
        found.append((WARNING, "missed", f"the run of {_minute(passed.window_end)} was {passed.result}"))
    found += [(WARNING, "late", "the run is late")] * health.is_late
    found += [(WARNING, "held", f"held: {held_names(health.held)}")] * bool(health.held)
    if stuck := [message for message in health.unsent if message.needs_help]:
        found.append((WARNING, "unsent", f"{counted(len(stuck), 'message')} not sent: {stuck[0].reason}"))
    return sorted(found, key=lambda problem: _WORST_FIRST.index(problem[0]))


def _problems_of_runs(health: Health) -> Iterator[tuple[int, str, str]]:
    report, last = health.report, health.last_whole
    # A run for an earlier window does not say how the chain is doing now.
    if report and (epoch_of(report.run.window_end) or 0) >= (epoch_of(last.window_end if last else "") or 0):
        failed = report.plan.named(*FAILURES)
        if failed and report.result != "interrupted":
            yield CRITICAL, "failed", f"{some_of(failed)} failed"
            last = None if last and last.run == report.run.id else last
    if last and last.result != "ok":
        words = {"timeout": "timed out", "failed": "failed"}.get(last.result, f"was {last.result}")
        yield WARNING if last.result == "cancelled" else CRITICAL, last.result, f"the run for {last.date} {words}"


def level_of(health: Answer) -> int:
    return next((level for level, _, _ in problems(health)), GOOD)


def overview(chains: Chains, colour: bool) -> list[str]:
    def cells(name: str, health: Answer) -> list[str]:
        found = problems(health)
        why = shorten("; ".join(text for _, _, text in found), 200)
        if isinstance(health, Exception):
            return [found[0][1], name, "", "", "", why]
        report, state = health.report, _state_of(health)
        why = why or (tally(state_counts(report.plan)) if report and state == "running" else "")
        run = [_minute(report.run.time), took(report.elapsed)] if report else ["", ""]
        return [found[0][1] if found else "new" if state == "none" else state, name, *run, _minute(health.next), why]

    rows = [cells(*chain) for chain in _worst_first(chains)]
    return columns([["", "CHAIN", "LAST RUN", "TOOK", "NEXT", ""], *rows], colour, state_at=0)


def plugin_answer(chains: Chains, is_folder: bool) -> tuple[int, str]:
    ordered = _worst_first(chains)
    level = level_of(ordered[0][1]) if ordered else UNKNOWN
    troubles = [
        f"{name}: {'; '.join(text for _, _, text in found)}" for name, one in ordered if (found := problems(one))
    ]
    if is_folder:
        counts = Counter(_WORDS[level_of(health)].lower() for _, health in ordered)
        text = f"{counted(len(ordered), 'chain')} ({tally(counts)})" + "".join(f" - {one}" for one in troubles)
    elif troubles:
        text = troubles[0]
    else:
        name, health = ordered[0]
        assert not isinstance(health, Exception)
        run = health.report and f"run {health.report.run.id} {_state_of(health)}"
        text = f"{name}: {run or 'no run yet'}" + f", next {_minute(health.next)}" * bool(health.next)
    # After a bar, a monitor expects figures.
    return level, f"VSLS {_WORDS[level]} - " + shorten(printable(text).replace("|", "\\x7c"), 900)


def metrics(chains: Chains) -> list[str]:
    samples: dict[str, list[str]] = {metric: [] for metric in _METRICS}
    for name, health in chains:
        label = printable(name).replace("\\", "\\\\").replace('"', '\\"')
        for metric, state, value in _samples(health):
            labels = f'chain="{label}"' + f',state="{state}"' * bool(state)
            samples[metric].append(f"vsls_{metric}{{{labels}}} {round(value, 3)}")
    heads = {one: [f"# HELP vsls_{one} {text}", f"# TYPE vsls_{one} gauge"] for one, text in _METRICS.items()}
    return [line for metric, lines in samples.items() if lines for line in (*heads[metric], *lines)]


def as_json(health: Health) -> dict[str, Any]:
    last_ok = health.last_ok and datetime.fromtimestamp(health.last_ok, timezone.utc).isoformat(timespec="seconds")
    unsent = [{key: getattr(one, key) for key in ("notifier", "state", "subject", "reason")} for one in health.unsent]
    times = {"next": health.next or None, "last_ok": last_ok, "overdue": health.overdue or None}
    return {**times, "held": health.held, "faults": health.faults, "unsent": unsent}


def _samples(health: Answer) -> Iterator[tuple[str, str, float]]:
    yield "check_status", "", level_of(health)
    if isinstance(health, Exception):
        return
    yield "last_success_timestamp_seconds", "", health.last_ok or 0
    result = health.report.result if health.report else "none"
    yield from (("run_state", state, int(state == result)) for state in ("none", "running", *RESULTS))
    if report := health.report:
        counts = state_counts(report.plan)
        yield "run_start_timestamp_seconds", "", epoch_of(report.run.time) or 0
        yield from [("run_duration_seconds", "", report.elapsed)] if report.elapsed is not None else []
        yield from (("jobs", state, counts.get(state, 0)) for state in BY_URGENCY)
    if health.next:
        yield "next_run_timestamp_seconds", "", epoch_of(health.next) or 0
    yield "overdue", "", int(bool(health.overdue))
    yield "unsent_messages", "", sum(message.needs_help for message in health.unsent)


def _worst_first(chains: Chains) -> Chains:
    return sorted(chains, key=lambda chain: _WORST_FIRST.index(level_of(chain[1])))


def _state_of(health: Health) -> str:
    return verdict(health.report.result, health.report.run.whole) if health.report else "none"


def _minute(iso_time: str) -> str:
    """In this host's zone, as chains may each have their own."""
    moment = epoch_of(iso_time)
    return f"{datetime.fromtimestamp(moment):%Y-%m-%d %H:%M}" if moment else ""
