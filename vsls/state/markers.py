"""Markers: the name is the state, the content is `key: value` lines."""

from __future__ import annotations

import time
from functools import lru_cache

from vsls.host.processes import Owner, host_name
from vsls.model import JobReport
from vsls.plan.plan import KINDS
from vsls.sharedfs.files import Files
from vsls.sharedfs.publisher import Publisher
from vsls.text import printable, shorten


def is_marker(name: str) -> bool:
    job, _, kind = name.rpartition("_")
    return kind in KINDS and job[:1].isalnum()


def now_text() -> str:
    now = time.time()
    return _second_text(int(now)) % (now % 1 * 1000)


@lru_cache(maxsize=1)
def _second_text(second: int) -> str:
    text = time.strftime("%Y-%m-%dT%H:%M:%S.%%03d%z", time.localtime(second))
    return f"{text[:-2]}:{text[-2:]}"


def lines(**fields: object) -> str:
    given = ((key, str(value)) for key, value in fields.items() if value is not None)
    return "".join(f"{key}: {shorten(printable(value), 1000)}\n" for key, value in given)


def content(publisher: Publisher, details: str) -> bytes:
    head = f"time: {now_text()}\nhost: {host_name()}\npid: {publisher.owner.pid}\n"
    return f"{head}{details}token: {publisher.token()}\n".encode(errors="replace")


def publish(publisher: Publisher, folder: str, name: str, **fields: object) -> bool:
    return publisher.publish(f"{folder}/{name}", content(publisher, lines(**fields)))


def parse(data: bytes | None) -> dict[str, str]:
    text = (data or b"")[:8192].decode(errors="replace")
    if not text.replace("\n", "").isprintable():
        text = "\n".join(map(printable, text.splitlines()))
    return dict([line.split(": ", 1) for line in text.split("\n") if ": " in line])


def read(files: Files, folder: str, name: str) -> dict[str, str]:
    """Empty if the marker is absent, empty or damaged."""
    return parse(files.read(f"{folder}/{name}"))


def is_by_hand(files: Files, folder: str, name: str) -> bool:
    return "token" not in read(files, folder, name)


def owner_in(fields: dict[str, str]) -> Owner | None:
    return Owner.parse(fields.get("owner", ""))


def count_in(fields: dict[str, str], key: str) -> int | None:
    text = fields.get(key, "")
    return int(text) if text.isascii() and text.isdigit() and len(text) < 9 else None


def seconds_in(fields: dict[str, str], key: str = "duration") -> float | None:
    text = fields.get(key, "").removesuffix("s")
    return float(text) if text.isascii() and text.replace(".", "", 1).isdigit() and len(text) < 20 else None


def report_of(job: JobReport, outcome: dict[str, str]) -> JobReport:
    """Add what an outcome's marker says."""
    duration = seconds_in(outcome)
    reason = outcome.get("reason", "") if "token" in outcome else "marked by hand"
    host = outcome.get("host", "") if duration is not None else ""  # else the master wrote it
    return JobReport(job.name, job.state, reason, job.table, job.item, host, duration, count_in(outcome, "exit"))
