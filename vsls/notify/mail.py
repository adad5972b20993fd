"""A message as a mail, and handing that to a mail server."""

from __future__ import annotations

import re
import smtplib
import socket
import ssl
import unicodedata
from base64 import b64encode
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from email import policy
from email.message import EmailMessage
from email.utils import formatdate, getaddresses, quote
from ipaddress import ip_address
from urllib.parse import SplitResult, unquote, urlsplit

from vsls.errors import NotSent, PartlySent
from vsls.host.identity import host_name
from vsls.notify.parcel import Parcel
from vsls.text import counted, hash_of, printable

_TO_CONNECT = 20
_FOR_A_REPLY = 600  # RFC 5321's longest. To give up sooner after the last line makes a second copy.
_Refusals = Mapping[str, tuple[int, bytes]]


def sender_of(parcel: Parcel) -> str:
    return _senders(parcel)[0][1]


def mail_of(parcel: Parcel) -> EmailMessage:
    senders = _senders(parcel)
    recipients, text = _mailboxes(parcel.addresses.recipients), parcel.text
    mail = EmailMessage(policy.default.clone(utf8=not all(address.isascii() for _, address in senders + recipients)))
    for header, mailboxes in (("From", senders), ("To", recipients)):
        mail[header] = ", ".join(f'"{quote(name)}" <{address}>' if name else address for name, address in mailboxes)
    mail["Subject"] = printable(parcel.message["subject"]).replace("=?", "= ?")  # else it would be decoded
    mail["Date"] = formatdate(localtime=True)
    mail["Message-ID"] = f"<{parcel.message['id']}@vsls>"
    mail["Auto-Submitted"] = "auto-generated"
    is_plain = text.isascii() and max(map(len, text.split("\n"))) < 990
    mail.set_content(text, cte="7bit" if is_plain else "quoted-printable")
    return mail


def submit(parcel: Parcel) -> None:
    everyone = [address for _, address in _mailboxes(parcel.addresses.recipients)]
    waiting = [address for address in everyone if _key(parcel, address) not in parcel.message.get("settled", ())]
    if not waiting:
        return
    try:
        with closing(_connect(parcel, urlsplit(parcel.addresses.smtp))) as server:
            refused: _Refusals = server.send_message(mail_of(parcel), sender_of(parcel), waiting)
            with suppress(OSError):  # it is accepted, however the goodbye goes
                if server.sock:
                    server.sock.settimeout(1)
                server.quit()
    except smtplib.SMTPRecipientsRefused as error:
        refused = error.recipients
        # While nobody has it, the fault may be ours to mend. After a 421, the other addresses were not even tried.
        if waiting == everyone or set(waiting) != refused.keys():
            raise _not_sent(parcel, *min(refused.values())) from None
    except smtplib.SMTPResponseException as error:
        raise _not_sent(parcel, error.smtp_code, error.smtp_error) from None
    except smtplib.SMTPException as error:
        raise NotSent(parcel.scrubbed(str(error))) from None
    if refused:
        raise _partly_sent(parcel, everyone, refused)


def _connect(parcel: Parcel, url: SplitResult) -> smtplib.SMTP:
    host, is_secure = url.hostname or "", url.scheme == "smtps"
    port = url.port or (465 if is_secure else 587 if url.username else 25)
    if url.username or not _is_loopback(host, port):
        context = parcel.tls()
    else:  # the host's own relay seldom has a real certificate, and nobody can come between us
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE

    class Server(smtplib.SMTP):
        def _get_socket(self, host: str, port: int, timeout: float) -> socket.socket:
            connection = socket.create_connection((host, port), _TO_CONNECT)
            connection = context.wrap_socket(connection, server_hostname=host) if is_secure else connection
            connection.settimeout(timeout)
            return connection

    server = Server(host, port, host_name(), _FOR_A_REPLY)
    server.ehlo_or_helo_if_needed()
    if not is_secure and server.has_extn("starttls"):
        server.starttls(context=context)
        server.ehlo()
    if url.username:
        if not isinstance(server.sock, ssl.SSLSocket):
            raise NotSent("the mail server offers no TLS, so the password was not sent")
        _log_in(server, unquote(url.username), parcel.variables["VSLS_SMTP_PASSWORD"])
    return server


def _log_in(server: smtplib.SMTP, user: str, password: str) -> None:
    """smtplib knows only ASCII, and tries a wrong password once for each method, which locks accounts."""

    def encoded(text: str) -> str:
        return b64encode(text.encode(errors="surrogateescape")).decode()

    methods = server.esmtp_features.get("auth", "").upper().split()
    if "PLAIN" in methods:
        lines = ["AUTH PLAIN " + encoded(f"\0{user}\0{password}")]
    elif "LOGIN" in methods:
        lines = [f"AUTH LOGIN {encoded(user)}", encoded(password)]
    else:
        raise NotSent("the mail server offers no login by password (PLAIN or LOGIN)")
    for line in lines:
        if (code := server.docmd(line)[0]) != 334:
            break
    if code != 235:
        raise NotSent(f"SMTP {code}: the login was refused")


def _is_loopback(host: str, port: int) -> bool:
    return all(ip_address(found[4][0]).is_loopback for found in socket.getaddrinfo(host, port))


def complain_of_invalid(parcel: Parcel) -> None:
    """Once the others have the message."""
    if count := sum(not _parsed(text) for text in _split(parcel.addresses.recipients)):
        raise PartlySent("", f"{counted(count, 'recipient')} with no valid address", [])


def _senders(parcel: Parcel) -> list[tuple[str, str]]:
    return _mailboxes([parcel.addresses.sender or f"vsls@{host_name()}"])


def _mailboxes(texts: Sequence[str]) -> list[tuple[str, str]]:
    """Names and addresses, with each domain in ASCII."""
    if mailboxes := list(filter(None, map(_parsed, _split(texts)))):
        return mailboxes
    raise NotSent("an address is not valid")


def _split(texts: Sequence[str]) -> list[str]:
    """Versions of Python differ on what to make of a list with a slip in it."""
    return [part for text in texts for part in re.findall(r'(?:"[^"]*"|[^,;])+', text) if part.strip()]


def _parsed(text: str) -> tuple[str, str] | None:
    (name, address), *more = getaddresses([text])
    user, at, domain = address.partition("@")
    is_valid = user and bool(at) == bool(domain) and not more and address.count("@") == min(text.count("@"), 1)
    return (name, user + at + ".".join(map(_in_ascii, domain.split(".")))) if is_valid else None


def _in_ascii(label: str) -> str:
    """Not by Python's idna codec, whose older rules make another domain of one with ß."""
    return (
        label if label.isascii() else "xn--" + unicodedata.normalize("NFC", label.lower()).encode("punycode").decode()
    )


def _key(parcel: Parcel, address: str) -> str:
    return hash_of(parcel.message["id"] + address)[:12]


def _not_sent(parcel: Parcel, code: int, reply: bytes | str) -> NotSent:
    text = reply if isinstance(reply, str) else reply.decode(errors="replace")
    return NotSent(f"SMTP {code}: {parcel.scrubbed(text)}", code >= 500)


def _partly_sent(parcel: Parcel, everyone: Sequence[str], refused: _Refusals) -> PartlySent:
    def why(addresses: Sequence[str]) -> str:
        places = (f"address {everyone.index(address) + 1} of {len(everyone)}" for address in addresses)
        return "; ".join(
            f"{place} was refused: {_not_sent(parcel, *refused[one])}" for place, one in zip(places, addresses)
        )

    passing = [address for address, (code, _) in refused.items() if code < 500]
    lasting = [address for address in refused if address not in passing]
    return PartlySent(why(passing), why(lasting), [_key(parcel, one) for one in everyone if one not in passing])
