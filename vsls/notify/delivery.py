"""Emptying the outbox, in a process of its own.

Events are frozen into a message with an id before anything is sent, and the message stays until the
receiver has accepted it. A crash between the two sends it again, under the same id.
"""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module

from vsls.errors import NotSent, VslsError
from vsls.host.signals import fork, log_traceback
from vsls.model import Settings
from vsls.notify import events, wording
from vsls.notify.messages import freeze, message_of, next_due, note_attempt
from vsls.notify.outbox import box_of, flag_unsent, outbox_of
from vsls.sharedfs.locks import Lock
from vsls.sharedfs.publisher import Publisher
from vsls.sharedfs.records import Value
from vsls.state.chain import Chain

_LOST_AFTER = Settings().lost_after
_LONGEST_WAIT_FOR_LOCK = 45


def deliver(chain: Chain, news: bool, eager: bool) -> None:
    """With `news`, the markers are read first. One that is not `eager` does not wait for another sender."""
    _let_signals_in()
    with Publisher(chain.files, chain.drafts, _LOST_AFTER) as publisher:
        if news:
            events.collect(chain, publisher)
    outbox = outbox_of(chain).read()[1]
    # A process for each, so that one receiver that hangs holds up no other.
    names = [name for name in outbox.get("notifiers", ()) if next_due(outbox, name) <= time.time()]
    for pid in [fork_logged(chain, partial(_deliver_box, chain, name, eager)) for name in names]:
        os.waitpid(pid, 0)


def deliver_unstored(chain: Chain, event: wording.Event) -> None:
    """When the disk is too full for the outbox: one try, since nothing can be kept for another."""
    _let_signals_in()
    for table in outbox_of(chain).read()[1].get("notifiers", {}).values():
        if event["kind"] in table["on"]:
            with suppress(NotSent):
                send(chain, table, message_of(chain, table, [event], 0), lambda: None)


def _store_messages(chain: Chain, publisher: Publisher, name: str) -> tuple[Value, list[Value]]:
    return outbox_of(chain).update(publisher, partial(freeze, chain, name))


def fork_logged(chain: Chain, work: Callable[[], None]) -> int:
    """Nobody sees what such a process prints."""

    def logged() -> None:
        try:
            work()
        except (VslsError, OSError):  # the outbox keeps what was not sent
            pass
        except Exception:
            log_traceback(chain.files.open_log(chain.faults_log))

    return fork(logged)


def send(
    chain: Chain, table: Value, message: Value, meanwhile: Callable[[], object], show_output: bool = False
) -> None:
    """Returns once the message was accepted, and else raises NotSent within the notifier's timeout."""
    transports = import_module("vsls.notify.transports")  # with it come smtplib, ssl and urllib
    transports.send(chain, table, message, meanwhile, show_output)


def _let_signals_in() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def _deliver_box(chain: Chain, name: str, eager: bool) -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    record = outbox_of(chain)
    chain.files.make_folder(chain.outbox_locks)
    lock = Lock(chain.files, f"{chain.outbox_locks}/{name}", chain.drafts)
    with Publisher(chain.files, chain.drafts, _LOST_AFTER) as publisher, chain.liveness() as liveness:
        deadline = time.monotonic() + _LONGEST_WAIT_FOR_LOCK
        while not lock.acquire(publisher, liveness):
            # The holder retries old messages itself, but may miss events that came just now.
            if time.monotonic() > deadline or not box_of(record.read()[1], name)["events"] or not eager:
                return
            time.sleep(0.2)
        tried: set[str] = set()
        while True:
            table, waiting = _store_messages(chain, publisher, name)
            waiting = [message for message in waiting if message["id"] not in tried]
            if not waiting:
                break
            message = min(waiting, key=lambda message: bool(message.get("refused")))
            tried.add(message["id"])
            failure = None
            try:
                send(chain, table, message, publisher.beat)
            except NotSent as error:
                failure = error
            record.update(publisher, partial(note_attempt, name, message, failure))
            flag_unsent(chain)
            if failure and not failure.only_this:
                break
        lock.release()
