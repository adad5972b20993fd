"""Putting events into the outbox, each once.

Failures and results derive from the markers, so a crash loses none: whoever comes next finds them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from zlib import crc32

from vsls.model import Run, Settings
from vsls.notify import wording
from vsls.notify.outbox import box_of, flag_unsent, outbox_of
from vsls.notify.retries import start_afresh
from vsls.notify.wording import MOST_DETAILED, MOST_EVENTS, Event
from vsls.plan.marks import FAIL, LOST, MASTER_CANCEL, MASTER_END, START, job_and_kind, marker_name
from vsls.sharedfs import notes
from vsls.sharedfs.publisher import Publisher
from vsls.sharedfs.records import Value
from vsls.state import runs
from vsls.state.chain import Chain
from vsls.state.logs import last_lines, printed
from vsls.state.runs import RunState
from vsls.text import epoch_of, printable, shorten, show_duration, some_of

BROKEN = "broken"
_MOST_KEYS = 200
# Whoever types Ctrl-C or `vsls cancel` knows of it. These may come with nobody watching.
_TOLD_CANCELS = {"timeout": "timed out and was cancelled", "SIGTERM": "was cancelled by SIGTERM, as at a shutdown"}


def remember(chain: Chain, publisher: Publisher, notifiers: dict[str, Value]) -> None:
    def change(outbox: Value) -> None:
        if "notifiers" not in outbox and (state := runs.current(chain)) and state.result:
            # What happened before there were notifiers is no news.
            outbox.update(run=state.run.id, seen=sorted(_news(chain, state)))
        for name in notifiers:
            if notifiers[name] != outbox.get("notifiers", {}).get(name):
                start_afresh(box_of(outbox, name))
        outbox["notifiers"] = notifiers
        outbox["boxes"] = {name: box_of(outbox, name) for name in notifiers}
        outbox["told"] = [key for key in outbox.get("told", ()) if not key.startswith(BROKEN)]

    outbox_of(chain).update(publisher, change)


def note_test_passed(chain: Chain, name: str) -> None:
    """Its unsent messages need not wait for their pauses to end."""
    if name in outbox_of(chain).read()[1].get("boxes", ()):
        with Publisher(chain.files, chain.drafts, Settings().lost_after) as publisher:
            outbox_of(chain).update(publisher, lambda outbox: start_afresh(box_of(outbox, name)))
        flag_unsent(chain)


def go_back_to(chain: Chain, publisher: Publisher, earlier: RunState) -> None:
    """What its markers say now was told at the time."""
    seen = sorted(_news(chain, earlier, publisher))
    outbox_of(chain).update(publisher, lambda outbox: outbox.update(run=earlier.run.id, seen=seen))


def tell(chain: Chain, publisher: Publisher, kind: str, key: str, text: str, jobs: Sequence[str]) -> None:
    def change(outbox: Value) -> None:
        if key not in outbox.setdefault("told", []):
            outbox["told"] = [*outbox["told"], key][-_MOST_KEYS:]
            _queue(
                outbox, {"kind": kind, "text": shorten(text, 2000) + (f"\nRunning: {some_of(jobs, 10)}" * bool(jobs))}
            )

    outbox_of(chain).update(publisher, change)


def tell_start(chain: Chain, publisher: Publisher, run: Run) -> None:
    def change(outbox: Value) -> None:
        if outbox.get("started") != run.id:
            outbox["started"] = run.id
            _queue(outbox, {**_about(run), "kind": "start", "text": f"run {run.id} has begun"})

    outbox_of(chain).update(publisher, change)


def collect(chain: Chain, publisher: Publisher) -> None:
    state = runs.current(chain)
    if not state:
        return
    news = _news(chain, state, publisher)

    def change(outbox: Value) -> None:
        if not (now := runs.current(chain)) or now.run.id != state.run.id:
            return  # the next master has queued them, and what we read may be its run's
        seen = set(outbox.get("seen", ())) if state.run.id == outbox.get("run") else set()
        fresh = [found for key, found in news.items() if key not in seen]
        if not fresh:
            return
        outbox.update(run=state.run.id, seen=sorted(seen.union(news)))
        failures = [(name, fields) for name, fields in fresh if name not in (MASTER_CANCEL, MASTER_END)]
        most_lines = max((table["log_lines"] for table in outbox.get("notifiers", {}).values()), default=0)
        for at, (name, fields) in enumerate(failures[:MOST_EVENTS]):
            event = _failure(chain, state, name, fields, most_lines if at < MOST_DETAILED else 0)
            _queue(outbox, {**event, "more": max(len(failures) - MOST_EVENTS, 0) if at == 0 else 0})
        for name, fields in fresh:
            if name in (MASTER_CANCEL, MASTER_END):
                _queue_result(outbox, state, name, fields)
            if name == MASTER_END and any("output" in table["on"] for table in outbox.get("notifiers", {}).values()):
                _queue_output(chain, outbox, state.run, publisher.beat)

    outbox_of(chain).update(publisher, change)


def _news(chain: Chain, state: RunState, publisher: Publisher | None = None) -> dict[str, tuple[str, dict[str, str]]]:
    """Markers worth telling of, by a key that differs when a rerun fails in the same way."""
    names = [
        marker_name(job, FAIL) if marker_name(job, FAIL) in state.markers else marker_name(job, LOST)
        for job in state.failed_jobs()
    ]
    names += [MASTER_CANCEL] * (MASTER_CANCEL in state.markers) + [MASTER_END] * bool(state.result)
    news = {}
    for name in names:
        if publisher:
            publisher.beat()
        if (data := chain.files.read(f"{state.folder}/{name}")) is not None:
            fields = notes.parse(data)
            if name != MASTER_CANCEL or fields.get("reason") in _TOLD_CANCELS:
                news[f"{crc32(name.encode(errors='replace')):x}-{crc32(data):x}"] = name, fields
    return news


def _failure(chain: Chain, state: RunState, marker: str, fields: dict[str, str], log_lines: int) -> Event:
    job, kind = job_and_kind(marker)
    host = notes.read(chain.files, state.folder, marker_name(job, START)).get("host") or fields.get(
        "host", "an unknown host"
    )
    reason, code = fields.get("reason", "marked by hand"), fields.get("exit")
    return {
        "kind": "fail",
        "job": printable(job),
        "lost": kind == LOST,
        **_about(state.run),
        "host": host,
        "reason": f"{reason}, exit {code}" if code and f"exit {code}" not in reason else reason,
        "log": last_lines(chain.run(state.run.id).log(job), log_lines),
    }


def _queue_result(outbox: Value, state: RunState, marker: str, fields: dict[str, str]) -> None:
    run, event = state.run, _about(state.run)
    if marker == MASTER_CANCEL:
        running = f"\nStill running: {some_of(state.running_jobs(), 10)}" * bool(state.running_jobs())
        _queue(outbox, {**event, "kind": "fail", "text": f"run {run.id} {_TOLD_CANCELS[fields['reason']]}{running}"})
    elif state.result == "interrupted" and run.cause != "job":
        _queue(outbox, {**event, "kind": "fail", "text": f"run {run.id} was interrupted: its master died"})
    elif state.result == "ok" and run.whole:
        text = f"run {run.id} ended ok after {show_duration(state.duration or 0)}"
        recovery = {**event, "kind": "recover", "text": f"recovered: {text}"}
        # A good run for an earlier window does not mend a later one. A failure in the future was a wrong clock's.
        failed, end = epoch_of(str(outbox.get("failing"))) or 0, epoch_of(run.window_end) or 0
        recovered = not end < failed <= (epoch_of(run.time) or 0) and bool(outbox.pop("failing", False))
        _queue(outbox, *[recovery] * recovered, {**event, "kind": "ok", "text": text})


def _queue_output(chain: Chain, outbox: Value, run: Run, between: Callable[[], object]) -> None:
    told = outbox.get("printed", {}).get(run.id, {})
    logs = printed(chain.run(run.id).path, told, between)
    outbox["printed"] = {run.id: {**told, **logs.sizes}}
    if logs.texts:
        _queue(outbox, {**_about(run), "kind": "output", "text": wording.output(run.id, logs.texts, logs.jobs)})


def _about(run: Run) -> Event:
    return {"run": run.id, "window": [run.window_start, run.window_end, run.since]}


def _queue(outbox: Value, *alternatives: Event) -> None:
    """Each notifier gets the first of these that it listens for."""
    if alternatives[0]["kind"] == "fail":
        ends = (outbox.get("failing", ""), alternatives[0].get("window", ["", ""])[1])
        outbox["failing"] = max(filter(None, ends), key=lambda end: epoch_of(str(end)) or 0, default=True)
    for name, table in outbox.get("notifiers", {}).items():
        if event := next((event for event in alternatives if event["kind"] in table["on"]), None):
            box = box_of(outbox, name)
            # A full box lets the least urgent go, and among failures keeps the first, which name the cause.
            box["events"].append(event)
            if len(box["events"]) > MOST_EVENTS:
                calm = [at for at, queued in enumerate(box["events"][:-1]) if queued["kind"] != "fail"]
                gone = box["events"].pop(calm[0] if calm else -1 if "job" in event else -2)
                box["folded"] += 1 + gone.get("more", 0)
