"""The outbox: one Record with the last good notifiers and, for each, a box of what it has not been told.

notifiers   their tables, unexpanded
run, seen   the failures and ends of that run which are queued already
started     the last run whose start is queued
printed     for one run and by job, how much of the log is queued as output
told        the keys of other events that are queued already
failing     there if the next good run is a recovery: the end of the newest window that failed, or true
boxes       NAME: events (not yet in a message), messages (frozen, unsent), dropped, and the windows
"""

from __future__ import annotations

import os
from contextlib import suppress

from vsls.model import Unsent
from vsls.sharedfs.records import Record, Value
from vsls.state.chain import Chain
from vsls.text import counted


def outbox_of(chain: Chain) -> Record:
    return Record(chain.files, chain.outbox, 0o600)  # it holds log lines


def box_of(outbox: Value, name: str) -> Value:
    empty = {"events": [], "folded": 0, "messages": [], "dropped": [], "quiet_until": 0}
    box: Value = outbox.setdefault("boxes", {}).setdefault(name, empty)
    return box


def unsent(chain: Chain) -> list[Unsent]:
    """What has not gone out, and why."""
    try:
        boxes = outbox_of(chain).read()[1].get("boxes", {})
    except PermissionError:
        return [Unsent("*", "unsent", "a message", "the chain's owner can see why", True)] * os.path.exists(
            chain.unsent
        )
    found = []
    for name, box in boxes.items():
        obstacle = next((one["error"] for one in box["messages"] if "error" in one and not one["refused"]), "")
        for message in box["messages"]:
            why = message.get("error") or obstacle
            found.append(Unsent(name, "unsent", message["subject"], why or "being sent", bool(why)))
        found += [Unsent(name, "dropped", one["subject"], one["error"], "partly" in one) for one in box["dropped"]]
        if box["events"]:
            waiting = counted(len(box["events"]) + box["folded"], "event")
            found.append(Unsent(name, "unsent", waiting, "kept for the next message", False))
    return found


def flag_unsent(chain: Chain) -> None:
    """For a monitor under its own account."""
    with suppress(OSError):
        if any(message.needs_help for message in unsent(chain)):
            chain.files.create(chain.unsent, b"`vsls status` says why\n")
        else:
            os.unlink(chain.unsent)
