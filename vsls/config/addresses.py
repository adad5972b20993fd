"""A notifier's addresses, expanded and checked. No error quotes one: it may be a secret."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import SplitResult, urlsplit

from vsls.config.variables import Unset, expand


class Addresses(NamedTuple):
    recipients: Sequence[str]
    sender: str
    smtp: str
    webhook: str


def addresses_of(table: Mapping[str, Any], variables: Mapping[str, str]) -> Addresses:
    """Raises ValueError."""

    def expanded(key: str, template: str) -> str:
        try:
            address = expand(template, variables).strip()
        except Unset as error:
            raise Unset(f"{key}: {error}") from None
        except ValueError:
            raise ValueError(f"{key}: a $ must begin a variable") from None
        if template and not (address and address.isprintable()):
            raise ValueError(f"{key}: the address is empty or holds a line break")
        return address

    recipients = [expanded("mail", template) for template in table.get("mail", ())]
    addresses = Addresses(recipients, *(expanded(key, table.get(key, "")) for key in ("from", "smtp", "webhook")))
    if "mail" in table and not recipients:
        raise ValueError("mail: names no address")
    if addresses.webhook:
        url = _split("webhook", addresses.webhook, ("https", "http"))
        if url.username and url.scheme != "https":
            raise ValueError("webhook: a password needs https://")
    if addresses.smtp:
        url = _split("smtp", addresses.smtp, ("smtps", "smtp"))
        if url.password:
            raise ValueError("smtp: the password belongs in VSLS_SMTP_PASSWORD, not in the address")
        if url.username and not variables.get("VSLS_SMTP_PASSWORD"):
            raise Unset("smtp: names a user, but VSLS_SMTP_PASSWORD is not set")
    return addresses


def _split(key: str, address: str, schemes: Sequence[str]) -> SplitResult:
    try:
        url = urlsplit(address)
        if url.scheme in schemes and url.hostname and url.port != 0 and " " not in address and address.isascii():
            return url
    except ValueError:
        pass
    raise ValueError(f"{key}: expected an address that begins with {schemes[0]}:// or {schemes[1]}://")
