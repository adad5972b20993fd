"""For the tests that run inside the slurm lab."""

import shutil
import subprocess

from tests.support import until

PENDING = 'slurm = "--begin=now+1hour"'


def slurm(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def queue(*options, shown="%i"):
    return slurm("squeue", "--noheader", "--array", f"--format={shown}", *options).splitlines()


def queue_empties():
    until(lambda: not queue(), "an empty queue")


def shadow(chain, program, script):
    """A stand-in, which has the real program in $real."""
    chain.write(f"bin/{program}", f"#!/bin/sh\nreal={shutil.which(program)}\ncd {chain.root}\n{script}\n")
    (chain / f"bin/{program}").chmod(0o755)
    chain.environment["PATH"] = f"{chain.root}/bin:{chain.environment['PATH']}"


def note_calls(chain):
    """The file `calls` gets sbatch's exit code and arguments."""
    shadow(chain, "sbatch", '$real "$@"; code=$?; echo "$code $*" >>calls; exit $code')
