"""The step of a random chain. It notes in the ledger when it begins, who else is running, and how it ends."""

import fcntl
import json
import os
import sys
import time

SIDE, JOB = sys.argv[1], os.environ["VSLS_JOB"]
ME = {
    "job": JOB,
    "run": os.environ["VSLS_RUN"],
    "attempt": int(os.environ["VSLS_ATTEMPT"]),
    "place": os.environ.get("VSLS_PLACE"),
    "host": "slurm" if "SLURM_JOB_ID" in os.environ else os.uname().nodename,
}


def is_running(name):
    """The kernel frees a step's lock however it ends."""
    with open(f"{SIDE}/on/{name}") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return json.loads(file.read())
    os.unlink(f"{SIDE}/on/{name}")
    return None


with open(f"{SIDE}/ledger", "a") as ledger, open(f"{SIDE}/{os.urandom(8).hex()}", "w") as mine:
    fcntl.flock(ledger, fcntl.LOCK_EX)
    beside = list(filter(None, map(is_running, os.listdir(f"{SIDE}/on"))))
    fcntl.flock(mine, fcntl.LOCK_EX)
    print(json.dumps(ME), file=mine, flush=True)
    os.rename(mine.name, f"{SIDE}/on/{os.path.basename(mine.name)}")
    print(json.dumps({"event": "begin", **ME, "beside": beside}), file=ledger, flush=True)
    fcntl.flock(ledger, fcntl.LOCK_UN)
    time.sleep(float(os.environ["NAP"]))
    fails = os.path.exists(f"{SIDE}/fail/{JOB}")
    print(json.dumps({"event": "fail" if fails else "end", **ME}), file=ledger, flush=True)
    os._exit(7 if fails else int(os.environ.get("EXIT", 0)))
