"""One message on its way to one notifier.

No error about it holds an address or a password: it is stored in the outbox and shown by `status`.
"""

from __future__ import annotations

import os
import re
import ssl
from typing import NamedTuple
from urllib.parse import urlsplit

from vsls.config.addresses import Addresses
from vsls.errors import NotSent
from vsls.sharedfs.records import Value
from vsls.text import printable, shorten


class Parcel(NamedTuple):
    message: Value
    table: Value  # the notifier's keys
    addresses: Addresses
    variables: dict[str, str]

    @property
    def text(self) -> str:
        return str(self.message["text"]).encode(errors="replace").decode()

    def tls(self) -> ssl.SSLContext:
        """SSL_CERT_FILE adds to the host's authorities, though OpenSSL would have it replace them."""
        context, usual = ssl.create_default_context(), ssl.get_default_verify_paths()
        if "SSL_CERT_FILE" in os.environ and os.path.isfile(usual.openssl_cafile):
            context.load_verify_locations(usual.openssl_cafile)
        context.load_verify_locations(capath=usual.openssl_capath)
        for name, kind in (("SSL_CERT_FILE", "cafile"), ("SSL_CERT_DIR", "capath")):
            try:
                if path := self.variables.get(name):
                    context.load_verify_locations(**{kind: os.path.join(self.variables["PWD"], path)})
            except OSError as error:
                raise NotSent(f"{name}: {error.strerror}") from None
        return context

    def scrubbed(self, text: str) -> str:
        host = urlsplit(self.addresses.webhook or self.addresses.smtp).hostname
        for secret in filter(None, (self.variables.get("VSLS_SMTP_PASSWORD"), host)):
            text = text.replace(secret, "...")
        return shorten(printable(re.sub(r"\S+@\S+", "...", text)), 200)
