"""What the labs give a test: two hosts, each with its own name, process table and mount of one chain, or a Slurm."""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.in_labs.cluster import queue_empties, slurm
from tests.support import Chain, kill, until


class Host(Chain):
    def __init__(self, name, mount, folder, scratch):
        super().__init__(until(lambda: folder in fresh_listing(mount) and Path(mount, folder)), scratch)
        self.name = name
        init = f"hostname {name}; echo up; while :; do sleep 1000 & wait; done"
        command = ["unshare", "--uts", "--pid", "--mount-proc", "--kill-child", "sh", "-c", init]
        self._keeper = subprocess.Popen(command, stdout=subprocess.PIPE, env=self.environment, cwd="/")
        self._keeper.stdout.readline()
        namespaces = f"/proc/{self._keeper.pid}/ns"
        entries = [f"--uts={namespaces}/uts", f"--mount={namespaces}/mnt", f"--pid={namespaces}/pid_for_children"]
        self.prefix = ["nsenter", *entries, f"--wd={self.root}"]

    def markers(self):
        names = fresh_listing(self / "status") if "status" in fresh_listing(self.root) else ()
        return {name for name in names if name[0] != "."}

    def marker(self, name):
        fresh_listing(self / "status")
        return super().marker(name)

    def freeze(self):
        """nsenter stops itself when its child stops. Were we to stop it first, it could do so after the thaw."""
        for _ in range(2):  # the second pass gets what was being forked
            for pid in self.processes():
                if not is_awake_nsenter(pid):
                    kill(pid, signal.SIGSTOP)
        until(lambda: not any(map(is_awake_nsenter, self.processes())))

    def thaw(self):
        for pid in self.processes():
            kill(pid, signal.SIGCONT)

    def is_quiet(self):
        until(lambda: len(self.processes()) <= 3, "all but the host itself ending")


def is_awake_nsenter(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().split()[1:3] in (["(nsenter)", state] for state in "RSD")
    return False


def fresh_listing(folder):
    try:
        scratch = Path(folder, f".test-{os.urandom(4).hex()}")
        scratch.touch()
        scratch.unlink(missing_ok=True)
        return os.listdir(folder)
    except FileNotFoundError:
        return []


@pytest.fixture
def hosts(tmp_path):
    """The ledger and the gates are on a local disk, so that they tell the truth whatever the mounts do."""
    folder = f"chain-{os.urandom(4).hex()}"
    Path(os.environ["A"], folder).mkdir()
    for name in ("go", "fail"):
        (tmp_path / name).mkdir()
    (tmp_path / "ledger").touch()
    pair = [Host(f"host-{key.lower()}", os.environ[key], folder, tmp_path / key) for key in "AB"]
    for host in pair:
        host.side = tmp_path
    yield pair
    for host in pair:
        host.kill_everything()


@pytest.fixture
def configure(chain):
    """In the slurm lab. Restarts Slurm with more lines of configuration, which the next test finds undone."""
    changed = []
    yield lambda *lines: changed.append(slurm("lab-configure", *lines))
    chain.kill_everything()
    if changed:
        slurm("lab-configure")
    slurm("scancel", "--user=root")
    queue_empties()
