"""Every key of the job files: how it is read, and how editors are told of it."""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import date
from typing import Any, NamedTuple

from vsls.config.items import MOST_JOBS, TOO_MANY_JOBS, items_in, slip
from vsls.config.slurm import options_in
from vsls.config.variables import LONGEST_VALUE, TOO_LONG, size_of
from vsls.model import MOST_IN_SLURM, MOST_SLOTS
from vsls.plan.growth import combinations_in
from vsls.text import VARIABLE_NAME, parse_duration, quoted
from vsls.times.schedule import normalized, parse_rule

NAME = r"[A-Za-z0-9][A-Za-z0-9_-]*"
LONGEST_NAME = 100
LONGEST_TEXT = 100_000
EVENTS = ("fail", "recover", "late", "missed", "ok", "start", "output")


class Kind(NamedTuple):
    read: Callable[[Any], Any]  # raises ValueError
    schema: dict[str, Any]


def _expect(condition: object, what: str, value: object) -> None:
    if not condition:
        raise ValueError(f"expected {what}, not {quoted(value)}")


def _any_text(value: Any) -> str:
    _expect(isinstance(value, str), "text in quotes", value)
    if "\0" in value or len(value) > LONGEST_TEXT:
        raise ValueError("holds a NUL character" if "\0" in value else f"is longer than {LONGEST_TEXT:,} characters")
    if size_of(value) > LONGEST_VALUE:
        raise ValueError(TOO_LONG)
    return str(value)


def _text(value: Any) -> str:
    if not _any_text(value).strip():
        raise ValueError("is empty")
    return str(value)


def _word(value: Any) -> str:
    """Text, or what TOML reads as something else when the quotes are left off."""
    if isinstance(value, (str, list, dict)):
        return _any_text(value)
    return str(value).lower() if isinstance(value, bool) else str(value)


def _flag(value: Any) -> bool:
    _expect(isinstance(value, bool), "true or false", value)
    return bool(value)


def _count(least: int, most: int) -> Kind:
    def read(value: Any) -> int:
        _expect(type(value) is int and least <= value <= most, f"a whole number from {least} to {most:,}", value)
        return int(value)

    return Kind(read, {"type": "integer", "minimum": least, "maximum": most})


def _duration(least: float) -> Kind:
    def read(value: Any) -> float:
        seconds = parse_duration(value)
        _expect(seconds >= least, f"at least {least:g}s", value)
        return seconds

    pattern = r"^[0-9.]+$|^( *[0-9.]+ *(ms|[wdhmsWDHMS]))+$"
    return Kind(read, {"type": ["string", "number"], "pattern": pattern, "minimum": least})


def _choice(*choices: str) -> Kind:
    def read(value: Any) -> str:
        _expect(str(value).strip().lower() in choices, "one of " + ", ".join(map(quoted, choices)), value)
        return str(value).strip().lower()

    return Kind(read, {"enum": list(choices)})


def _some(kind: Kind) -> Kind:
    def read(value: Any) -> list[Any]:
        return [kind.read(one) for one in value] if isinstance(value, list) else [kind.read(value)]

    return Kind(read, {"anyOf": [kind.schema, {"type": "array", "items": kind.schema}]})


def _variables(value: Any) -> dict[str, str]:
    _expect(isinstance(value, dict), 'a table such as { NAME = "value" }', value)
    for name in value:
        _expect(re.fullmatch(VARIABLE_NAME, name), "a variable name", name)
    return {name: _word(text) for name, text in value.items()}


def _capacity(value: Any) -> dict[str, int]:
    _expect(isinstance(value, dict), "a table of locks such as { gpu = 4 }", value)
    for name, count in value.items():
        try:
            PLACES.read(count)
        except ValueError as error:
            raise ValueError(f"{quoted(name)}: {error}") from None
    return dict(value)


def _items(value: Any) -> list[str]:
    if isinstance(value, str):
        return items_in(_text(value))
    if type(value) is int and value > 1:
        raise ValueError(slip(str(value), f'for that many jobs, write "1..{value}"'))
    items: list[str] = _some(WORD).read(value)
    if not items:
        raise ValueError("has no items")
    seen: set[str] = set()
    for item in items:
        if item in seen:
            raise ValueError(f"has {quoted(item)} twice")
        seen.add(item)
    return items


def _each(value: Any) -> list[str] | dict[str, list[str]]:
    if not isinstance(value, dict):
        return _items(value)
    table = {}
    for name, items in value.items():
        _expect(re.fullmatch(VARIABLE_NAME, name) and not name.startswith("VSLS_"), "a name for a variable", name)
        try:
            is_mixed = isinstance(items, list) and len(items) > 1  # as in ["1..22", "X"]
            table[name] = _items([one for text in items for one in _range_or_item(text)] if is_mixed else items)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
        if combinations_in(table) > MOST_JOBS:
            raise ValueError(f"its combinations are {TOO_MANY_JOBS}")
    _expect(table, 'a table such as { size = [1, 2], seed = "1..50" }', "{}")
    return table


def _range_or_item(value: Any) -> list[Any]:
    return items_in(value) if isinstance(value, str) and re.fullmatch(r"[0-9]+\.\.[0-9]+", value) else [value]


def _one_star(value: Any) -> str:
    _expect(_text(value).count("*") == 1, "a path with one *", value)
    return str(value)


def _awaited(value: Any) -> str:
    """What only a shell would expand could never be met."""
    without_variables = re.sub(r"\$\$|\$\{[^}]*\}", "x", _text(value))
    if "$(" in without_variables or "`" in without_variables:
        raise ValueError("runs no $(command); for a date, write ${VSLS_DATE:%Y%m%d}")
    if re.match(r"~[\w.-]+/", value):
        raise ValueError(f"{quoted(value)}: ~ stands only for your own home; write out the path")
    if re.search(r"\[\[:\w+:\]|[@!+*?]\([^()]*\|", without_variables):
        raise ValueError(f"{quoted(value)}: a glob has only *, **, ? and [...]")
    if re.match(r"\w+://", value):
        raise ValueError("waits for files, not for addresses; ask for those in a job with retries")
    _refuse_braces(without_variables)
    return str(value)


def _host(value: Any) -> str:
    _refuse_braces(_text(value))
    _expect(not re.search(r"[,$|\s]", value), 'a host\'s name or a glob, or a list such as ["a", "b*"]', value)
    return str(value)


def _refuse_braces(text: str) -> None:
    if any("," in inside or ".." in inside for inside in re.findall(r"\{([^{}]*)\}", text)):
        raise ValueError('braces such as {a,b} are not expanded; write a list, as in ["a", "b"]')


def _slurm(value: Any) -> list[str] | None:
    if isinstance(value, bool):
        return [] if value else None
    return options_in(tuple(_some(TEXT).read(value)))


def _keep(value: Any) -> tuple[int, float]:
    if type(value) is int or (isinstance(value, str) and value.isdigit()):
        return _count(1, 10**9).read(int(value)), 0
    _expect(isinstance(value, str), 'a count of runs, or a duration such as "30d"', value)
    return 0, _duration(1).read(value)


def _rule(value: Any) -> str:
    parse_rule(_text(value))
    return normalized(value)


def _date(value: Any) -> str:
    try:
        return date(*map(int, re.findall(r"^(\d{4})-(\d\d)-(\d\d)$", str(value).strip())[0])).isoformat()
    except (ValueError, IndexError):
        raise ValueError(f"expected a date as YYYY-MM-DD, not {quoted(value)}") from None


def _skip_after(value: Any) -> str:
    if percent := re.fullmatch(r"\s*([0-9]{1,3}(?:\.[0-9]+)?)\s*%\s*", str(value)):
        _expect(0 < float(percent[1]) <= 100, "a share above 0% and up to 100%", value)
        return percent[1] + "%"
    return f"{_duration(1).read(value):f}"


TEXT = Kind(_text, {"type": "string", "minLength": 1})
WORD = Kind(_word, {"type": ["string", "number", "boolean"]})
TEXTS = _some(TEXT)
FLAG = Kind(_flag, {"type": "boolean"})
EACH = Kind(_each, {"anyOf": [_some(WORD).schema, {"type": "object", "additionalProperties": _some(WORD).schema}]})
PLACES = _count(1, MOST_SLOTS)
DURATION, LIMIT = _duration(0), _duration(0.001)
SCHEDULE = _some(Kind(_rule, TEXT.schema))
FIRST = _choice("next", "now")
SKIP_AFTER = Kind(_skip_after, {"type": ["string", "number"]})
Keys = dict[str, tuple[Kind, str]]

JOB_KEYS: Keys = {
    "step": (TEXT, "A script or program to run."),
    "args": (_some(WORD), "Its arguments."),
    "run": (TEXT, "Shell text to run instead of a step."),
    "after": (TEXTS, "Parents: names or globs."),
    "when": (_choice("success", "failure", "always"), "What must have happened upstream."),
    "undoes": (TEXT, "A job that this one undoes, whatever happens in between."),
    "only_if": (TEXT, "A command: exit 0 runs the job, 1 skips it."),
    "each": (EACH, 'A list or a range such as "1..500": one job for each item. A table of them: every combination.'),
    "each_file": (
        Kind(_one_star, TEXT.schema),
        "A path with one *: one job for each match, searched when the job's turn comes.",
    ),
    "each_line": (TEXT, "A file: one job for each line, read when the job's turn comes."),
    "each_row": (TEXT, "A sheet with a header: one job for each row, with its columns as variables."),
    "each_of": (TEXT, "A job with items: one job for each of them, after that item."),
    "allow_empty": (FLAG, "An empty list skips the job, instead of failing it."),
    "parallel": (_count(1, MOST_JOBS), "How many items run at once."),
    "weight": (PLACES, "How many slots the job takes."),
    "retries": (_count(0, 10_000), "Further attempts before the job counts as failed."),
    "retry_delay": (_some(DURATION), "The pause before each further attempt; the last one repeats."),
    "ok_exit": (_some(_count(0, 255)), "Exit codes that count as success besides 0."),
    "timeout": (LIMIT, "The longest that one attempt may take."),
    "wait_for": (_some(Kind(_awaited, TEXT.schema)), "Files or globs that must exist first."),
    "wait_stable": (DURATION, "How long they must be unchanged."),
    "wait_timeout": (LIMIT, "How long to wait for them before the job fails."),
    "lock": (TEXTS, "A name (this chain) or a path (all chains): one holder at a time."),
    "flock": (TEXTS, "A file that scripts lock with flock(1): the job waits for it, and holds it."),
    "cwd": (TEXT, "The directory that the job runs in."),
    "env": (Kind(_variables, {"type": "object", "additionalProperties": WORD.schema}), "Variables to add."),
    "env_file": (TEXTS, "Files of NAME=value lines to add."),
    "rerun_lost": (FLAG, "Running twice is harmless, so run it again if it is lost."),
    "host": (_some(Kind(_host, TEXT.schema)), "A glob: only such a host runs it."),
    "slurm": (Kind(_slurm, {"anyOf": [{"type": "boolean"}, TEXTS.schema]}), "true, or sbatch options."),
}
MASTER_KEYS: Keys = {
    "slots": (PLACES, "Jobs at once on each host."),
    "capacity": (
        Kind(_capacity, {"type": "object", "additionalProperties": PLACES.schema}),
        "For each lock that admits more than one job, how many.",
    ),
    "timeout": (LIMIT, "After this the run is cancelled and counts as failed."),
    "late": (LIMIT, "After this the run is reported as late."),
    "end_after": (TEXTS, "Once these jobs have ended, nothing more starts."),
    "grace": (DURATION, "The time between TERM and KILL."),
    "lost_after": (_duration(1), "The silence after which another host counts as lost."),
    "slurm_queue": (_count(1, MOST_IN_SLURM), "The most jobs that a run has in Slurm at once."),
    "keep": (Kind(_keep, {"type": ["integer", "string"]}), "Logs and markers to keep: a count of runs or a duration."),
    "schedule": (SCHEDULE, "When `tick` and `serve` start a run."),
    "timezone": (TEXT, "The schedule's time zone, such as Europe/Berlin."),
    "except": (_some(Kind(_date, {"type": "string", "format": "date"})), "Dates to leave out."),
    "first": (FIRST, "Whether a new schedule waits for its next time."),
    "catchup": (_choice("latest", "all"), "Which times run after downtime."),
    "skip_after": (SKIP_AFTER, 'Let a time go that would fire later than this: "2h" or "50%".'),
}
NOTIFIER_KEYS: Keys = {
    "on": (_some(_choice(*EVENTS)), "The events to tell of."),
    "mail": (TEXTS, "Addresses to mail."),
    "from": (TEXT, "The sender's address."),
    "smtp": (TEXT, 'The mail server: "smtps://user@host" or "smtp://host".'),
    "webhook": (TEXT, "An address to POST to."),
    "format": (_choice("json", "slack", "discord", "teams", "google-chat", "text"), "What the webhook takes."),
    "run": (TEXT, "A command that gets the text on standard input."),
    "timeout": (LIMIT, "The longest that one delivery may take."),
    "log_lines": (_count(0, 200), "How much of a failed job's log to include."),
    "throttle": (SCHEDULE, "At most one message in each window of this schedule."),
    "schedule": (SCHEDULE, "Send a digest of each window of this schedule."),
    "timezone": (TEXT, "The time zone of these schedules; by default the chain's."),
    "first": (FIRST, "Whether a new digest waits for its next time."),
    "skip_after": (SKIP_AFTER, "Drop a digest that would go out later than this."),
}


def json_schema() -> dict[str, Any]:
    def table(keys: Keys, **more: Any) -> dict[str, Any]:
        described = {key: {**kind.schema, "description": meaning} for key, (kind, meaning) in keys.items()}
        return {"type": "object", "properties": {**described, **more}, "additionalProperties": False}

    job = {"$ref": "#/definitions/job"}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "vsls job file",
        "type": "object",
        "propertyNames": {"pattern": f"^{NAME}$", "maxLength": LONGEST_NAME},
        "properties": {
            "master": table(MASTER_KEYS, defaults=job),
            "notify": {"type": "object", "additionalProperties": table(NOTIFIER_KEYS)},
        },
        "additionalProperties": job,
        "definitions": {"job": table(JOB_KEYS)},
    }
