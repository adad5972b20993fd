"""What the commands that run jobs share: progress, going to the background, and being a container's first process."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable
from contextlib import closing, suppress

from vsls.cli import options
from vsls.cli.printing import complain
from vsls.cli.progress import Progress
from vsls.engine.listener import Listener
from vsls.errors import FAILED, OK, VslsError, exit_code_of
from vsls.host.first_process import stay_behind
from vsls.host.signals import fork, redirect_output
from vsls.model import Run, Settings
from vsls.plan.marks import MASTER
from vsls.state import runs, snapshots
from vsls.state.chain import Chain
from vsls.state.folder import Survey


def lead(chain: Chain, work: Callable[[Listener], str | None], detach: bool = False) -> int:
    """`work` returns the run's result."""

    def in_this_process(on_begin: Callable[[Run], None] | None) -> int:
        with closing(Progress(chain, options.own_command(), on_begin)) as progress:
            return exit_code_of(work(progress) or "ok")

    def detached(leave: Callable[[int], None]) -> int:
        return in_this_process(lambda run: leave(chain.files.open_log(chain.run(run.id).log(MASTER))))

    mind_container()
    return in_background(detached) if detach else in_this_process(None)


def mind_container() -> None:
    def grace_in(chain: Chain) -> float:
        state = runs.current(chain)
        return snapshots.grace_of(chain, state.run.id) if state else Settings().grace

    def grace() -> float:
        with suppress(OSError, VslsError):
            if isinstance(place := options.find_chain_or_folder(), Chain):
                return grace_in(place)
            graces = (answer for _, answer in Survey(place, grace_in).all() if not isinstance(answer, Exception))
            return max(graces, default=Settings().grace)
        return Settings().grace

    if os.getpid() == 1:
        stay_behind(grace)


def in_background(work: Callable[[Callable[[int], None]], int]) -> int:
    """Run `work` in a session of its own, and return once it ends or calls its argument with a log to go on in."""
    released, release = os.pipe()

    def leave(log: int) -> None:
        redirect_output(log)
        os.chdir("/")
        with suppress(OSError):
            os.write(release, b".")

    def child() -> int:
        try:
            return work(leave)
        except (VslsError, OSError) as error:
            return complain(error)

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it came ignored, there would be no exit code to collect
    pid = fork(child, keep=(1, 2, release))
    os.close(release)
    if os.read(released, 1):
        return OK
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return code if code >= 0 else FAILED
