"""Small conversions between users' text and values."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import islice

UNITS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
VARIABLE_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
LONGEST_LINE = 300  # of a log, where it is quoted
LONGEST_DURATION = 100 * 365 * 86400


def parse_duration(value: object) -> float:
    text = str(value).lower().replace(" ", "")
    number = r"[0-9]+(?:\.[0-9]+)?"
    if re.fullmatch(number, text):
        text += "s"
    if not re.fullmatch(rf"(?:{number}(?:ms|[wdhms]))+", text):
        raise ValueError(f'expected a duration such as "90s", "15m", "1h30m" or "2d", not {quoted(value)}')
    seconds = sum(float(amount) * UNITS[unit] for amount, unit in re.findall(f"({number})(ms|.)", text))
    if seconds > LONGEST_DURATION:
        raise ValueError(f"{quoted(value)} is more than 100 years")
    return seconds


def show_duration(seconds: float) -> str:
    if seconds < 1:
        return f"{max(seconds, 0) * 1000:.0f}ms"
    if seconds < 60:
        return f"{round(seconds, 1):g}s"
    large, small = ("m", "s") if seconds < 3600 else ("h", "m") if seconds < 86400 else ("d", "h")
    whole, rest = divmod(int(seconds), int(UNITS[large]))
    rest //= int(UNITS[small])
    return f"{whole}{large}{rest:02}{small}" if rest else f"{whole}{large}"


def epoch_of(iso_time: str) -> float | None:
    try:
        return datetime.fromisoformat(iso_time).timestamp()
    except (ValueError, OverflowError):
        return None


def is_glob(text: str) -> bool:
    return "*" in text or "?" in text or "[" in text


def escaped(text: str) -> str:
    """A glob that matches only this text."""
    return re.sub(r"([*?[])", r"[\1]", text) if is_glob(text) else text


def safe_name(item: str) -> str:
    """A spelling of any text that is safe in a file name and a shell. Plain text is its own."""
    if re.fullmatch(r"[A-Za-z0-9_.-]{1,100}", item):
        return item
    return f"{re.sub(r'[^A-Za-z0-9_.-]+', '_', item)[:60]}-{hash_of(item)[:10]}"


def item_name(table: str, item: str) -> str:
    return f"{table}.{safe_name(item)}"


def hash_of(text: str) -> str:
    from hashlib import sha256

    return sha256(text.encode(errors="surrogatepass")).hexdigest()


def printable(text: str) -> str:
    """One line that no terminal or mail header can take for anything but text."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def shorten(text: str, most: int) -> str:
    return text if len(text) <= most else text[: max(most - 3, 0)] + "..."


def quoted(value: object) -> str:
    if isinstance(value, str):
        return f'"{printable(shorten(value, 80))}"'
    return {list: "a list", dict: "a table", bool: str(value).lower()}.get(type(value), str(value))


def some_of(names: Sequence[str], most: int = 3, total: int = 0) -> str:
    rest = (total or len(names)) - min(most, len(names))
    return ", ".join(names[:most]) + (f" and {rest:,} more" if rest else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    from difflib import get_close_matches

    by_lower_case = {choice.lower(): choice for choice in islice(choices, 5000)}
    close = get_close_matches(word.lower()[:100], by_lower_case, n=1)
    return f', did you mean "{by_lower_case[close[0]]}"?' if close else ""
