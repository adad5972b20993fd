"""A page as one script: its sh blocks as they are, and its TOML blocks as the files that they name.

A chain that the page shows and does not start is started too.
"""

import re
from itertools import takewhile

from tests.support import ROOT, Process

PAGES = sorted(str(path.relative_to(ROOT)) for path in [*ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")])
# The other host is this one, and Slurm runs a job within sbatch, as a cluster without arrays.
SSH = {"ssh": 'shift; exec "$@"', "module": "", "crontab": '[ "$1" != -l ] || echo "0 2 * * * /bin/true"'}
SLURM = {
    "sbatch": 'script=$(cat); SLURM_JOB_ID=1 sh -c "$script" >/dev/null; echo 1',
    "squeue": "echo '1|RUNNING|vsls-any|None'",
    "scontrol": "echo 'MaxArraySize = 0'",
}
_RUNS_IT = re.compile(r"(?m)^vsls (start(?! -n)|backfill)")


def script_of(page):
    script, blocks = ["set -ex"], re.findall(r"(?ms)^```(\w*)\n(.*?)^```$", (ROOT / page).read_text())
    for at, (language, block) in enumerate(blocks):
        if language == "toml":
            block = block.replace('host = "node*"', 'host = "*"')
            script += [f"cat >{block.split()[1]} <<'END'\n{block}END", "vsls graph"]
            following = takewhile(lambda other: other[0] != "toml", blocks[at + 1 :])
            if block.split()[1] == "jobs/chain.toml" and not any(_RUNS_IT.search(text) for _, text in following):
                script.append("vsls start")
        elif language == "crontab":
            script.append(block.split(None, 5)[5].replace("/srv/nightly", "."))
        elif language == "sh":
            script.append(block)
        else:
            assert language in ("text", "ini", "dockerfile")
    return "\n".join(script)


def run_page(chain, page, stand_ins=SSH | SLURM):
    for name, script in stand_ins.items():
        chain.write(chain.scratch / f"bin/{name}", f"#!/bin/sh\n{script}\n")
        (chain.scratch / f"bin/{name}").chmod(0o755)
    environment = {**chain.environment, "PATH": f"{chain.scratch}/bin:{chain.environment['PATH']}"}
    process = Process(["bash", "-c", script_of(page)], chain.scratch / "out", cwd=chain.root, env=environment)
    process.wait(600)
    return process.ends()
