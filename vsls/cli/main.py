"""The entry: find the command, call it, and turn errors into a message and an exit code."""

from __future__ import annotations

import gc
import os
import sys
from importlib import import_module

import click

from vsls import __version__
from vsls.cli.options import COMPLETE, chain_option
from vsls.cli.printing import complain, say
from vsls.errors import OK, USAGE, UsageError, VslsError
from vsls.plan.marks import END, SKIP, marker_name
from vsls.text import did_you_mean, printable, quoted

# Each command's module, which is imported only when it is called.
COMMANDS = {
    **{name: name for name in ("start", "status", "log", "wait", "history", "report", "check", "completion", "tick")},
    "next": "next",
    **dict.fromkeys(("cancel", "kill"), "cancel"),
    **dict.fromkeys(("resume", "rerun"), "rerun"),
    **dict.fromkeys(("hold", "release"), "hold"),
    **dict.fromkeys(("init", "import", "graph", "schema"), "authoring"),
    **dict.fromkeys(("serve", "backfill"), "schedules"),
    **dict.fromkeys(("join", "job"), "hosts"),
}
_OVERVIEW = """\
usage: vsls [-C DIR] [--version] COMMAND ...

Runs a chain of jobs. All its state is files: try `ls status`.

  start    run the chain
  cancel   start nothing more; running jobs finish
  status   each job's state, and why it isn't running

  when it breaks:  resume, rerun, kill, hold, release
  looking:         log, wait, history, report, graph
  writing jobs:    init, check, import, schema, completion
  schedules:       next, tick, serve, backfill
  more hosts:      join, job

example: vsls init nightly && cd nightly && vsls start
`vsls COMMAND --help` says more. Exit codes: 0 ok, 1 failed, 2 wrong usage or
definition, 3 cancelled, 4 busy or not ready."""
_INTERRUPTED, _CANNOT_TELL = 130, 3
_OTHER_NAMES = {"run": "start", "stop": "cancel", "ls": "status", "list": "status", "retry": "resume"}
_BY_MARKER = {**dict.fromkeys(("ok", "done", "end", "mark"), ("done", END)), "skip": ("skipped", SKIP)}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"vsls.cli.{COMMANDS[cmd_name]}"), f"{cmd_name}_command")
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] == "help" and not ctx.resilient_parsing:
            if args[1:2] in ([], ["help"], ["-h"], ["--help"]):
                say([_OVERVIEW])
                ctx.exit()
            args = [args[1], "--help"]
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            raise UsageError(_no_such_command(*args))
        return super().resolve_command(ctx, args)

    def get_help(self, ctx: click.Context) -> str:
        return _OVERVIEW


@click.group(
    cls=_LazyGroup,
    invoke_without_command=True,
    params=[chain_option()],
    context_settings={"help_option_names": ["-h", "--help"], "terminal_width": 80},
)
@click.version_option(__version__, message="vsls %(version)s")
def vsls() -> int:
    if not click.get_current_context().invoked_subcommand:
        say([_OVERVIEW], sys.stderr)
    return USAGE


def main() -> None:
    gc.disable()  # a large chain is many objects and no cycles; the loops that last switch it on again
    _open_standard_streams()
    try:
        code = _call(sys.argv[1:])
        say(())
    except BrokenPipeError:  # only of a command that streams, and so has no result of its own
        code = OK
    except KeyboardInterrupt:
        code = _INTERRUPTED
    except (VslsError, OSError) as error:
        code = complain(error)
        if "--check" in sys.argv and "status" in sys.argv:  # a monitor would take our 2 for a verdict
            code = _CANNOT_TELL
    os._exit(code)  # freeing every object would take longer than a short command does


def _call(words: list[str]) -> int:
    """Not by click's `main`, whose exit codes for Ctrl-C and a closed pipe are not ours."""
    if instruction := os.environ.get(COMPLETE):
        return int(import_module("vsls.cli.completion").answer(vsls, instruction))
    words = [word[:2] + word[3:] if word.startswith(("-C=", "-o=")) else word for word in words]  # click keeps the =
    try:
        with vsls.make_context("vsls", words) as context:
            return vsls.invoke(context) or OK
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.UsageError as error:
        hint = f"\n`{error.ctx.command_path} --help` says how to call it" if error.ctx else ""
        raise UsageError(error.format_message() + hint) from None


def _no_such_command(name: str, *words: str) -> str:
    if name in _BY_MARKER:
        (state, kind), job = _BY_MARKER[name], next((word for word in words if word[:1] != "-"), "JOB")
        return f"that needs no command; to count a job as {state}: touch status/{marker_name(printable(job), kind)}"
    hint = did_you_mean(_OTHER_NAMES.get(name, name), COMMANDS) or "; `vsls --help` lists them"
    return f"unknown command {quoted(name)}{hint}"


def _open_standard_streams() -> None:
    """If one is closed, the next file opened would take its place."""
    for fd, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), fd)
            setattr(sys, name, open(fd, "w"))  # noqa: SIM115
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
