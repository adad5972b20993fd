import os
import platform
import sys

from tools.bench import commands, folders, lists, network, output, peers, sizes, slurm, waiting

PARTS = {
    "peers": peers,
    "sizes": sizes,
    "lists": lists,
    "output": output,
    "commands": commands,
    "waiting": waiting,
    "folders": folders,
    "network": network,
    "slurm": slurm,
}

print(f"Python {platform.python_version()}, {os.cpu_count()} cores, Linux {platform.release()}")
for name in sys.argv[1:] or PARTS:
    PARTS[name].main()
