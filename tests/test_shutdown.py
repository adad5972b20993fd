"""TERM, as a reboot or a container's stop sends it."""

import os
import signal

import pytest

from tests.support import children_of, is_alive, kill, require, until

NIGHTLY = '[master] | schedule = "@yearly" | first = "now" | grace = 1 | [notify.x] | run = "cat >>told" | '
NOTE_ATTEMPT = "run = 'echo $VSLS_ATTEMPT >>attempts; exec sh steps/gate.sh'"


def shut_down(chain, order=sorted):
    """All are stopped first, so that none starts a process which would miss the TERM."""
    for _ in range(2):
        for pid in chain.processes():
            kill(pid, signal.SIGSTOP)
    for pid in order(chain.processes()):
        kill(pid, signal.SIGTERM), kill(pid, signal.SIGCONT)
    chain.is_quiet()


@pytest.mark.parametrize(
    "order", [sorted, lambda pids: sorted(pids, reverse=True)], ids=["parents first", "steps first"]
)
@pytest.mark.parametrize("command", ["tick", "serve"])
def test_after_a_shutdown_the_next_tick_carries_on_with_retries_and_rerun_lost(chain, command, order):
    chain.define(
        f"{NIGHTLY}[retried] | {NOTE_ATTEMPT} | retries = 1 | [harmless] | GATE | rerun_lost = true | [plain] | GATE | "
        '[next] | NOTE | after = ["retried", "harmless"]'
    ).spawn(command)
    chain.began("retried", "harmless", "plain")
    shut_down(chain, order)
    assert (chain.status()["state"], chain.states()["retried"]) == ("interrupted", "waiting")
    chain.open()
    chain.run("tick", code=1)
    assert chain.states() == {"retried": "done", "harmless": "done", "plain": "failed", "next": "done"}
    assert (chain.lines("attempts"), chain.begun().count("plain")) == (["1", "2"], 1)
    until(lambda: any("plain failed" in line and "SIGTERM" in line for line in chain.lines("told")))


def test_a_job_whose_wrapper_alone_got_term_gets_its_slot_back(chain):
    master = chain.define(f"[master] | slots = 1 | [a] | {NOTE_ATTEMPT} | retries = 1").spawn("start")
    chain.began("a")
    kill(chain.marker("a_start")["pid"], signal.SIGTERM)
    until(lambda: len(chain.begun()) == 2)
    chain.open()
    master.ends()
    assert chain.lines("attempts") == ["1", "2"]


@pytest.mark.parametrize("retries", [0, 1])
def test_only_if_is_asked_again_if_a_shutdown_cut_it_short(chain, retries):
    chain.define(f'{NIGHTLY}[a] | run = "touch ran" | only_if = "sh steps/gate.sh; false" | retries = {retries}')
    chain.spawn("tick")
    chain.began("a")
    shut_down(chain)
    chain.open()
    chain.run("tick")
    assert (chain.states(), (chain / "ran").exists()) == ({"a": "skipped"}, False)


def test_shutdowns_use_up_the_retries(chain):
    chain.define(f"{NIGHTLY}[a] | {NOTE_ATTEMPT} | retries = 1")
    for times in (1, 2):
        chain.spawn("tick")
        until(lambda times=times: len(chain.begun()) == times)
        shut_down(chain)
    chain.run("tick", code=1)
    assert (chain.lines("attempts"), chain.states()) == (["1", "2"], {"a": "failed"})


@pytest.mark.parametrize("waiting", ['wait_for = "go/all"', "retries = 1 | retry_delay = 1000"])
def test_a_shutdown_while_no_step_runs_costs_nothing(chain, waiting):
    chain.define(f"{NIGHTLY}[a] | {waiting} | run = '[ -e go/all ]'").spawn("tick")
    until(lambda: "master_start" in chain.markers() and any(word in chain.reason("a") for word in ("file", "again")))
    shut_down(chain)
    chain.open()
    chain.run("tick")
    assert chain.status()["state"] == "ok"


def test_term_to_a_tick_alone_leaves_its_jobs_running(chain):
    tick = chain.define(f'{NIGHTLY}[a] | GATE | [b] | NOTE | after = "a"').spawn("tick")
    chain.began("a")
    kill(tick.pid, signal.SIGTERM)
    assert "the next tick" in tick.ends(1)
    chain.open()
    chain.run("tick")
    assert chain.lines() == ["begin a", "end a", "begin b", "end b"]


@pytest.mark.parametrize(("number", "is_told"), [(signal.SIGTERM, True), (signal.SIGINT, False)])
def test_term_to_a_start_cancels_and_is_told(chain, number, is_told):
    master = chain.define(f'{NIGHTLY}[a] | wait_for = "never"').spawn("start")
    chain.shows("master_start")
    kill(master.pid, number)
    master.ends(3)
    chain.is_quiet()
    assert any("cancelled by SIGTERM" in line for line in chain.lines("told")) == is_told


def test_a_step_gets_term_before_the_children_that_it_waits_for(chain):
    children = "for n in $(seq 99); do sleep 999 & done; sh steps/gate.sh & wait -n"
    chain.write("step.sh", f"trap 'touch warned.$VSLS_ITEM; exit 1' TERM; {children}")
    master = chain.define('[a] | step = "step.sh" | each = "1..4"').spawn("start")
    until(lambda: len(chain.begun()) == 4)
    chain.run("kill")
    master.ends(3)
    assert len(list(chain.root.glob("warned.*"))) == 4


@pytest.mark.labs
@pytest.mark.parametrize("command", ["serve", "tick"])
def test_as_a_containers_first_process_it_reaps_and_gives_steps_their_grace(chain, command):
    require(os.geteuid() == 0, "root")
    chain.write("step.sh", "trap 'sleep 0.3; echo warned >>words; exit 1' TERM; sh steps/gate.sh & wait")
    chain.define(
        f"{NIGHTLY.replace('grace = 1', 'grace = 5')}[orphans] | run = 'for n in 1 2 3; do (true &); done' | "
        '[a] | step = "step.sh" | retries = 1 | after = "orphans" | '
        "[deaf] | run = 'trap \"\" TERM; sh steps/gate.sh' | rerun_lost = true"
    )
    chain.prefix = ["unshare", "--pid", "--fork", "--mount-proc"]
    container = chain.spawn(command)
    chain.began("a", "deaf")
    (first,) = children_of(container.pid)
    until(lambda: all(map(is_alive, children_of(first))), "zombies being reaped")
    kill(first, signal.SIGTERM)
    container.ends(0 if command == "serve" else 1)
    assert chain.lines("words") == ["warned"]
    chain.open()
    chain.run("tick")  # in a new container, at once
    assert set(chain.states().values()) == {"done"}
