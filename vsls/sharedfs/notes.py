"""Small files of `key: value` lines that say who wrote them and when. Markers and locks are such notes."""

from __future__ import annotations

import time
from collections.abc import Mapping
from functools import lru_cache

from vsls.host.identity import Owner, host_name
from vsls.sharedfs.files import Files
from vsls.sharedfs.publisher import Publisher
from vsls.text import printable, shorten

Note = dict[str, str]


def now_text() -> str:
    now = time.time()
    return _second_text(int(now)) % (now % 1 * 1000)


@lru_cache(maxsize=1)
def _second_text(second: int) -> str:
    text = time.strftime("%Y-%m-%dT%H:%M:%S.%%03d%z", time.localtime(second))
    return f"{text[:-2]}:{text[-2:]}"


def lines(fields: Mapping[str, object]) -> str:
    text = ""
    for key, value in fields.items():
        if value is not None:
            text += f"{key}: {shorten(printable(str(value)), 1000)}\n"
    return text


def content(publisher: Publisher, **fields: object) -> bytes:
    head = f"time: {now_text()}\nhost: {host_name()}\npid: {publisher.owner.pid}\n"
    return f"{head}{lines(fields)}token: {publisher.token()}\n".encode(errors="replace")


def publish(publisher: Publisher, folder: str, name: str, /, **fields: object) -> bool:
    return publisher.publish(f"{folder}/{name}", content(publisher, **fields))


def parse(data: bytes | None) -> Note:
    text = (data or b"")[:8192].decode(errors="replace")
    if not text.replace("\n", "").isprintable():
        text = "\n".join(map(printable, text.splitlines()))
    return dict([line.split(": ", 1) for line in text.split("\n") if ": " in line])


def read(files: Files, folder: str, name: str) -> Note:
    """Empty if the file is absent, empty or damaged."""
    return parse(files.read(f"{folder}/{name}"))


def owner_in(note: Note | None) -> Owner | None:
    return Owner.parse(note.get("owner", "")) if note else None


def count_in(note: Note, key: str, most_digits: int = 8) -> int | None:
    text = note.get(key, "")
    return int(text) if text.isascii() and text.isdigit() and len(text) <= most_digits else None


def duration_in(note: Note, key: str = "duration") -> float | None:
    text = note.get(key, "").removesuffix("s")
    return float(text) if text.isascii() and text.replace(".", "", 1).isdigit() and len(text) < 20 else None
