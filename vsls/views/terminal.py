"""Colour and columns."""

from __future__ import annotations

from collections.abc import Sequence

from vsls.text import printable, show_duration

_RED, _GREEN, _YELLOW, _CYAN, _DIM = "1;31", "32", "33", "36", "2"
_COLOURS = {
    **dict.fromkeys(("failed", "lost", "timeout", "interrupted", "broken", "overdue", "unknown"), _RED),
    **dict.fromkeys(("done", "ok"), _GREEN),
    **dict.fromkeys(("blocked", "held", "cancelled", "missed", "partial", "late", "unsent"), _YELLOW),
    **dict.fromkeys(("running", "queued"), _CYAN),
    "skipped": _DIM,
}


def painted(state: str, colour: bool, width: int = 0) -> str:
    text = f"\x1b[{_COLOURS[state]}m{state}\x1b[0m" if colour and state in _COLOURS else state
    return text + " " * (width - len(state))


def took(seconds: float | None) -> str:
    return "" if seconds is None else show_duration(seconds)


def size(count: int | None) -> str:
    """In units of 1,024, as `free` and Slurm have them."""
    if count is None:
        return ""
    power = min(max((int(count * 1.025).bit_length() - 1) // 10, 1), 4)
    return f"{count / 1024**power:.3g} {'KMGT'[power - 1]}iB"


def short_time(iso_time: str) -> str:
    return iso_time[:19].replace("T", " ")


def columns(rows: Sequence[Sequence[str]], colour: bool = False, state_at: int = -1) -> list[str]:
    """One long cell does not widen its column. Columns with nothing in them are left out."""
    widths = [min(max(map(len, column)), 32) for column in zip(*rows)]
    if not colour:
        template = "".join(f"{{:{width}}}  " if width else "{}" for width in widths)
        return [printable(template.format(*row).rstrip()) for row in rows]
    return [
        "  ".join(
            painted(cell, colour, width) if at == state_at else printable(cell).ljust(width)
            for at, (cell, width) in enumerate(zip(row, widths))
            if width
        ).rstrip()
        for row in rows
    ]
