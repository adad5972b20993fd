"""Each feature through both interfaces, small and at ten times the size."""

from __future__ import annotations

from collections.abc import Iterator

from tools.bench.common import HEAD, VSLS, ZIPAPP, graph_of, show, table_of, timed, toml_of, workplace

SIZES = (200, 2000)
STEP = 'step = "step.sh"\nargs = "$VSLS_JOB"\n'
COMMANDS = ("start -n", "check", "graph", "report", "status", "status --json", "status --check", "log j1", "history j1")


def chains(size: int) -> dict[str, dict[str, str]]:
    """Each has `size` steps."""

    def with_defaults(keys: str, settings: str = "") -> dict[str, str]:
        text = toml_of(graph_of("independent", size)).replace(HEAD, HEAD + settings)
        return {"jobs/all.toml": f"{text}[master.defaults]\n{keys}\n", "vars": "A=1\nB=$A/2\n"}

    def listed(text: str, items: int = size, header: str = "") -> dict[str, str]:
        rows = "".join(f"{n}" + f",name {n},in/{n}.fq" * bool(header) + "\n" for n in range(items))
        return {"jobs/all.toml": HEAD + text, "list": header + rows}

    own_files = {f"jobs/{job}.toml": table_of(job, up) for job, up in graph_of("random", size).items()}
    from_list = f'[a]\n{STEP}each_line = "list"\n'
    return {
        "one file for each job": {"jobs/master.toml": HEAD, **own_files},
        "wide fan-in": {"jobs/all.toml": toml_of(graph_of("fan-in", size))},
        "`run` texts": {"jobs/all.toml": HEAD + "".join(f'[j{n}]\nrun = "echo {n} >>ledger"\n' for n in range(size))},
        "an `env_file`, `ok_exit` and `retries`": with_defaults('env_file = "vars"\nok_exit = 24\nretries = 1'),
        "`wait_for`": with_defaults('wait_for = "vars"'),
        "one `lock`": with_defaults('lock = "db"'),
        "one `flock`": with_defaults('flock = "db"'),
        "a `capacity` of 3": with_defaults('lock = "gpu"', "capacity = { gpu = 3 }\n"),
        "`weight = 2`": with_defaults("weight = 2"),
        "`each`": listed(f'[a]\n{STEP}each = "1..{size}"\n'),
        "`each_line`": listed(from_list),
        "`each_line`, `parallel = 3`": listed(f"{from_list}parallel = 3\n"),
        "`each_row`": listed(f'[a]\n{STEP}each_row = "list"\n', header="id,name,reads\n"),
        "`each_of`": listed(f'{from_list}[b]\n{STEP}each_of = "a"\n', size // 2),
        "lists of four": listed("".join(from_list.replace("[a]", f"[t{n}]") for n in range(size // 4)), 4),
    }


def times(program: list[str], size: int) -> Iterator[tuple[str, float]]:
    for name, files in chains(size).items():
        with workplace(files) as folder:
            yield f"`start`, {name}", timed([*program, "start"], folder)
            assert len(ledger := (folder / "ledger").read_text().split()) == len(set(ledger)) == size
    text = toml_of(graph_of("random", size)) + '[last]\nrun = "[ -e fixed ]"\nafter = "j*"\n'
    with workplace({"jobs/all.toml": text}) as folder:
        yield "`start`, random graph", timed([*program, "start"], folder, code=1)
        (folder / "fixed").touch()
        yield "`resume` of its last job", timed([*program, "resume"], folder)
        yield "`start` of its next run", timed([*program, "start"], folder)
        for command in COMMANDS:
            yield f"`{command}`", timed([*program, *command.split()], folder)
    crontab = "".join(f"{n % 60} {n % 24} * * * /bin/echo {n}\n" for n in range(size // 10))
    with workplace({"crontab": crontab, "new/.keep": ""}) as folder:
        yield (
            "`import` of a tenth as many cron lines",
            timed([*program, "-C", "new", "import", folder / "crontab"], folder),
        )


def main() -> None:
    cases = [[dict(times(program, size)) for program in (VSLS, ZIPAPP)] for size in SIZES]
    rows = [[name, *(" / ".join(f"{way[name]:.2f}" for way in ways) for ways in cases)] for name in cases[0][0]]
    show("Seconds, installed / zipapp", ["jobs", *(f"{size:,}" for size in SIZES)], rows)
