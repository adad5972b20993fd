"""Runs the tests of in_labs/ inside the labs, on real servers. Needs root and the packages that .ci/run installs."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT, require

pytestmark = pytest.mark.labs
DISK_TESTS = [
    "step_runs and holds",
    "step_runs and without",
    *(f"busy_second_run and {name}" for name in ("first", "early", "late")),
    "full_disk",
]


def in_lab(lab, file, *options, **variables):
    command = [ROOT / "tests/labs" / lab, sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
    environment = {**os.environ, "VSLS_TEST_PATIENCE": "180", **variables}
    code = subprocess.run([*command, f"tests/in_labs/{file}", *options], cwd=ROOT, env=environment).returncode
    require(code != 77, f"root and the packages of the {lab} lab")
    assert code == 0


@pytest.mark.parametrize("mount", ["nfs v4", "nfs v3", "nfs v3nolock", "gluster", "sshfs"])
def test_two_hosts(mount):
    lab, _, version = mount.partition(" ")
    in_lab(lab, "test_two_hosts.py", "tests/in_labs/test_two_hosts_waiting.py", NFS=version, VSLS_TEST_LAB=lab)


@pytest.mark.parametrize("file", ["test_slurm.py", "test_slurm_setbacks.py"])
def test_slurm(file):
    in_lab("slurm", file)


def test_cron():
    in_lab("cron", "test_cron.py")


@pytest.mark.parametrize("chosen", DISK_TESTS)
def test_disk(chosen):
    in_lab("disk", "test_disk.py", "-k", chosen)
