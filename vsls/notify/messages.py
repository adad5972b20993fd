"""Turning a notifier's events into messages, and keeping track of those. It all edits the outbox's value."""

from __future__ import annotations

import math
import os
import shlex
import time
from itertools import takewhile

from vsls.errors import NotSent, PartlySent
from vsls.host.identity import host_name
from vsls.host.zones import load_zone
from vsls.model import Entry
from vsls.notify import retries, wording
from vsls.notify.outbox import box_of
from vsls.sharedfs.records import Value
from vsls.state import runs
from vsls.state.chain import Chain
from vsls.state.history import History
from vsls.text import epoch_of
from vsls.times import windows
from vsls.times.schedule import Schedule, Zone, iso_time

MOST_MESSAGES = 20  # unsent, for each notifier; later events are folded into the next
_SKEW = 3 * 3600  # a host whose clock is this far behind must not send again what another has


def next_due(outbox: Value, name: str) -> float:
    """When this notifier next has something to do."""
    table, box = outbox["notifiers"][name], box_of(outbox, name)
    if "schedule" in table and not windows.is_anchored(box.get("digest", {}), table):
        return 0
    times = [min(retries.due_at(box, message), message.get("expires", math.inf)) for message in box["messages"]]
    times += [_quiet_until(table, box)] if box["events"] and _has_room(table, box) else []
    if "schedule" in table:
        is_ahead = box["digest"]["settled"] > time.time() + _SKEW
        times.append(0 if is_ahead else _schedule(table, "schedule").next_after(box["digest"]["settled"]))
    return float(min(times, default=math.inf))


def new_message(subject: str, text: str, event: str, window: list[str], run: str = "") -> Value:
    return {"id": os.urandom(16).hex(), "subject": subject, "text": text, "event": event, "window": window, "run": run}


def title_of(chain: Chain) -> str:
    return f"{os.path.basename(chain.root)} on {host_name()}"


def note_attempt(name: str, sent: Value, failure: NotSent | None, outbox: Value) -> None:
    if name not in outbox.get("notifiers", ()):
        return
    box = box_of(outbox, name)
    for message in [message for message in box["messages"] if message["id"] == sent["id"]]:
        message["tries"] = sent.get("tries", 0)  # an update may be applied twice
        if failure:
            retries.note_failure(box, message, failure)
        elif "settled" not in message:
            box["dropped"] = [entry for entry in box["dropped"] if not entry.get("partly")]
        if not failure or (isinstance(failure, PartlySent) and not failure.passing):
            box["messages"].remove(message)
            if message["event"] == "digest":
                box["digest"]["sent"] = message["window"][1]
            else:
                _begin_quiet(outbox["notifiers"][name], box)


def freeze(chain: Chain, name: str, outbox: Value) -> tuple[Value, list[Value]]:
    """The notifier's table, and its messages that are due."""
    table = outbox.get("notifiers", {}).get(name)
    if not table:
        return {}, []
    box, now = box_of(outbox, name), int(time.time())
    for message in [message for message in box["messages"] if now > message.get("expires", now)]:
        _drop(box, message, "its window passed")
    if "schedule" in table:
        _freeze_digest(chain, table, box, now)
    if box["events"] and _has_room(table, box) and now >= _quiet_until(table, box):
        if len(box["messages"]) >= MOST_MESSAGES:
            _drop(box, next(message for message in box["messages"] if message.get("refused")), "the outbox was full")
        box["messages"].append(message_of(chain, table, box["events"], box["folded"]))
        box.update(events=[], folded=0)
        _begin_quiet(table, box)
    return table, [message for message in box["messages"] if retries.due_at(box, message) <= now]


def message_of(chain: Chain, table: Value, queued: list[wording.Event], folded: int) -> Value:
    command = f"vsls -C {shlex.quote(chain.root)}"
    subject, text = wording.compose(title_of(chain), command, queued, folded, table["log_lines"])
    window = queued[-1].get("window", ["", "", ""])
    return new_message(subject, text, wording.kind_of(queued), window, queued[-1].get("run", ""))


def _has_room(table: Value, box: Value) -> bool:
    """With a throttle, a message that is still to go out is this window's one. One that was refused gives way."""
    coming = [message for message in box["messages"] if not message.get("refused")]
    is_behind = "throttle" in table and any(message["event"] != "digest" for message in coming)
    return len(coming) < MOST_MESSAGES and not is_behind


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
    if not windows.is_anchored(digest := box.setdefault("digest", {}), table):
        digest.update(windows.anchor(schedule, table, now))
        digest["settled"] = max(digest["settled"], digest.get("fired", 0))
    if box["digest"]["settled"] > now + _SKEW:  # a clock was ahead
        early = box["digest"].pop("fired", 0)
        box["digest"].update(settled=min(box["digest"].get("before", now), now), early=[early], sent="")
    turn = windows.turn(schedule, box["digest"]["settled"], now, skip_after, done=box["digest"].get("early", ()))
    if turn != (None, []):
        box["digest"]["before"] = box["digest"]["settled"]
    elif schedule.last_by(now) in box["digest"].get("early", ()):
        box["digest"]["settled"] = max(box["digest"]["settled"], schedule.last_by(now))
    for passed in turn.passed[-retries.MOST_DROPPED :]:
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
    history = History(chain, state, runs.live_state(chain, state, chain.liveness(acts=False))[1] if state else "")
    recent = takewhile(lambda entry: not entry.run or began(entry) >= start, history.entries())
    inside = sorted((entry for entry in recent if start <= began(entry) < end), key=began)
    return [entry._replace(time=iso_time(int(began(entry)), zone)) for entry in inside]


def _drop(box: Value, message: Value, why: str) -> None:
    box["messages"] = [waiting for waiting in box["messages"] if waiting is not message]
    error = f"{why}; {message['error']}" if "error" in message else why
    retries.note_dropped(box, {"subject": message["subject"], "error": error})


def _schedule(table: Value, key: str) -> Schedule:
    return Schedule(table[key], load_zone(table["timezone"]))
