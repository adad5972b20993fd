"""The crash harness: kill -9 somewhere, recover as a user would, and check the promises against the steps' ledger.

python -m tests.crashes 200    crashes at every filesystem step, and then at that many random instants
"""

import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

from tests.support import Chain, kill, until

# a writes the list of c, and each time another: its last item names the instance of a that wrote it.
KEYS = {
    "a": "",
    "b": 'after = "a" | lock = "x"',
    "c": 'after = "a" | lock = "x" | each_line = "$VSLS_SCRATCH/list"',
    "d": 'after = "b" | each_of = "c"',
    "e": 'after = "d"',
}
PARENTS = {"a": "", "b": "a", "c": "a", "d": "bc", "e": "d"}
BELOW = {"a": "bcde", "b": "de", "c": "de", "d": "e", "e": ""}
STEP = """#!/bin/sh
echo "$VSLS_RUN begin $VSLS_JOB $([ -e "status/${VSLS_JOB}_start" ] || echo unclaimed)" >>ledger
sleep "${NAP:-0}"
[ "$VSLS_JOB" != a ] || { echo same; grep -c "^$VSLS_RUN begin a " ledger; } >"$VSLS_SCRATCH/list"
[ ! -e "fail/$VSLS_JOB" ] || exit 7
echo "$VSLS_RUN end $VSLS_JOB" >>ledger
"""
SCENARIOS = ("first start", "second start", "resume", "rerun", "new list", "earlier run", "cancel")


class Trial:
    def __init__(self, folder, scenario, **rig):
        self.chain = chain = Chain(Path(folder, "chain"), Path(folder, "scratch"))
        self.scenario = scenario
        self.asked = Counter()  # how often the user has asked for each job again
        self.cancelled_with = None
        chain.rig = rig
        chain.write("step.sh", STEP)
        chain.define(" | ".join(f'[{job}] | step = "step.sh" | {keys}' for job, keys in KEYS.items()))
        self.command = {"rerun": ["rerun", "b"], "new list": ["rerun", "a"]}.get(scenario, scenario.split()[-1:])
        self.earlier = self.newer = None
        if scenario in ("resume", "earlier run"):
            chain.write("fail/b")
            chain.run("start", code=1)
            (chain / "fail/b").unlink()
            self.asked.update("b")
            if scenario == "earlier run":
                self.earlier = chain.marker("master_start")["run"]
                self.command = ["resume", "--run", self.earlier]
                chain.run("start")
                self.newer = chain.marker("master_start")["run"], chain.markers()
        elif scenario == "cancel":
            chain.run("hold", "b")
            chain.run("start", "-d")
            chain.shows("c.same_end", "c.1_end")
        elif scenario != "first start":
            chain.run("start")
            self.asked.update({"rerun": "bde", "new list": "abcde"}.get(scenario, ""))

    def crash_at_step(self, step, whom):
        """False if the command has fewer steps."""
        process = self.chain.spawn(*self.command, crash=[step, whom])
        process.ends(None)
        if self.scenario == "cancel":
            self.cancelled_with = len(self.chain.lines()) if process.returncode == 0 else None
            self.chain.run("release", "b")
        return (self.chain.scratch / "crashed").exists()

    def crash_at_random(self, rng):
        """False if it was over too soon."""
        chain, before = self.chain, self.chain.markers()
        process = chain.spawn(*self.command, env={"NAP": "0.01"})
        until(lambda: chain.markers() != before or process.poll() is not None)
        time.sleep(rng.random() * 0.07)  # the random instant
        pids = chain.processes()
        if rng.random() < 0.3:
            chain.kill_everything()
        elif pids:
            kill(rng.choice(pids), signal.SIGKILL)
        process.ends(None)
        return bool(pids)

    def recover_and_check(self, how):
        chain = self.chain
        try:
            chain.run(how, code=None)  # while the survivors may still be at work
            chain.is_quiet()
            self._check()
            if self.cancelled_with is not None and how == "tick":
                assert len(chain.lines()) == self.cancelled_with, "a job started after the cancel"
            which = ["--run", self.earlier] if self.earlier else []
            if "master_start" not in chain.markers() and not which:
                chain.run("start")
            elif broken := [job for job, state in chain.states(*which).items() if state in ("lost", "failed")]:
                self.asked.update({job for first in broken for job in first[0] + BELOW[first[0]]})
                chain.run("rerun", *which, *broken)
            else:
                chain.run("resume", *which)
            states = chain.states(*which)
            assert set(states.values()) == {"done"}, "stuck"
            chain.is_quiet()
            self._check()
            self._check_lists(states)
        finally:
            chain.kill_everything()

    def _check_lists(self, states):
        chain = self.chain
        run = self.earlier or chain.marker("master_start")["run"]
        items = (chain / f"runs/{run}/scratch/list").read_text().split()
        expected = {"a", "b", "e", *(f"{table}.{item}" for table in "cd" for item in items)}
        assert set(states) == expected, "the list is not the one that its parent wrote last"
        if chain.marker("master_start")["run"] == run:
            assert {name.rpartition("_")[0] for name in chain.markers()} == {*expected, "master"}, "old items are left"
        if self.newer:
            kept = {name for name in os.listdir(chain / f"runs/{self.newer[0]}") if "_" in name}
            assert kept in (self.newer[1], set()), "the newer run has lost markers, or got another run's"

    def _check(self):
        chain = self.chain
        ledger = [line.split() for line in chain.lines()]
        assert not [line for line in ledger if "unclaimed" in line], "a step ran without its claim"
        runs = [line[0] for line in ledger if line[0] != self.earlier]
        assert runs == sorted(runs), "runs overlapped"
        last, begun = {}, Counter()
        for run, event, job in ledger:
            if event == "begin":
                own = {"b": "b", "a": "a", "c": f"c{job[1:]}", "d": "d.same"}
                assert all(last.get((run, own[up])) == "end" for up in PARENTS[job[0]]), f"{job} began too early"
                begun[run, job] += 1
            last[run, job] = event
        current = chain.marker("master_start")["run"] if "master_start" in chain.markers() else None
        for (run, job), times in begun.items():
            # `resume` asks for a step again that the crash made fail.
            failed_once = "killed by signal" in (chain / f"runs/{run}/{job}.log").read_text()
            assert times <= 1 + self.asked[job[0]] + failed_once, f"{job} ran {times} times"
        for job in (name[:-4] for name in chain.markers() if name.endswith("_end")):
            if current and job != "master":
                assert last.get((current, job)) == "end", f"{job}_end is false"


def trial_at_step(scenario, step, whom, how, **rig):
    with tempfile.TemporaryDirectory() as folder:
        trial = Trial(folder, scenario, **rig)
        crashed = trial.crash_at_step(step, whom)
        trial.recover_and_check(how)
        return crashed


def trial_at_random(seed):
    rng = random.Random(seed)
    with tempfile.TemporaryDirectory() as folder:
        trial = Trial(folder, rng.choice(SCENARIOS[:-1]))
        crashed = trial.crash_at_random(rng)
        trial.recover_and_check(rng.choice(("tick", "resume", "start")))
        return crashed


def sweep(scenario, whom, first=1, stride=1):
    """Returns the number of crashes."""
    for crashes, step in enumerate(count(first, stride)):
        how = random.Random(f"{scenario} {whom} {step}").choice(("tick", "resume", "start"))
        try:
            if not trial_at_step(scenario, step, whom, how):
                return crashes
        except AssertionError as error:
            raise AssertionError(f"{scenario}: {whom} killed at step {step}, then {how}: {error}") from error
    raise AssertionError("count() never ends")


if __name__ == "__main__":
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        swept = sum(pool.map(sweep, SCENARIOS * 2, ["one"] * len(SCENARIOS) + ["all"] * len(SCENARIOS)))
        print(f"{swept} crashes, one at each filesystem step", flush=True)
        seeds, random_crashes = count(), 0
        while (missing := int(sys.argv[1]) - random_crashes) > 0:
            random_crashes += sum(pool.map(trial_at_random, [next(seeds) for _ in range(missing)]))
    print(f"{random_crashes} crashes at random instants; no promise was broken")
