"""Handing one message to a command, a mail server or a webhook, within the notifier's timeout."""

from __future__ import annotations

import os
import signal
import socket
import ssl
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http.client import HTTPException

from vsls.config.addresses import addresses_of
from vsls.config.commands import find_sendmail, shell_command
from vsls.config.environment import Environment
from vsls.errors import NotSent, PartlySent
from vsls.model import Run
from vsls.notify import mail, webhooks
from vsls.notify.parcel import Parcel
from vsls.sharedfs.records import Value
from vsls.state.chain import Chain
from vsls.text import show_duration


def send(chain: Chain, table: Value, message: Value, meanwhile: Callable[[], object], show_output: bool) -> None:
    start, end, since = message["window"]
    run = Run(message["run"], window_start=start, window_end=end, since=since)
    variables, cause = Environment(chain.root, run, {}).of_notifier(table)
    try:
        addresses = addresses_of(table, variables)
    except ValueError as error:
        raise NotSent(f"{error}{cause}") from None
    variables["PWD"] = chain.root
    variables.update(VSLS_EVENT=message["event"], VSLS_MESSAGE_ID=message["id"], VSLS_SUBJECT=message["subject"])
    sender = _Sender(Parcel(message, table, addresses, variables), show_output)
    thread = threading.Thread(target=sender.run, daemon=True)
    thread.start()
    deadline = time.monotonic() + table["timeout"]
    while thread.is_alive() and time.monotonic() < deadline:
        thread.join(0.2)
        meanwhile()
    if thread.is_alive():
        if sender.process:
            with suppress(OSError):
                os.killpg(sender.process.pid, signal.SIGKILL)
        raise NotSent(f"no answer within {show_duration(table['timeout'])}", only_this="run" in table)
    if failure := sender.failure:
        is_whole = not isinstance(failure, PartlySent)
        raise NotSent(f"{failure}{cause}", failure.only_this, failure.wait) if is_whole else failure


class _Sender:
    def __init__(self, parcel: Parcel, show_output: bool) -> None:
        self._parcel, self._output = parcel, None if show_output else subprocess.DEVNULL
        self.process: subprocess.Popen[bytes] | None = None
        self.failure: NotSent | None = NotSent("the delivery broke off")

    def run(self) -> None:
        try:
            self._send(self._parcel)
            self.failure = None
        except NotSent as error:
            self.failure = error
        except ssl.SSLCertVerificationError as error:
            self.failure = NotSent(f"bad certificate: {self._parcel.scrubbed(error.verify_message)}")
        except (TimeoutError, socket.timeout):
            self.failure = NotSent("no answer in time")
        except (OSError, HTTPException, ValueError) as error:
            self.failure = NotSent(self._parcel.scrubbed(getattr(error, "strerror", None) or type(error).__name__))

    def _send(self, parcel: Parcel) -> None:
        if "run" in parcel.table:
            self._pipe(shell_command(parcel.table["run"], parcel.variables), parcel.text.encode(), "the command")
        elif "webhook" in parcel.table:
            webhooks.post(parcel)
        elif parcel.addresses.smtp:
            mail.submit(parcel)
        elif sendmail := find_sendmail(parcel.variables):
            envelope = ["-f", mail.sender_of(parcel)] if parcel.addresses.sender else []
            self._pipe([sendmail, "-t", "-i", *envelope], mail.mail_of(parcel).as_bytes(), "sendmail")
        else:
            raise NotSent("this host has no sendmail; set smtp")
        mail.complain_of_invalid(parcel)

    def _pipe(self, command: list[str], data: bytes, what: str) -> None:
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=self._output,
            stderr=self._output,
            cwd=self._parcel.variables["PWD"],
            env=self._parcel.variables,
            start_new_session=True,
        )
        self.process.communicate(data)
        if self.process.returncode:
            raise NotSent(f"{what} ended with exit {self.process.returncode}", only_this=True)
