"""The value of `each`: a range or a list. A single text that looks like more than one item is a slip."""

from __future__ import annotations

import re

from vsls.text import is_glob, quoted

MOST_JOBS = 200_000
TOO_MANY_JOBS = f"more than {MOST_JOBS:,} jobs, the limit"
LATE_KEYS = ("each_file", "each_line", "each_row", "each_of")
LIST_KEYS = ("each", *LATE_KEYS)
NAMES_A_FILE = "it names a file; for its lines use each_line, and for a sheet's rows each_row"
_BOUND = r"\s*([0-9]+)\s*"


class OneText(list[str]):
    """An item that was written without brackets, and so may be meant as something else."""


def items_in(text: str) -> list[str]:
    """Raises ValueError."""
    span = re.fullmatch(rf"{_BOUND}\.\.{_BOUND}", text)
    if not span:
        if intent := _likely_intent(text):
            raise ValueError(slip(text, intent))
        return OneText([text])
    if max(len(span[1]), len(span[2])) > 18:
        raise ValueError(slip(text, "the bounds of a range have at most 18 digits"))
    first, last = int(span[1]), int(span[2])
    if first > last:
        raise ValueError(f"expected a range that counts up, not {quoted(text)}")
    if last - first >= MOST_JOBS:
        raise ValueError(f"expected at most {MOST_JOBS:,} items, the limit for all jobs, not {quoted(text)}")
    return [str(number).zfill(len(span[1])) for number in range(first, last + 1)]


def slip(text: str, intent: str) -> str:
    return f"{quoted(text)} would be a single item: {intent}. If one item is meant, write [{quoted(text)}]"


def _likely_intent(text: str) -> str:
    if "$" in text or "`" in text:
        return "each expands no variable and runs no command, so write out the range or the items"
    if re.fullmatch(rf"{_BOUND}\.\.{_BOUND}\.\.{_BOUND}", text):
        return "a range has no step, so list the items or multiply $VSLS_ITEM in the job"
    other_range = re.fullmatch(r"\s*([0-9]{1,18})\s*[-:]\s*([0-9]{1,18})\s*", text)
    if (".." in text and "/" not in text) or (other_range and int(other_range[1]) < int(other_range[2])):
        return 'a range is two whole numbers from 0 up, as in "1..500"'
    if re.fullmatch(r"[\w./-]+(?:(?:[,;] ?[\w./-]+)+|(?: [\w./-]+){2,})", text):
        return 'a list has each item in its own quotes, as in ["a", "b"]'
    if re.fullmatch(r"[\w./*?-]+", text) and (is_glob(text) or text.endswith("/")):
        return 'for a job for each file, use each_file, as in "in/*.csv"'
    return NAMES_A_FILE if re.fullmatch(r"[\w./-]+\.(csv|tsv|txt|list|lst)", text.lower()) else ""
