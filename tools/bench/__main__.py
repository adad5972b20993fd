import os
import platform
import sys
import time
from importlib import import_module

PARTS = ("order", "peers", "sizes", "features", "lists", "output", "commands", "folders", "waiting", "network", "slurm")
ON_REQUEST = ("large", "sweeps")

if unknown := set(sys.argv[1:]) - {*PARTS, *ON_REQUEST}:
    sys.exit(f"no such part: {', '.join(unknown)}; there are {', '.join(PARTS + ON_REQUEST)}")
print(f"Python {platform.python_version()}, {os.cpu_count()} cores, Linux {platform.release()}")
for name in sys.argv[1:] or PARTS:
    began = time.monotonic()
    import_module(f"tools.bench.{name}").main()
    print(f"\n({name} took {time.monotonic() - began:.0f} s)", flush=True)
