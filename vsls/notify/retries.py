"""When an unsent message is tried again. It all edits a box of the outbox, so the pauses hold from tick to tick."""

from __future__ import annotations

import time

from vsls.errors import NotSent, PartlySent
from vsls.sharedfs.records import Value

MOST_DROPPED = 10
_QUICK_TRIES, _FIRST_PAUSE, _LONGEST_PAUSE, _LONGEST_ASKED = 3, 60, 1800, 86400


def due_at(box: Value, message: Value) -> float:
    """A receiver that was not there for one message is left in peace with the others too."""
    return max(_rested_at(other) for other in box["messages"] if other is message or not other.get("refused"))


def note_failure(box: Value, message: Value, failure: NotSent) -> None:
    if isinstance(failure, PartlySent):
        message["settled"] = failure.settled
        entry = {"subject": message["subject"], "error": failure.lasting, "partly": True}
        if failure.lasting and entry not in box["dropped"]:
            note_dropped(box, entry)
        failure = NotSent(failure.passing, only_this=True)
    tries = min(message.get("tries", 0) + 1, 20)
    # Another kind of error may mean that somebody is at work on it.
    is_news = tries < 2 * _QUICK_TRIES and message.get("error", "")[:12] != str(failure)[:12]
    message.update(error=str(failure), refused=failure.only_this, tried=int(time.time()), tries=tries, is_news=is_news)
    message["wait"] = min(failure.wait, _LONGEST_ASKED)


def note_dropped(box: Value, entry: Value) -> None:
    box["dropped"] = [*box["dropped"], entry][-MOST_DROPPED:]


def start_afresh(box: Value) -> None:
    """The notifier has changed, or has taken a test message for all its addresses."""
    box["dropped"] = [entry for entry in box["dropped"] if not entry.get("partly")]
    for message in box["messages"]:
        message.update(tries=0, wait=0)


def _rested_at(message: Value) -> float:
    tried, beyond = message.get("tried", 0), message.get("tries", 0) - _QUICK_TRIES
    is_news = message.get("is_news")
    pause = max(
        min(_FIRST_PAUSE * 2**beyond, _LONGEST_PAUSE) if beyond >= 0 and not is_news else 0, message.get("wait", 0)
    )
    return float(tried + pause) if pause > 0 and tried < time.time() + _LONGEST_PAUSE else 0  # else a clock was ahead
