"""Shell completion. The shell's code only passes the words on to `vsls --complete`."""

from __future__ import annotations

import os
import shlex
from argparse import Namespace
from contextlib import suppress

from vsls.cli.commands import CHAIN, COMMANDS
from vsls.cli.context import say
from vsls.errors import OK, UsageError, VslsError
from vsls.state import runs
from vsls.state.chain import Chain

_SCRIPTS = {
    "bash": """\
_vsls() { mapfile -t COMPREPLY < <("${1/#\\~/$HOME}" --complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null); }
complete -o default -F _vsls vsls vsls.pyz""",
    "zsh": """\
_vsls() { compadd -- ${(f)"$(${~words[1]} --complete "${(@)words[2,CURRENT]}" 2>/dev/null)"} || _files; }
(( $+functions[compdef] )) || { autoload -Uz compinit && compinit; }
compdef _vsls vsls vsls.pyz""",
}


def do_completion(arguments: Namespace) -> int:
    if (shell := arguments.shell or "bash") not in _SCRIPTS:
        raise UsageError("the shell must be bash or zsh")
    say([_SCRIPTS[shell]])
    return OK


def complete(words: list[str]) -> int:
    """Print what the last word may become."""
    *before, begun = words or [""]
    with suppress(VslsError, OSError, ValueError):
        say(choice for choice in _choices(before, begun) if choice.startswith(begun))
    return OK


def _choices(before: list[str], begun: str) -> list[str]:
    directory = None
    if "-C" in before:
        at = before.index("-C")
        if at == len(before) - 1:
            return []
        directory, before = os.path.expanduser(" ".join(shlex.split(before[at + 1]))), before[:at] + before[at + 2 :]
    if not before:
        return [*COMMANDS, "--help", "--version", "-C"] if begun else list(COMMANDS)
    if before[0] not in COMMANDS:
        return []
    arguments = [argument for argument in (*COMMANDS[before[0]].arguments, CHAIN) if argument[3]]
    if begun.startswith("-"):
        return [flag for flags, *_ in arguments for flag in flags.split() if flag.startswith("-")] + ["--help"]
    wanted = [
        takes for flags, takes, *_ in arguments if takes and before[-1].startswith("-") and before[-1] in flags.split()
    ]
    wanted += [takes for flags, takes, *_ in arguments if not flags.startswith("-")]
    if wanted[:1] == ["ID"]:
        return runs.stored_ids(Chain.find(directory))
    return _job_names(Chain.find(directory), "." in begun) if wanted[:1] == ["JOB"] else []


def _job_names(chain: Chain, with_items: bool) -> list[str]:
    from vsls.config.sources import read_sources
    from vsls.config.tables import Tables
    from vsls.observe.reader import definitions_of

    tables = Tables(read_sources(chain)).jobs
    names = set(tables)
    if with_items:
        from vsls.text import safe_name

        names.update(f"{name}.{safe_name(item)}" for name, table in tables.items() for item in table.get("each", ()))
    if state := runs.current(chain):
        names.update(job.name if with_items else job.table for job in definitions_of(chain, state).jobs if job.table)
    return sorted(names)
