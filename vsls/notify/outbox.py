"""The outbox: one Record with the last good notifiers and, for each, a box of what it has not been told.

notifiers   their tables, unexpanded
run, seen   the failures and ends of that run which are queued already
told        the keys of other events that are queued already
failing     there if the next good run is a recovery: the end of the newest window that failed, or true
boxes       NAME: events (not yet in a message), messages (frozen, unsent), dropped, and the windows
"""

from __future__ import annotations

from contextlib import suppress

from vsls.sharedfs.records import Record, Value
from vsls.state.chain import Chain
from vsls.text import counted


def outbox_of(chain: Chain) -> Record:
    return Record(chain.files, chain.outbox, 0o600)  # it holds log lines


def box_of(outbox: Value, name: str) -> Value:
    empty = {"events": [], "folded": 0, "messages": [], "dropped": [], "quiet_until": 0}
    box: Value = outbox.setdefault("boxes", {}).setdefault(name, empty)
    return box


def unsent(chain: Chain) -> list[dict[str, str]]:
    """What has not gone out, and why."""
    found = []
    with suppress(PermissionError):
        for name, box in outbox_of(chain).read()[1].get("boxes", {}).items():
            for state, messages in (("unsent", box["messages"]), ("dropped", box["dropped"])):
                for message in messages:
                    why = message.get("error", "being sent")
                    found.append({"notifier": name, "state": state, "subject": message["subject"], "reason": why})
            if box["events"]:
                waiting = counted(len(box["events"]) + box["folded"], "event")
                found.append(
                    {"notifier": name, "state": "unsent", "subject": waiting, "reason": "kept for the next message"}
                )
    return found
