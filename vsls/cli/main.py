"""Parse the command line, call the command, and turn errors into a message and an exit code."""

from __future__ import annotations

import gc
import os
import sys
from argparse import SUPPRESS, ArgumentParser, Namespace, RawDescriptionHelpFormatter
from contextlib import suppress
from functools import partial

from vsls import __version__
from vsls.cli.commands import CHAIN, COMMANDS, overview
from vsls.cli.context import say
from vsls.errors import FAILED, OK, USAGE, DefinitionError, UsageError, VslsError, explain
from vsls.text import did_you_mean, printable, quoted

_INTERRUPTED = 130
_OTHER_NAMES = {"run": "start", "stop": "cancel", "ls": "status", "list": "status", "retry": "resume"}
_BY_MARKER = {**dict.fromkeys(("ok", "done", "end", "mark"), ("done", "end")), "skip": ("skipped", "skip")}
_LEADING = ("start", "resume", "rerun", "join", "job", "tick", "serve", "backfill")
_LARGEST = {"--slots": 4096, "--count": 1_000_000}


def main() -> None:
    gc.disable()  # a large chain is many objects and no cycles; the loops that last switch it on again
    _open_standard_streams()
    try:
        code = _dispatch(sys.argv[1:])
        say(())
    except BrokenPipeError:  # only of a command that streams, and so has no result of its own
        code = OK
    except KeyboardInterrupt:
        code = _INTERRUPTED
    except (VslsError, OSError) as error:
        code = complain(error)
    os._exit(code)  # freeing every object would take longer than a short command does


def complain(error: Exception) -> int:
    text = "\n".join(map(printable, explain(error).split("\n")))
    with suppress(OSError):
        print(text if isinstance(error, DefinitionError) else f"vsls: {text}", file=sys.stderr, flush=True)
    return getattr(error, "exit_code", FAILED)


def _open_standard_streams() -> None:
    """If one is closed, the next file opened would take its place."""
    for fd, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), fd)
            setattr(sys, name, open(fd, "w"))  # noqa: SIM115
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]


def _dispatch(words: list[str]) -> int:
    at = 0
    while at < len(words) and words[at].startswith("-C"):
        at += 2 if words[at] == "-C" else 1
    name, rest = words[at] if at < len(words) else "", words[:at] + words[at + 1 :]
    if name == "help" and words[at + 1 :]:
        name, rest = words[at + 1], ["--help"]
    if name == "--version":
        print(f"vsls {__version__}")
        return OK
    if name in ("", "-h", "--help", "help"):
        say([overview()], sys.stdout if name else sys.stderr)
        return OK if name else USAGE
    if name == "--complete":
        from vsls.cli.completion import complete

        return complete(rest)
    if name in _BY_MARKER:
        (state, kind), job = _BY_MARKER[name], next((word for word in words[at + 1 :] if word[:1] != "-"), "JOB")
        raise UsageError(f"that needs no command; to count a job as {state}: touch status/{printable(job)}_{kind}")
    if name not in COMMANDS:
        hint = did_you_mean(_OTHER_NAMES.get(name, name), COMMANDS) or "; `vsls --help` lists them"
        raise UsageError(f"unknown command {quoted(name)}{hint}")
    try:
        arguments = _parse(name, rest)
    except BrokenPipeError:  # older Pythons, while they print what is wrong
        return USAGE
    except SystemExit as done:
        say((), sys.stderr)
        return int(done.code or OK)
    if os.getpid() == 1 and name in _LEADING:
        from vsls.engine.first_process import stay_behind

        stay_behind(arguments.C)
    module = __import__(f"vsls.cli.{COMMANDS[name].module}", fromlist=["_"])
    return int(getattr(module, f"do_{name}")(arguments))


def _parse(name: str, words: list[str]) -> Namespace:
    command = COMMANDS[name]
    parser = ArgumentParser(
        f"vsls {name}",
        description=f"{command.summary[0].upper()}{command.summary[1:]}.",
        epilog=f"example:\n  {command.example}",
        formatter_class=partial(RawDescriptionHelpFormatter, width=80),
        allow_abbrev=False,
    )
    for flags, takes, count, meaning in (*command.arguments, CHAIN):
        if not flags.startswith("-"):
            parser.add_argument(flags, metavar=takes, nargs=count or None, help=meaning)
        elif not takes:
            parser.add_argument(*flags.split(), action="store_true", help=meaning)
        else:
            action, kind = "append" if count else "store", partial(_count, flags) if takes == "N" else str
            parser.add_argument(*flags.split(), metavar=takes, action=action, type=kind, help=meaning or SUPPRESS)
    return parser.parse_intermixed_args(words)


def _count(flag: str, text: str) -> int:
    if not (text.isascii() and text.isdigit() and 0 < int(text[:9]) <= _LARGEST[flag]):
        raise UsageError(f"{flag}: expected a whole number from 1 to {_LARGEST[flag]:,}, not {quoted(text)}")
    return int(text)
