"""A crontab as a folder of chains, one for each line, and the crontab that ticks them."""

from __future__ import annotations

import os
import pwd
import re
import shlex
from collections.abc import Mapping, Sequence
from itertools import chain as concatenated
from itertools import count
from typing import NamedTuple

from vsls.config.commands import find_sendmail
from vsls.config.toml import toml_string
from vsls.errors import UsageError
from vsls.host.zones import load_zone
from vsls.importers.command_names import names_for
from vsls.importers.crontab import Crontab, Line, command_and_input
from vsls.text import VARIABLE_NAME, counted, printable
from vsls.times.schedule import parse_rule

_RESERVED = ("jobs", "master", "notify")
_NOT_CARRIED = ("RANDOM_DELAY", "CONTENT_TYPE", "CONTENT_TRANSFER_ENCODING", "LOGNAME")
_NOTIFIER = """\
# The chains share this file. `vsls check --notify` tries it.
[notify.mail]
on = ["output", "fail"]  # with "late" and "missed", also when a job hangs or a time is skipped
log_lines = 0  # the output has them
"""


class NewChain(NamedTuple):
    line: Line
    files: Mapping[str, str]
    notifier: str  # that file's text; empty for none


class CronChains:
    def __init__(self, crontab: Crontab) -> None:
        try:
            self._crontab, self.user = crontab, pwd.getpwuid(os.geteuid()).pw_name
        except KeyError:
            raise UsageError(
                f"user {os.geteuid()} has no name on this host, so cron could run nothing for it"
            ) from None
        self.chains: dict[str, NewChain] = {}
        self.staying: dict[int, str] = {}  # by line: why
        for line in crontab.lines:
            try:
                if line.times:
                    self._add(line)
            except ValueError as error:
                self.staying[line.number] = str(error)

    def notes(self) -> list[str]:
        notes = []
        for name, chain in self.chains.items():
            has_input = f"steps/{name}.input" in chain.files
            remarks = ", with no mail" * (not chain.notifier) + "; as in cron, a % ends its command" * has_input
            notes.append(f"line {chain.line.number} is now the chain {name}{remarks}")
        notes += [f"line {number} stays in cron: {why}" for number, why in self.staying.items()]
        names = {name: None for chain in self.chains.values() for name in chain.line.variables}
        notes += [f"not carried over: {name}" for name in names if not _is_carried(name)]
        if "CRON_TZ" in names:
            notes.append("CRON_TZ is now the chains' timezone, though Debian's cron ignores it")
        if any(chain.notifier for chain in self.chains.values()) and not find_sendmail(os.environ):
            notes.append("this host has no sendmail, so no mail can go out; set smtp in notify.toml")
        return [
            f"Imported {counted(len(self.chains), 'chain')}.",
            *map(printable, notes),
            "Unlike cron, vsls also mails a failure that prints nothing, and lets no run overlap the last.",
            "Put these lines in place of the old crontab, then run the tick once by hand:",
        ]

    def new_crontab(self, tick: Sequence[str]) -> list[str]:
        """The tick comes first, where no variable's line applies to it."""
        command = re.sub(r"[%\\]", r"\\\g<0>", shlex.join(tick))
        last = max(self.staying, default=0)
        lines = (line for line in self._crontab.lines if line.number in self.staying or not line.times)
        user = f"{self.user} " * self._crontab.is_systems
        return [f"* * * * * {user}{command} >/dev/null 2>&1", *(line.text for line in lines if line.number <= last)]

    def _add(self, line: Line) -> None:
        """Raises ValueError if the line has to stay."""
        if line.user not in ("", self.user):
            raise ValueError(
                f"it runs as {line.user}, and these chains as {self.user} (if that word is no user, say --form user)"
            )
        if line.times.lower() == "@reboot":
            raise ValueError("vsls has no @reboot")
        if re.search(r"\bvsls\b.*\b(tick|serve)\b", line.command):
            raise ValueError("it ticks a chain already")
        # Cron reads three letters of a name. A leading dash only keeps the line out of syslog.
        times = re.sub(r"(?<![@a-z])([a-z]{3})[a-z]+", r"\1", " ".join(line.times.lower().lstrip("-").split()))
        parse_rule(times)
        load_zone(line.variables.get("CRON_TZ", ""))
        shell = line.variables.get("SHELL") or "/bin/sh"
        if not re.fullmatch(r"/\S+", shell) or not os.access(shell, os.X_OK):
            raise ValueError(f"its SHELL, {shell}, is not a program here")
        for key, value in line.variables.items():
            if os.fsencode(value).decode(errors="ignore").encode() != os.fsencode(value):
                raise ValueError(f"the value of {key} is not in UTF-8")
        command, given = command_and_input(line.command)
        names = names_for(command)
        choices = concatenated(names, (f"{names[0]}-{number}" for number in count(2)))
        name = next(name for name in choices if name not in self.chains and name not in _RESERVED)
        variables = {**{key: value for key, value in line.variables.items() if _is_carried(key)}, "SHELL": shell}
        files = {
            "jobs/chain.toml": _definition(name, times, line, bool(given)),
            f"steps/{name}.sh": f"#!{shell}\n{command}\n",
            "cron.env": "".join(f"{key}={shlex.quote(value)}\n" for key, value in variables.items()),
            **({f"steps/{name}.input": given} if given else {}),
        }
        self.chains[name] = NewChain(line, files, self._notifier(line.variables))

    def _notifier(self, variables: Mapping[str, str]) -> str:
        keys = {"mail": variables.get("MAILTO", self.user).strip(), "from": variables.get("MAILFROM", "").strip()}
        lines = "".join(f"{key} = {toml_string(value.replace('$', '$$'))}\n" for key, value in keys.items() if value)
        return _NOTIFIER + lines if keys["mail"] else ""


def _definition(name: str, times: str, line: Line, has_input: bool) -> str:
    step, zone = f"$VSLS_DIR/steps/{name}", line.variables.get("CRON_TZ")
    work = f"""run = 'exec "$SHELL" "{step}.sh" <"{step}.input"'""" if has_input else f'step = "steps/{name}.sh"'
    lines = [
        *map(printable, line.comments),
        "[master]",
        f"schedule = {toml_string(times)}",
        *([f"timezone = {toml_string(zone)}"] if zone else []),
        'skip_after = "5m"  # as in cron; without this line, a time that was missed is made up',
        "keep = 200  # runs with their logs",
        "",
        f"[{name}]",
        work,
        'cwd = "~"',
        'env_file = "cron.env"',
    ]
    return "\n".join(lines) + "\n"


def _is_carried(name: str) -> bool:
    return bool(re.fullmatch(VARIABLE_NAME, name)) and name not in _NOT_CARRIED
