"""What a step prints reaches its log, whatever it does with its outputs and whatever becomes of its wrapper."""

from pathlib import Path

import pytest

from tests.support import is_alive, kill, until


def test_opening_its_outputs_by_name_wipes_nothing(chain):
    chain.define(
        "[a] | retries = 1 | run = 'echo one; echo two >/dev/stderr; echo three|tee /dev/stdout; "
        "echo four >/proc/self/fd/1; [ $VSLS_ATTEMPT = 2 ]'"
    ).run("start")
    assert [line for line in chain.log("a").splitlines() if not line.startswith("vsls: ")] == [
        *["one", "two", "three", "three", "four"] * 2
    ]


def test_each_of_many_quick_jobs_gets_its_own_output(chain):
    chain.define("[master] | slots = 2 | [a] | each = '1..200' | run = 'seq $((VSLS_ITEM * 100))'").run("start")
    assert [len(chain.log(f"a.{item}").split()) for item in range(1, 201)] == list(range(100, 20001, 100))


def test_a_daemon_neither_delays_the_run_nor_dies_of_it_and_its_output_stays_in_its_own_log(chain):
    chain.define(
        "[master] | slots = 1 | [a] | run = '(sh steps/gate.sh; seq 100000; echo last >/dev/stderr) & echo first' | "
        '[b] | run = "echo other" | after = "a"'
    ).run("start")
    chain.open()
    until(lambda: chain.log("a").endswith("last\n"))
    assert chain.log("a").split() == ["first", *map(str, range(1, 100001)), "last"]
    assert chain.log("b") == "other\n"
    until(lambda: not standbys(chain), "the standby leaving")


def standbys(chain):
    lines = (path.read_bytes() if is_alive(path.parent.name) else b"" for path in Path("/proc").glob("[0-9]*/cmdline"))
    try:
        return [line for line in lines if line.startswith(b"vsls-log") and bytes(chain.root) in line]
    except OSError:
        return standbys(chain)


def test_a_daemon_that_never_stops_printing_does_not_delay_the_run(chain):
    chain.define("[a] | run = '(while echo x; do :; done) & echo $! >pid; sh steps/note.sh'").run("start")
    assert is_alive(chain.lines("pid")[0])


def test_a_step_that_outlives_its_wrapper_and_master_goes_on_and_is_logged(chain):
    master = chain.define("[a] | run = 'echo before; sh steps/gate.sh; seq 100000; touch done'").spawn("start")
    until(lambda: chain.begun() and chain.log("a") and standbys(chain))
    kill(master.pid), kill(chain.marker("a_start")["pid"])
    chain.open()
    until(lambda: (chain / "done").exists() and chain.log("a").endswith("\n100000\n"))
    assert len(chain.log("a").split()) == 100001


def test_a_job_that_floods_its_log_can_be_killed_and_its_last_words_are_kept(chain):
    chain.write("step.sh", "trap 'wait; seq 100000; exit' TERM; while echo flood; do :; done & wait")
    master = chain.define('[a] | step = "step.sh"').spawn("start")
    until(lambda: (log := chain / "runs/latest/a.log").exists() and log.stat().st_size > 1 << 20)
    chain.write("status/a_kill")
    master.ends(1)
    assert chain.log("a").endswith("\n100000\nvsls: killed\n")


def test_the_wrappers_memory_does_not_grow_with_the_output(chain):
    peak = "grep VmHWM /proc/$PPID/status >>peaks"
    chain.define(f"[a] | run = '{peak}; head -c 300M /dev/zero; {peak}'").run("start")
    (chain / "runs/latest/a.log").unlink()
    before, after = (int(line.split()[1]) for line in chain.lines("peaks"))
    assert after - before < 5000


@pytest.mark.parametrize(("code", "state"), [(24, "done"), (0, "done"), (23, "failed")])
def test_ok_exit_counts_as_success_and_shows(chain, code, state):
    chain.define(
        f'[a] | run = "echo >>tries; exit {code}" | ok_exit = [1, 24] | retries = 1 | [b] | NOTE | after = "a"'
    )
    chain.run("start", code=int(state == "failed"))
    report = chain.status()["jobs"]["a"]
    assert (report["state"], report["exit"], len(chain.lines("tries"))) == (state, code, 1 + (state == "failed"))
    assert ("exit 24, which ok_exit allows" in chain.run("status")) == (code == 24)


def test_ok_exit_excuses_neither_a_timeout_nor_only_if(chain):
    master = chain.define(
        "[master.defaults] | ok_exit = [24, 143] | "
        "[a] | run = 'trap \"exit 24\" TERM; sh steps/gate.sh & wait' | timeout = 3600 | "
        '[b] | NOTE | only_if = "exit 24"'
    ).spawn("start", leap=3600)
    chain.began("a")
    chain.leap()
    master.ends(1)
    assert chain.states() == {"a": "failed", "b": "failed"}


@pytest.mark.parametrize(
    ("run", "code", "cause"),
    [("yes|head -1", 141, "closed pipe"), ("kill -9 $$", 137, "memory"), ("sh -c 'kill -9 $$'; true", 137, "memory")],
)
def test_puzzling_exit_codes_are_explained(chain, run, code, cause):
    assert cause in chain.define(f'[a] | run = "{run}"').run("start", code=1)
    assert chain.status()["jobs"]["a"]["exit"] == code
