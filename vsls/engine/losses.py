"""What becomes of a job whose wrapper has died: it is lost, has failed, or runs again."""

from __future__ import annotations

from collections.abc import Sequence

from vsls.engine import clearing
from vsls.engine.claims import Death
from vsls.engine.lifecycle import why_lost
from vsls.engine.live_run import LiveRun
from vsls.engine.spawner import KILLED, TERMINATED
from vsls.plan import again
from vsls.plan.kills import is_surely_killed
from vsls.plan.marks import QUEUED, START
from vsls.plan.request import Request
from vsls.plan.rule import State
from vsls.sharedfs import notes
from vsls.state import markers, runs


def settle(live: LiveRun, deaths: Sequence[Death]) -> None:
    live.look_now()  # a wrapper may have published its outcome just before it was fenced
    plan, definitions = live.plan, live.plan.definitions
    losses, attempts = dict(definitions.losses), dict(definitions.attempts)
    repeated = {}
    for name, claim, state, reason, spent, details in deaths:
        if name not in plan.running or claim != markers.claim_of(live.chain, name):
            continue
        if spent:
            attempts[name], repeated[name] = spent, f"{name}: {reason}; trying again"
            continue
        job, owner = plan.running[name], notes.owner_in(claim)
        made = runs.attempts_at_shutdown(live.chain, live.run.id, claim)
        is_known_to_be_over = made is not None or (owner and owner.is_here)
        if "slurm" not in claim and is_known_to_be_over and is_surely_killed(job, live.tracker.markers):
            state, reason = State.FAILED, KILLED
        may_run = state == State.LOST and (not plan.stopping or job.spec.when == "always")
        if may_run and made is not None and made <= job.spec.retries:
            attempts[name] = made
        elif may_run and job.spec.rerun_lost and losses.get(name, 0) < again.MOST_LOSSES:
            losses[name] = losses.get(name, 0) + 1
        else:
            if state == State.LOST and made is not None:
                state, reason = State.FAILED, TERMINATED
            live.settle(name, state, reason or why_lost(owner), **details)
            continue
        repeated[name] = f"{name} was {'lost' if made is None else 'stopped by SIGTERM'} and runs again"
    if not repeated:
        return
    request = Request(list(repeated), repeated.keys() & definitions.alone)
    if clearing.store(live, again.before_clearing(plan, request)._replace(losses=losses, attempts=attempts)):
        for text in repeated.values():
            live.listener.notice(text)
        clearing.clear(live, repeated, (QUEUED, START))
        live.tracker.requests.announce()
        live.look_now()
