"""Posting a message to a web server."""

from __future__ import annotations

import time
import urllib.request
from base64 import b64encode
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http.client import responses
from urllib.error import HTTPError, URLError
from urllib.parse import unquote, urlsplit
from urllib.request import HTTPRedirectHandler, HTTPSHandler, ProxyHandler, Request, build_opener

from vsls.errors import NotSent
from vsls.notify.formats import body_of, format_for
from vsls.notify.parcel import Parcel


class _NoRedirects(HTTPRedirectHandler):
    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def post(parcel: Parcel) -> None:
    url = urlsplit(parcel.addresses.webhook)
    kind, body = body_of(parcel.table.get("format") or format_for(url), parcel.message, parcel.text)
    headers = {"Content-Type": kind, "User-Agent": "vsls", "Idempotency-Key": parcel.message["id"]}
    if url.username:
        login = f"{unquote(url.username)}:{unquote(url.password or '')}"
        headers["Authorization"] = "Basic " + b64encode(login.encode()).decode()
    handlers = [
        _NoRedirects(),
        _proxies(parcel, url.netloc.rpartition("@")[2]),
        *([HTTPSHandler(context=parcel.tls())] if url.scheme == "https" else []),
    ]
    request = Request(url._replace(netloc=url.netloc.rpartition("@")[2]).geturl(), body, headers)
    try:
        build_opener(*handlers).open(request, timeout=parcel.table["timeout"]).close()
    except HTTPError as error:
        code, wait = error.code, _seconds_in(error.headers.get("Retry-After", ""))
        why = f"HTTP {code} {responses.get(code, '')}" + "; redirects are not followed" * (300 <= code < 400)
        raise NotSent(why, code < 500 and code not in (401, 407, 408, 429), wait) from None
    except URLError as error:
        raise error.reason if isinstance(error.reason, OSError) else error from None


def _proxies(parcel: Parcel, host: str) -> ProxyHandler:
    """By the notifier's variables, and not by this process's. The name in lower case wins."""
    named = ((name.lower(), value) for name, value in sorted(parcel.variables.items()))
    proxies = {name.removesuffix("_proxy"): value for name, value in named if name.endswith("_proxy")}
    is_exempt = urllib.request.proxy_bypass_environment(host, proxies)  # type: ignore[attr-defined]
    return ProxyHandler({} if is_exempt else {scheme: proxy for scheme, proxy in proxies.items() if proxy})


def _seconds_in(retry_after: str) -> float:
    with suppress(ValueError, TypeError, OverflowError):
        is_date = not retry_after.strip()[:1].isdecimal()
        return parsedate_to_datetime(retry_after).timestamp() - time.time() if is_date else float(retry_after)
    return 0
