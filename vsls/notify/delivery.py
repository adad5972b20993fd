"""Emptying the outbox, in a process of its own.

Events are frozen into a message with an id before anything is sent, and the message stays until the
receiver has accepted it. A crash between the two sends it again, under the same id.
"""

from __future__ import annotations

import os
import shlex
import signal
import time
from contextlib import suppress
from functools import partial
from itertools import takewhile

from vsls.host.processes import host_name
from vsls.host.signals import fork
from vsls.host.zones import load_zone
from vsls.model import Entry, Settings
from vsls.notify import events, wording
from vsls.notify.outbox import box_of, outbox_of
from vsls.notify.transports import NotSent, send
from vsls.sharedfs.liveness import Liveness
from vsls.sharedfs.locks import Lock
from vsls.sharedfs.publisher import Publisher
from vsls.sharedfs.records import Value
from vsls.state import runs
from vsls.state.chain import Chain
from vsls.state.history import History
from vsls.text import epoch_of
from vsls.times import windows
from vsls.times.schedule import Schedule, Zone, iso_time

MOST_MESSAGES = 20  # unsent, for each notifier; later events are folded into the next
MOST_DROPPED = 10
_LOST_AFTER = Settings().lost_after
_LONGEST_WAIT_FOR_LOCK = 45
_SKEW = 3 * 3600  # a host whose clock is this far behind must not send again what another has


def deliver(chain: Chain, news: bool, eager: bool) -> None:
    """With `news`, the markers are read first. One that is not `eager` lets a failed message rest a while."""
    _let_signals_in()
    with Publisher(chain.files, chain.drafts, _LOST_AFTER) as publisher:
        if news:
            events.collect(chain, publisher)
    outbox = outbox_of(chain).read()[1]
    # A process for each, so that one receiver that hangs holds up no other.
    names = [name for name in outbox.get("notifiers", ()) if next_due(outbox, name) <= time.time()]
    for pid in [fork(partial(_deliver_box, chain, name, eager)) for name in names]:
        os.waitpid(pid, 0)


def deliver_unstored(chain: Chain, event: wording.Event) -> None:
    """When the disk is too full for the outbox: one try, since nothing can be kept for another."""
    _let_signals_in()
    for name, table in outbox_of(chain).read()[1].get("notifiers", {}).items():
        if event["kind"] in table["on"]:
            with suppress(NotSent):
                send(chain, name, table, _message_of(chain, table, [event], 0), lambda: None)


def _let_signals_in() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def next_due(outbox: Value, name: str) -> float:
    """When this notifier next has something to do."""
    table, box = outbox["notifiers"][name], box_of(outbox, name)
    if box["messages"] or ("schedule" in table and box.get("digest", {}).get("of") != _signature(table)):
        return 0
    times = [_quiet_until(table, box)] if box["events"] else []
    if "schedule" in table:
        is_ahead = box["digest"]["settled"] > time.time() + _SKEW
        times.append(0 if is_ahead else _schedule(table, "schedule").next_after(box["digest"]["settled"]))
    return float(min(times, default=float("inf")))


def new_message(subject: str, text: str, event: str, window: list[str], run: str = "") -> Value:
    return {"id": os.urandom(16).hex(), "subject": subject, "text": text, "event": event, "window": window, "run": run}


def title_of(chain: Chain) -> str:
    return f"{os.path.basename(chain.root)} on {host_name()}"


def _deliver_box(chain: Chain, name: str, eager: bool) -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    record = outbox_of(chain)
    chain.files.make_folder(chain.outbox_locks)
    lock = Lock(chain.files, f"{chain.outbox_locks}/{name}", chain.drafts)
    with Publisher(chain.files, chain.drafts, _LOST_AFTER) as publisher, Liveness(chain) as liveness:
        deadline = time.monotonic() + _LONGEST_WAIT_FOR_LOCK
        while not lock.acquire(publisher, liveness):
            # The holder retries old messages itself, but may miss events that came just now.
            if time.monotonic() > deadline or not box_of(record.read()[1], name)["events"] or not eager:
                return
            time.sleep(0.2)
        tried: set[str] = set()
        while True:
            table, waiting = record.update(publisher, partial(_freeze, chain, name))
            waiting = [message for message in waiting if message["id"] not in tried and (eager or _has_rested(message))]
            if not waiting:
                break
            message = min(waiting, key=lambda message: bool(message.get("refused")))
            tried.add(message["id"])
            failure = None
            try:
                send(chain, name, table, message, publisher.beat)
            except NotSent as error:
                failure = error
            record.update(publisher, partial(_note_attempt, name, message, failure))
            if failure and not failure.only_this:
                break
        lock.release()


def _has_rested(message: Value) -> bool:
    return bool(abs(time.time() - message.get("tried", 0)) > min(2 ** message.get("tries", 0), 300))


def _note_attempt(name: str, message: Value, failure: NotSent | None, outbox: Value) -> None:
    if name not in outbox.get("notifiers", ()):
        return
    box = box_of(outbox, name)
    for waiting in box["messages"]:
        if failure and (waiting["id"] == message["id"] or not (failure.only_this or "error" in waiting)):
            tries = min(message.get("tries", 0) + 1, 20)
            waiting.update(error=str(failure), refused=failure.only_this, tried=int(time.time()), tries=tries)
    if not failure:
        box["messages"] = [waiting for waiting in box["messages"] if waiting["id"] != message["id"]]
        if message["event"] == "digest":
            box["digest"]["sent"] = message["window"][1]
        else:
            _begin_quiet(outbox["notifiers"][name], box)


def _freeze(chain: Chain, name: str, outbox: Value) -> tuple[Value, list[Value]]:
    table = outbox.get("notifiers", {}).get(name)
    if not table:
        return {}, []
    box, now = box_of(outbox, name), int(time.time())
    for message in [message for message in box["messages"] if now > message.get("expires", now)]:
        _drop(box, message, "its window passed")
    if "schedule" in table:
        _freeze_digest(chain, table, box, now)
    if box["events"] and len(box["messages"]) >= MOST_MESSAGES:
        refused = next((message for message in box["messages"] if message.get("refused")), None)
        if refused:
            _drop(box, refused, "the outbox was full")
    # With a throttle, a message that is still to go out is this window's one.
    behind = "throttle" in table and any(not old.get("refused") and old["event"] != "digest" for old in box["messages"])
    if box["events"] and len(box["messages"]) < MOST_MESSAGES and not behind:
        if now < _quiet_until(table, box):
            return table, box["messages"]
        box["messages"].append(_message_of(chain, table, box["events"], box["folded"]))
        box.update(events=[], folded=0)
        _begin_quiet(table, box)
    return table, box["messages"]


def _message_of(chain: Chain, table: Value, queued: list[wording.Event], folded: int) -> Value:
    command = f"vsls -C {shlex.quote(chain.root)}"
    subject, text = wording.compose(title_of(chain), command, queued, folded, table["log_lines"])
    window = queued[-1].get("window", ["", "", ""])
    return new_message(subject, text, wording.kind_of(queued), window, queued[-1].get("run", ""))


def _quiet_until(table: Value, box: Value) -> int:
    """Beyond the present window, it is from a clock that was ahead."""
    if "throttle" not in table or box["quiet_until"] > _schedule(table, "throttle").next_after(
        int(time.time()) + _SKEW
    ):
        return 0
    return int(box["quiet_until"])


def _begin_quiet(table: Value, box: Value) -> None:
    box["quiet_until"] = _schedule(table, "throttle").next_after(int(time.time())) if "throttle" in table else 0


def _freeze_digest(chain: Chain, table: Value, box: Value, now: int) -> None:
    schedule, skip_after = _schedule(table, "schedule"), table.get("skip_after", "")
    if box.get("digest", {}).get("of") != _signature(table):
        settled = max(
            windows.first_settled(schedule, now, table.get("first", "")), box.get("digest", {}).get("fired", 0)
        )
        box["digest"] = {**box.get("digest", {}), "of": _signature(table), "settled": settled}
    if box["digest"]["settled"] > now + _SKEW:  # a clock was ahead
        early = box["digest"].pop("fired", 0)
        box["digest"].update(settled=min(box["digest"].get("before", now), now), early=[early], sent="")
    turn = windows.turn(schedule, box["digest"]["settled"], now, skip_after, done=box["digest"].get("early", ()))
    if turn != (None, []):
        box["digest"]["before"] = box["digest"]["settled"]
    elif schedule.last_by(now) in box["digest"].get("early", ()):
        box["digest"]["settled"] = max(box["digest"]["settled"], schedule.last_by(now))
    for passed in turn.passed[-MOST_DROPPED:]:
        subject = f"digest up to {iso_time(passed.end, schedule.zone)}"
        _drop(box, {"subject": subject}, "its window passed" if passed.why == "missed" else "later than skip_after")
        box["digest"]["settled"] = passed.end
    if turn.fire is not None:
        span = windows.window_of(schedule, turn.fire)
        start, end = (iso_time(instant, schedule.zone) for instant in span)
        subject, text = wording.digest(title_of(chain), start, end, _entries_in(chain, *span, schedule.zone))
        expires = min(schedule.next_after(turn.fire) - 1, windows.last_chance(schedule, turn.fire, skip_after))
        message = new_message(subject, text, "digest", [start, end, box["digest"].get("sent", "")])
        box["messages"].append({**message, "expires": expires})
        box["digest"].update(settled=turn.fire, fired=turn.fire)


def _entries_in(chain: Chain, start: int, end: int, zone: Zone) -> list[Entry]:
    def began(entry: Entry) -> float:
        return epoch_of(entry.time or entry.window_end) or 0

    state = runs.current(chain)
    history = History(chain, state, runs.live_state(chain, state, Liveness(chain, acts=False))[1] if state else "")
    recent = takewhile(lambda entry: not entry.run or began(entry) >= start, history.entries())
    inside = sorted((entry for entry in recent if start <= began(entry) < end), key=began)
    return [entry._replace(time=iso_time(int(began(entry)), zone)) for entry in inside]


def _drop(box: Value, message: Value, why: str) -> None:
    box["messages"] = [waiting for waiting in box["messages"] if waiting is not message]
    error = f"{why}; {message['error']}" if "error" in message else why
    box["dropped"] = [*box["dropped"], {"subject": message["subject"], "error": error}][-MOST_DROPPED:]


def _schedule(table: Value, key: str) -> Schedule:
    return Schedule(table[key], load_zone(table["timezone"]))


def _signature(table: Value) -> list[str]:
    return [table["timezone"], *sorted(table["schedule"])]
