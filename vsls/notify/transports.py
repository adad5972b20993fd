"""Handing one message to a command, a mail server or a webhook.

No error from here holds an address or a password: it is stored in the outbox and shown by `status`.
"""

from __future__ import annotations

import json
import os
import re
import signal
import smtplib
import socket
import ssl
import subprocess
import threading
import time
import urllib.error
import urllib.request
from base64 import b64encode
from collections.abc import Callable
from contextlib import suppress
from email.message import EmailMessage
from email.utils import formatdate
from http.client import HTTPException, responses
from urllib.parse import unquote, urlsplit

from vsls.config.addresses import Addresses, addresses_of
from vsls.config.commands import find_program, shell_command
from vsls.config.environment import Environment
from vsls.errors import NotSent
from vsls.host.identity import host_name
from vsls.model import Run
from vsls.sharedfs.records import Value
from vsls.state.chain import Chain
from vsls.text import printable, shorten, show_duration


def send(
    chain: Chain, name: str, table: Value, message: Value, meanwhile: Callable[[], object], show_output: bool
) -> None:
    start, end, since = message["window"]
    run = Run(message["run"], window_start=start, window_end=end, since=since)
    variables, cause = Environment(chain.root, run, {}).of_notifier(table)
    try:
        addresses = addresses_of(table, variables)
    except ValueError as error:
        raise NotSent(f"{error}{cause}") from None
    variables["PWD"] = chain.root
    variables.update(VSLS_EVENT=message["event"], VSLS_MESSAGE_ID=message["id"], VSLS_SUBJECT=message["subject"])
    sender = _Sender(chain, table, message, variables, addresses, show_output)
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
    if sender.failure:
        raise NotSent(f"{sender.failure}{cause}", sender.failure.only_this)


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: object, **__: object) -> None:
        return None


class _Sender:
    def __init__(
        self, chain: Chain, table: Value, message: Value, variables: dict[str, str], addresses: Addresses, loud: bool
    ) -> None:
        self.chain, self.table, self.message, self.variables, self.addresses = (
            chain,
            table,
            message,
            variables,
            addresses,
        )
        self.text = message["text"].encode(errors="replace").decode()
        self.output = None if loud else subprocess.DEVNULL
        self.process: subprocess.Popen[bytes] | None = None
        self.failure: NotSent | None = NotSent("the delivery broke off")

    def run(self) -> None:
        try:
            if "run" in self.table:
                self._pipe(shell_command(self.table["run"], self.variables), self.text.encode(), "the command")
            elif "webhook" in self.table:
                self._post()
            elif self.addresses.smtp:
                self._submit_mail()
            elif sendmail := find_program("sendmail", self.variables, also="/usr/sbin:/usr/lib"):
                self._pipe([sendmail, "-t", "-i"], self._mail().as_bytes(), "sendmail")
            else:
                raise NotSent("this host has no sendmail; set smtp")
            self.failure = None
        except NotSent as error:
            self.failure = error
        except (OSError, HTTPException, ValueError) as error:
            self.failure = self._explain(error)

    def _pipe(self, command: list[str], data: bytes, what: str) -> None:
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=self.output,
            stderr=self.output,
            cwd=self.chain.root,
            env=self.variables,
            start_new_session=True,
        )
        self.process.communicate(data)
        if self.process.returncode:
            raise NotSent(f"{what} ended with exit {self.process.returncode}", only_this=True)

    def _post(self) -> None:
        message, url = self.message, urlsplit(self.addresses.webhook)
        body = {"text": self.text, "event": message["event"], "id": message["id"], "run": message["run"] or None}
        body.update(window_start=message["window"][0] or None, window_end=message["window"][1] or None)
        headers = {"Content-Type": "application/json", "User-Agent": "vsls", "Idempotency-Key": message["id"]}
        if url.username:
            login = f"{unquote(url.username)}:{unquote(url.password or '')}"
            headers["Authorization"] = "Basic " + b64encode(login.encode()).decode()
        address = url._replace(netloc=url.netloc.rpartition("@")[2]).geturl()
        handlers = [_NoRedirects(), *([urllib.request.HTTPSHandler(context=self._tls())] * (url.scheme == "https"))]
        request = urllib.request.Request(address, json.dumps(body).encode(), headers)
        urllib.request.build_opener(*handlers).open(request, timeout=self.table["timeout"]).close()

    def _mail(self) -> EmailMessage:
        mail = EmailMessage()
        mail["From"] = self.addresses.sender or f"vsls@{host_name()}"
        mail["To"] = ", ".join(self.addresses.recipients)
        mail["Subject"] = printable(self.message["subject"]).replace("=?", "= ?")  # else it would be decoded
        mail["Date"] = formatdate(localtime=True)
        mail["Message-ID"] = f"<{self.message['id']}@vsls>"
        mail["Auto-Submitted"] = "auto-generated"
        mail.set_content(self.text, cte="quoted-printable" if not self.text.isascii() else "7bit")
        return mail

    def _submit_mail(self) -> None:
        url, timeout = urlsplit(self.addresses.smtp), self.table["timeout"]
        host, secure = url.hostname or "", url.scheme == "smtps"
        if secure:
            server: smtplib.SMTP = smtplib.SMTP_SSL(
                host, url.port or 465, host_name(), timeout=timeout, context=self._tls()
            )
        else:
            server = smtplib.SMTP(host, url.port or (587 if url.username else 25), host_name(), timeout)
        try:
            server.ehlo_or_helo_if_needed()
            if not secure and server.has_extn("starttls"):
                server.starttls(context=self._tls())
                secure = True
            if url.username:
                if not secure:
                    raise NotSent("the mail server offers no TLS, so the password was not sent")
                server.login(unquote(url.username), self.variables["VSLS_SMTP_PASSWORD"])
            server.send_message(self._mail())
            with suppress(OSError):  # it is accepted, however the goodbye goes
                if server.sock:
                    server.sock.settimeout(1)
                server.quit()
        finally:
            server.close()

    def _tls(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self.variables.get("SSL_CERT_FILE") or None)

    def _explain(self, error: Exception) -> NotSent:
        if isinstance(error, urllib.error.HTTPError):
            code = error.code
            redirect = "; redirects are not followed" * (300 <= code < 400)
            return NotSent(f"HTTP {code} {responses.get(code, '')}{redirect}", code < 500 and code not in (408, 429))
        if isinstance(error, urllib.error.URLError) and isinstance(error.reason, OSError):
            error = error.reason
        if isinstance(error, smtplib.SMTPRecipientsRefused):
            error = smtplib.SMTPResponseException(*next(iter(error.recipients.values())))
        if isinstance(error, smtplib.SMTPAuthenticationError):
            return NotSent(f"SMTP {error.smtp_code}: the login was refused")
        if isinstance(error, smtplib.SMTPResponseException):
            reply = error.smtp_error if isinstance(error.smtp_error, str) else error.smtp_error.decode(errors="replace")
            return NotSent(f"SMTP {error.smtp_code}: {self._scrub(reply)}", error.smtp_code >= 500)
        if isinstance(error, ssl.SSLCertVerificationError):
            return NotSent(f"bad certificate: {self._scrub(error.verify_message)}")
        if isinstance(error, (TimeoutError, socket.timeout)):
            return NotSent(f"no answer within {show_duration(self.table['timeout'])}")
        return NotSent(self._scrub(getattr(error, "strerror", None) or type(error).__name__))

    def _scrub(self, text: str) -> str:
        addresses = self.addresses
        secrets = [self.variables.get("VSLS_SMTP_PASSWORD"), urlsplit(addresses.webhook or addresses.smtp).hostname]
        for secret in filter(None, secrets):
            text = text.replace(secret, "...")
        return shorten(printable(re.sub(r"\S+@\S+", "...", text)), 200)
