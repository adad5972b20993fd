"""A message as the body that each kind of webhook takes. A log's text can't mention anybody or pose as a link."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from html import escape
from urllib.parse import SplitResult

from vsls.sharedfs.records import Value

_BY_ADDRESS = {
    "slack": r"hooks\.slack(-gov)?\.com/|(.*\.)?discord(app)?\.com/.*/slack/?$",
    "discord": r"(.*\.)?discord(app)?\.com/",
    "teams": r".*\.(logic\.azure\.(com|us)|powerplatform\.com|webhook\.office\.com)/",
    "google-chat": r"chat\.googleapis\.com/",
    "text": r"ntfy\.sh/",
}
_NO_LINK_PREVIEWS = 4
_NOTHING = "\u200b"  # a space of no width, which keeps a chat from seeing its markup


def format_for(url: SplitResult) -> str:
    found = (name for name, pattern in _BY_ADDRESS.items() if re.match(pattern, f"{url.hostname}/{url.path[1:]}"))
    return next(found, "json")


def body_of(name: str, message: Value, text: str) -> tuple[str, bytes]:
    """Its type, and the content."""
    if name == "text":
        return "text/plain; charset=utf-8", text.encode()
    if name == "json":
        start, end = message["window"][:2]
        fields = {"event": message["event"], "id": message["id"], "run": message["run"] or None}
        body = {"text": text, **fields, "window_start": start or None, "window_end": end or None}
        return "application/json", json.dumps(body).encode()
    make, most = _CHATS[name]
    room = len(text)
    while len(data := json.dumps(make(_cut(text, room)), ensure_ascii=False).encode()) > most:
        room = room * 9 // 10
    return "application/json; charset=utf-8", data


def _cut(text: str, room: int) -> str:
    """The end says what to do."""
    return text if len(text) <= room else f"{text[: room * 3 // 4]}\n[...]\n{text[len(text) - room // 4 :]}"


def _defused(text: str) -> str:
    return re.sub(r"<(?=\S)|(?<!\w)@|`(?=`)", rf"\g<0>{_NOTHING}", text)


def _fenced(text: str) -> str:
    return f"```\n{_defused(text).rstrip()}\n```"


def _slack(text: str) -> Value:
    return {"text": escape(_defused(text), quote=False), "mrkdwn": False, "unfurl_links": False}


def _discord(text: str) -> Value:
    return {"content": _fenced(text), "allowed_mentions": {"parse": []}, "flags": _NO_LINK_PREVIEWS}


def _teams(text: str) -> Value:
    """A TextRun, unlike a TextBlock, has no markup. Some clients drop its line breaks."""
    lines = [
        {"type": "RichTextBlock", "spacing": "None", "inlines": [{"type": "TextRun", "text": line or " "}]}
        for line in _defused(text).splitlines()
    ]
    card = {"type": "AdaptiveCard", "version": "1.2", "body": lines, "msteams": {"width": "Full"}}
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": None, "content": card}
    return {"type": "message", "attachments": [attachment]}


# Each with the most bytes of its whole body. Slack splits a text at 4,000 characters; Teams counts 28 kB in UTF-16.
_CHATS: dict[str, tuple[Callable[[str], Value], int]] = {
    "slack": (_slack, 4000),
    "discord": (_discord, 2000),
    "teams": (_teams, 13_000),
    "google-chat": (lambda text: {"text": _fenced(text)}, 4000),
}
