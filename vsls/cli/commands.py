"""Every command: its help, its arguments and where its code is. Parsing, `--help` and completion read this."""

from __future__ import annotations

Argument = tuple[str, str, str, str]  # flags or name, what it takes, how many, help


class Command:
    def __init__(self, module: str, summary: str, example: str, *arguments: Argument) -> None:
        self.module, self.summary, self.example, self.arguments = module, summary, example, arguments


def _flag(flags: str, meaning: str) -> Argument:
    return flags, "", "", meaning


CHAIN = ("-C", "DIR", "", "the chain; by default the nearest directory from here up that has jobs/")
_DETACH = _flag("-d --detach", "return once the run has begun; its lines go to runs/ID/master.log")
_DRY = _flag("-n --dry-run", "print the plan and run nothing")
_JSON = _flag("--json", "print JSON")
_RUN = ("--run", "ID", "", "an earlier run; the beginning of its ID is enough")
_SLOTS = ("--slots", "N", "", "jobs at once on this host")
_PARAMETERS = ("parameters", "KEY=VALUE", "*", "variables for every job")
_HELD = ("jobs", "JOB", "*", "names or globs; none means the whole chain")

COMMANDS = {
    "start": Command(
        "runs",
        "run the chain",
        "vsls start REGION=eu --skip backup",
        _PARAMETERS,
        _DETACH,
        _DRY,
        ("--only", "JOB", "+", "run only this job; may be a glob, and may be repeated"),
        ("--skip", "JOB", "+", "leave out this job; its children go on"),
        _SLOTS,
        ("--date", "D", "", "run for this date's window, as in 2030-01-31"),
    ),
    "cancel": Command("orders", "start nothing more; running jobs finish", "vsls cancel && vsls wait"),
    "status": Command(
        "status",
        "each job's state, and why it isn't running",
        "vsls status 'load.*' --watch",
        ("jobs", "JOB", "*", "only these jobs, and none folded"),
        _RUN,
        _flag("--watch", "keep it up to date until the run ends"),
        _JSON,
    ),
    "log": Command(
        "records",
        "a job's output",
        "vsls log load -f",
        ("job", "JOB", "", "a name or a glob"),
        _flag("-f --follow", "keep printing until the job has ended"),
        _RUN,
    ),
    "resume": Command("runs", "go on with the last run; failed jobs run again", "vsls resume -d", _DETACH),
    "rerun": Command(
        "runs",
        "run jobs and their descendants again",
        "vsls rerun load.eu",
        ("jobs", "JOB", "+", "names or globs"),
        _flag("--alone", "without their descendants"),
        _DETACH,
    ),
    "kill": Command(
        "orders", "kill jobs, or cancel and kill all", "vsls kill load", ("jobs", "JOB", "*", "none means all")
    ),
    "hold": Command("holds", "don't start these jobs, or any", "vsls hold publish", _HELD),
    "release": Command("holds", "undo a hold", "vsls release publish", _HELD),
    "wait": Command(
        "orders",
        "block until a run or job ends, and exit as it did",
        'vsls -C ../load wait --date "$VSLS_DATE" --timeout 2h',
        ("job", "JOB", "?", "wait for this job only"),
        ("--date", "D", "", "wait for this date's run, even if it has not begun"),
        ("--timeout", "T", "", "give up after this long, with exit 4"),
    ),
    "history": Command(
        "records",
        "past runs, with results and durations",
        "vsls history load",
        ("job", "JOB", "?", "this job in each run that is kept"),
        _JSON,
    ),
    "report": Command(
        "records",
        "a run as one HTML page",
        "vsls report -o report.html",
        ("-o --output", "FILE", "", "by default standard output if that is piped, else runs/ID/report.html"),
        _RUN,
    ),
    "init": Command(
        "authoring", "write a small working chain", "vsls init nightly", ("directory", "DIR", "?", "by default here")
    ),
    "check": Command(
        "authoring",
        "report every fault in jobs, steps and filesystem",
        "vsls check --notify",
        _PARAMETERS,
        _flag("--notify", "send a test message through each notifier"),
    ),
    "graph": Command(
        "authoring",
        "the chain as text or a picture",
        "vsls graph --dot | dot -Tsvg >chain.svg",
        _flag("--dot", "for Graphviz"),
        _flag("--mermaid", "for Mermaid"),
    ),
    "import": Command(
        "authoring",
        "turn a shell VSLS tree into jobs/ in this directory",
        "vsls import /opt/scheduler",
        ("old", "OLD", "", "the directory that has job/ and step/"),
    ),
    "schema": Command("authoring", "print a JSON Schema of the job files", "vsls schema >vsls.schema.json"),
    "completion": Command(
        "completion",
        "print the code that completes commands and job names",
        'eval "$(vsls completion bash)"',
        ("shell", "SHELL", "?", "bash (the default) or zsh"),
    ),
    "next": Command(
        "schedules",
        "coming times of a schedule",
        "vsls next 'weekly mon,thu 06:00' --count 3",
        ("schedule", "SCHEDULE", "?", "by default the chain's"),
        ("--count", "N", "", "how many (5)"),
        ("--after", "TIME", "", "an ISO 8601 time; by default now"),
        ("--timezone", "ZONE", "", "such as Europe/Berlin"),
    ),
    "tick": Command("schedules", "for cron: start what is due", "* * * * * vsls -C /srv/nightly tick >/dev/null"),
    "serve": Command(
        "schedules",
        "tick in a loop, where there is no cron",
        "vsls serve -d",
        _flag("-d --detach", "go on in the background; the log is .vsls/serve.log"),
        _flag("--stop", "stop this host's serve; a run that it started goes on"),
    ),
    "backfill": Command(
        "schedules",
        "run each window in a range that has no successful run",
        "vsls backfill 2030-01-01 2030-01-31 -n",
        ("first", "FROM", "", "a date or a time"),
        ("last", "TO", "", "a date or a time, inclusive"),
        _PARAMETERS,
        _DRY,
    ),
    "join": Command(
        "runs", "let this host take jobs of the live run", "ssh node2 vsls -C /shared/nightly join", _SLOTS
    ),
    "job": Command(
        "runs",
        "run one job by itself, if its parents have ended",
        "vsls job load",
        ("job", "JOB", "", "its name"),
        ("--token", "TOKEN", "", ""),  # how a Slurm job shows that it is the one that was queued
    ),
}

_GROUPS = {
    "when it breaks": ("resume", "rerun", "kill", "hold", "release"),
    "looking": ("log", "wait", "history", "report", "graph"),
    "writing jobs": ("init", "check", "import", "schema", "completion"),
    "schedules": ("next", "tick", "serve", "backfill"),
    "more hosts": ("join", "job"),
}


def overview() -> str:
    main = "".join(f"  {name:<8} {COMMANDS[name].summary}\n" for name in ("start", "cancel", "status"))
    rest = "".join(f"  {title + ':':<16} {', '.join(names)}\n" for title, names in _GROUPS.items())
    return (
        "usage: vsls [-C DIR] [--version] COMMAND ...\n\n"
        "Runs a chain of jobs. All its state is files: try `ls status`.\n\n"
        f"{main}\n{rest}\nexample: vsls init nightly && cd nightly && vsls start\n"
        "`vsls COMMAND --help` says more. Exit codes: 0 ok, 1 failed, 2 wrong usage or\n"
        "definition, 3 cancelled, 4 busy or not ready."
    )
