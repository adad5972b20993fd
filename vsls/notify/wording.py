"""What a notification says. Events and messages are JSON values, as they wait in the outbox."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from vsls.model import Entry
from vsls.plan.marks import END, marker_name
from vsls.text import counted, printable, shorten, show_duration, some_of

Event = dict[str, Any]
MOST_EVENTS = 30  # for one message; further ones are only counted
MOST_DETAILED = 5  # failures that come with their log
LONGEST_TEXT = 100_000
_LONGEST_LOG = 5000
_BY_URGENCY = ("fail", "missed", "late", "recover", "output", "ok", "start")


def kind_of(events: Sequence[Event]) -> str:
    return min((str(event["kind"]) for event in events), key=_BY_URGENCY.index)


def compose(chain: str, command: str, events: Sequence[Event], folded: int, log_lines: int) -> tuple[str, str]:
    """The subject and the text. `command` is how to call vsls for this chain."""
    failures = [event for event in events if "job" in event]
    others = [event for event in events if "job" not in event]
    if failures:
        total = len(failures) + sum(event.get("more", 0) for event in failures)
        names = some_of([event["job"] for event in failures], total=total)
        headline = f"{names} {'lost' if all(event['lost'] for event in failures) else 'failed'}"
    else:
        headline = next(event for event in reversed(others) if event["kind"] == kind_of(events))["text"].split("\n")[0]
    subject = printable(shorten(f"{chain}: {headline}", 150))
    blocks = [subject] if len(events) > 1 or failures else []
    blocks += [_failure(event, log_lines if at < MOST_DETAILED else 0) for at, event in enumerate(failures)]
    blocks += [event["text"] if blocks else f"{chain}: {event['text']}" for event in others]
    if more := folded + sum(event.get("more", 0) for event in failures):
        blocks.append(f"and {more:,} more")
    advice = [f"{command} status"]
    if failed := next((event for event in failures if not event["lost"]), None):
        advice = [
            f"Once it is fixed: {command} resume --run {failed['run']}",
            f"Or, while the run is still going: {command} rerun {failed['job']}",
        ]
    if lost := next((event for event in failures if event["lost"]), None):
        advice.append(
            f"If {lost['job']} should run again: {command} rerun {lost['job']} --run {lost['run']}; "
            f"if it did its work, touch status/{marker_name(lost['job'], END)}"
        )
    return subject, shorten("\n\n".join(blocks), LONGEST_TEXT) + "\n\n" + "\n".join(advice) + "\n"


def _failure(event: Event, log_lines: int) -> str:
    head = f"{event['job']} {'was lost' if event['lost'] else 'failed'} on {event['host']}: {event['reason']}"
    lines = event["log"][-log_lines:] if log_lines else []
    body = "".join(f"\n  | {line}" for line in lines)
    return f"{head}\nrun {event['run']}, log: runs/{event['run']}/{event['job']}.log" + body[-_LONGEST_LOG:]


def output(run: str, texts: Mapping[str, str], count: int) -> str:
    """`count` jobs have printed something, and `texts` has that of the first."""
    blocks = [f"--- runs/{run}/{job}.log\n{text}" for job, text in texts.items()]
    more = [f"The other {count - len(texts):,} logs are in runs/{run}."] * (count > len(texts))
    return "\n\n".join([f"output of {some_of(list(texts), total=count)}", *blocks, *more])


def digest(chain: str, start: str, end: str, entries: Sequence[Entry]) -> tuple[str, str]:
    results = Counter(entry.verdict for entry in entries)
    summary = ", ".join(f"{count:,} {result}" for result, count in results.most_common()) or "no runs"
    subject = printable(f"{chain}: {summary} from {start[:16].replace('T', ' ')} to {end[:16].replace('T', ' ')}")
    ran = [entry for entry in entries if entry.run]
    lines = [subject, "", f"Window: {start} to {end}", counted(len(ran), "run") + f": {summary}" * bool(entries)]
    if durations := sorted(entry.duration for entry in ran if entry.duration is not None):
        shown = map(show_duration, (durations[0], durations[len(durations) // 2], durations[-1]))
        lines.append("Duration: shortest {}, median {}, longest {}".format(*shown))
    if failed := Counter(job for entry in ran for job in entry.failed):
        lines.append("Failed jobs: " + some_of([f"{job} ({count}x)" for job, count in failed.most_common()], 20))
    listed = entries if len(entries) <= 40 else [entry for entry in entries if not entry.is_good][-40:]
    lines.append("")
    for entry in listed:
        took = "" if entry.duration is None else show_duration(entry.duration)
        when = entry.time[:16].replace("T", " ")
        lines.append(f"{when}  {entry.verdict:<11} {took:>7}  {some_of(entry.failed)}".rstrip())
    return subject, "\n".join(lines).rstrip() + "\n"
