"""A user who does random things to a random chain, several at a time, and in the end sees the run through.

python -m tests.episodes.operator FIRST LAST    runs the episodes with these seeds
"""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from tests.episodes.graph import Graph
from tests.episodes.promises import check
from tests.support import Chain, call, kill, until

COMMANDS = {
    "cancel": 2,
    "kill": 2,
    "hold": 2,
    "release": 2,
    "rerun": 6,
    "resume": 4,
    "start": 1,
    "tick": 3,
    "join": 1,
    "touch": 2,
    "edit": 2,
    "signal": 3,
    "shutdown": 1,
    "mend": 3,
    "arrive": 1,
}
SLURM_COMMANDS = {"scancel": 2}


class Operator:
    def __init__(self, seed, hosts, side, settings="", slurm=False):
        """`hosts` share one chain. The ledger is in the folder `side`."""
        self.rng, self.hosts, self.side, self.settings = random.Random(seed), hosts, Path(side), settings
        self.graph = Graph(self.rng, side, [host.name for host in hosts] if len(hosts) > 1 else (), slurm)
        self.chain, self.pause = hosts[0], 1.5 if slurm or len(hosts) > 1 else 0.25
        self.commands = {**COMMANDS, **SLURM_COMMANDS} if slurm else COMMANDS
        self.background, self.joined, self.signalled = [], None, False
        for folder in ("on", "fail"):
            (self.side / folder).mkdir(exist_ok=True)

    def play(self, rounds=7):
        rng, chain = self.rng, self.chain
        chain.write("nap.env", "NAP=${NAP:-0}\n")
        self.graph.write(chain, self.settings)
        for job in rng.sample(self.graph.jobs(), 2):
            (self.side / "fail" / job).touch()
        self.finish([self.start(chain)])
        for _ in range(rounds):
            time.sleep(rng.random() * self.pause)  # the random instant
            names = rng.choices(list(self.commands), list(self.commands.values()), k=rng.choice([1, 1, 2, 3]))
            self.finish([getattr(self, name)(rng.choice(self.hosts)) for name in names])
        self.see_it_through()

    def note(self, event, **details):
        with open(self.side / "ledger", "a") as ledger:
            print(json.dumps({"event": event, **details}), file=ledger)

    def command(self, host, *words):
        self.note("command", words=words)
        return words, host.spawn(*words)

    def finish(self, commands):
        commands = list(filter(None, commands))
        texts = [(words, process.ends(None)) for words, process in commands]
        assert all(process.returncode in range(5) or self.signalled for _, process in commands), texts
        if not any(words[0] in ("resume", "rerun", "start") for words, _ in commands):
            for text in (text for _, text in texts if text.startswith("cancelled")):
                self.note("cancelled", named=[line.split()[0] for line in text.splitlines()[1:]])

    def job(self):
        return self.rng.choice(self.graph.jobs())

    def job_or_table(self):
        return self.job() if self.rng.random() < 0.7 else self.job().partition(".")[0]

    def start(self, _):
        chosen = ["--skip", self.job()] if self.rng.random() < 0.15 else []
        return self.command(self.chain, "start", "-d", "--slots", str(self.graph.slots), *chosen)

    def cancel(self, host):
        return self.command(host, "cancel")

    def kill(self, host):
        return self.command(host, "kill", *[self.job()] * self.rng.randint(0, 1))

    def hold(self, host):
        return self.command(host, "hold", *[self.job_or_table()] * (self.rng.random() < 0.8))

    def release(self, host):
        return self.command(host, "release", *["*"] * (self.rng.random() < 0.7))

    def rerun(self, host):
        return self.command(host, "rerun", "-d", self.job_or_table(), *["--alone"] * (self.rng.random() < 0.4))

    def resume(self, host):
        return self.command(host, "resume", "-d")

    def tick(self, host):
        self.background.append(self.command(host, "tick")[1])

    def join(self, _):
        if not self.joined or self.joined.poll() is not None:
            self.joined = self.command(self.hosts[-1], "join", "--slots", str(self.graph.slots))[1]
            self.background.append(self.joined)

    def touch(self, host):
        job, kind = self.job(), self.rng.choice(["end", "skip"])
        self.note("command", words=["touch", job])
        with suppress(OSError):
            os.close(os.open(host / f"status/{job}_{kind}", os.O_CREAT | os.O_EXCL))

    def edit(self, _):
        self.graph.edit()
        self.graph.write(self.chain, self.settings)

    def mend(self, _):
        for path in sorted((self.side / "fail").iterdir())[:1]:
            path.unlink()

    def arrive(self, _):
        (self.side / "arrived").touch()

    def signal(self, host):
        number, choice = self.rng.choice([signal.SIGKILL, signal.SIGTERM, signal.SIGINT]), self.rng.random()
        if pids := self._running(host, b"vsls"):
            self._send([pids[int(choice**2 * len(pids))]], number)  # mostly the oldest, which is the master

    def shutdown(self, host):
        self._send(self._running(host, b"python"), self.rng.choice([signal.SIGKILL, signal.SIGTERM]))

    def scancel(self, _):
        if jobs := call("squeue", "--noheader", "--array", "--format=%i").split():
            self.note("command", words=["signal", "scancel"])
            subprocess.run(["scancel", "--quiet", self.rng.choice(jobs)])

    def _running(self, host, word):
        found = []
        for pid in sorted(host.processes()):
            with suppress(OSError):
                program, *arguments = Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")
                if b"python" in program and any(
                    word in Path(os.fsdecode(text)).name.encode() for text in (program, *arguments[:1])
                ):
                    found.append(pid)
        return found

    def _send(self, pids, number):
        self.note("command", words=["signal", number])
        self.signalled = True
        for pid in pids:
            kill(pid, number)

    def see_it_through(self):
        chain = self.chain
        self.arrive(chain)
        self.finish([self.command(chain, "release", "*")])
        self.finish([self.command(chain, "release")])
        self.settle()
        for path in (self.side / "fail").iterdir():
            path.unlink()
        self.finish([self.command(chain, "resume" if "master_start" in chain.markers() else "start")])
        # Each lost job is for the user to judge, and one may lie below another.
        while lost := [job for job, state in chain.states().items() if state == "lost"]:
            self.finish([self.command(chain, "rerun", *lost)])
            self.finish([self.command(chain, "resume")])
            assert lost != [job for job, state in chain.states().items() if state == "lost"], "stuck"
        status = self.settle()
        assert status["state"] == "ok", f"stuck: {status}"
        check(self.graph, self.ledger(), chain, status, is_over=True)

    def settle(self):
        ways = ["tick"], ["join", "--slots", str(self.graph.slots)]

        def has_result():
            # Some jobs are for the first host, which may not be the master's.
            self.finish([self.command(self.chain, *words) for words in ways[: len(self.hosts)]])
            return "master_start" not in (names := self.chain.markers()) or "master_end" in names

        until(has_result, "the run's end")
        for process in self.background:
            process.ends(None)
        for host in self.hosts:
            host.is_quiet()
        status = self.chain.status()
        check(self.graph, self.ledger(), self.chain, status, is_over=False)
        return status

    def ledger(self):
        return [json.loads(line) for line in (self.side / "ledger").read_text().splitlines()]


def main(first, last):
    for seed in range(first, last + 1):
        folder = Path(tempfile.mkdtemp(prefix=f"episode-{seed}-"))
        chain = Chain(folder / "chain", folder / "scratch")
        try:
            Operator(seed, [chain], folder).play()
            shutil.rmtree(folder)
        except (AssertionError, subprocess.TimeoutExpired) as error:
            print(f"{folder}: {error}", flush=True)
        finally:
            chain.kill_everything()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
