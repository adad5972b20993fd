"""The commands that run jobs."""

from __future__ import annotations

import os
import signal
from argparse import Namespace
from collections.abc import Callable
from contextlib import closing, suppress

from vsls.cli.context import own_command, parameters_in, say
from vsls.cli.main import complain
from vsls.cli.progress import Progress
from vsls.config.sources import read_sources
from vsls.config.tables import Tables
from vsls.engine import launch
from vsls.engine.listener import Listener
from vsls.errors import FAILED, OK, DefinitionError, VslsError, exit_code_of
from vsls.host.signals import fork, redirect_output
from vsls.model import Run
from vsls.sharedfs.liveness import Liveness
from vsls.state import runs
from vsls.state.chain import Chain
from vsls.text import some_of


def do_start(arguments: Namespace) -> int:
    chain = Chain.find(arguments.C)
    chosen = arguments.only or (), arguments.skip or ()
    options = launch.Options(parameters_in(arguments.parameters), *chosen, arguments.slots or 0, arguments.date or "")
    if arguments.dry_run:
        from vsls.views.graph import dry_run

        run, definitions, _ = launch.prepare(chain, Tables(read_sources(chain)), options)
        state = runs.current(chain)
        is_interrupted = state and runs.live_state(chain, state, Liveness(chain, acts=False))[1] == "interrupted"
        if state and is_interrupted and not state.result and (undos := launch.undos_owed(chain, state, definitions)[0]):
            say([f"first, for the interrupted run {state.run.id}: {some_of(undos, 10)}"])
        say(dry_run(run, definitions, runs.holds(chain)))
        return OK

    def start(listener: Listener) -> str:
        try:
            return launch.start(chain, Tables(read_sources(chain)), options, listener)
        except DefinitionError as error:
            if not os.isatty(2) and chain.files.exists(chain.outbox):  # under cron, where nobody reads the error
                from vsls.scheduler.tick import tell_broken_start

                with suppress(OSError, VslsError):
                    tell_broken_start(chain, error)
            raise

    return _lead(chain, arguments, start)


def do_resume(arguments: Namespace) -> int:
    from vsls.engine.rerun import run_again

    chain = Chain.find(arguments.C)
    return _lead(chain, arguments, lambda listener: run_again(chain, (), False, listener))


def do_rerun(arguments: Namespace) -> int:
    from vsls.engine.rerun import run_again

    chain = Chain.find(arguments.C)
    return _lead(chain, arguments, lambda listener: run_again(chain, arguments.jobs, arguments.alone, listener))


def do_join(arguments: Namespace) -> int:
    chain = Chain.find(arguments.C)
    arguments.detach = False
    return _lead(chain, arguments, lambda listener: launch.join(chain, listener, arguments.slots or 0))


def do_job(arguments: Namespace) -> int:
    from vsls.engine.single import run_job

    chain = Chain.find(arguments.C)
    reply = run_job(chain, arguments.job, arguments.token or "")
    if not arguments.token:  # on Slurm our output is the job's log
        state = {"end": "done", "skip": "skipped"}.get(reply.kind, "failed")
        with closing(Progress(chain, "")) as progress:
            progress.job_ended(reply.job, state, reply.duration, reply.reason)
    return FAILED if reply.kind == "fail" else OK


def in_background(work: Callable[[Callable[[int], None]], int]) -> int:
    """Run `work` in a session of its own, and return once it ends or calls its argument with a log to go on in."""
    released, release = os.pipe()

    def detach(log: int) -> None:
        redirect_output(log)
        os.chdir("/")
        with suppress(OSError):
            os.write(release, b".")

    def child() -> int:
        try:
            return work(detach)
        except (VslsError, OSError) as error:
            return complain(error)

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it came ignored, there would be no exit code to collect
    pid = fork(child, keep=(1, 2, release))
    os.close(release)
    if os.read(released, 1):
        return OK
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return code if code >= 0 else FAILED


def _lead(chain: Chain, arguments: Namespace, work: Callable[[Listener], str | None]) -> int:
    def lead(on_begin: Callable[[Run], None] | None) -> int:
        with closing(Progress(chain, own_command(arguments), on_begin)) as progress:
            return exit_code_of(work(progress) or "ok")

    if arguments.detach:
        return in_background(
            lambda detach: lead(lambda run: detach(chain.files.open_log(chain.run(run.id).log("master"))))
        )
    return lead(None)
