"""Past runs, oldest first."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from vsls.model import Entry, JobReport
from vsls.text import some_of
from vsls.views.terminal import columns, short_time, size, took


def runs_table(entries: Sequence[Entry], colour: bool) -> list[str]:
    rows = [
        (entry.run or "-", short_time(entry.window_end), entry.verdict, took(entry.duration), _remark(entry))
        for entry in entries
    ]
    return columns([("run", "window end", "result", "took", ""), *rows], colour, state_at=2)


def _remark(entry: Entry) -> str:
    if not entry.run:
        return f"window from {short_time(entry.window_start)}"
    return some_of(entry.failed) if entry.failed else "" if entry.whole else "some jobs left out"


def runs_json(entries: Sequence[Entry]) -> list[dict[str, Any]]:
    return [
        {
            "run": entry.run or None,
            "result": entry.result,
            "date": entry.date,
            "window_start": entry.window_start,
            "window_end": entry.window_end,
            "began": entry.time or None,
            "duration": entry.duration,
            "whole": entry.whole,
            "failed": entry.failed,
        }
        for entry in entries
    ]


def jobs_table(past: Sequence[tuple[Entry, JobReport]], colour: bool) -> list[str]:
    rows = [
        (entry.run, entry.date, job.name, job.state, took(job.duration), took(job.cpu), size(job.memory), job.reason)
        for entry, job in past
    ]
    return columns([("run", "date", "job", "state", "took", "cpu", "memory", ""), *rows], colour, state_at=3)


def jobs_json(past: Sequence[tuple[Entry, JobReport]]) -> list[dict[str, Any]]:
    return [
        {
            "run": entry.run,
            "date": entry.date,
            "job": job.name,
            "state": job.state,
            "reason": job.reason,
            "duration": job.duration,
            "cpu": job.cpu,
            "memory": job.memory,
            "exit": job.exit,
        }
        for entry, job in past
    ]
