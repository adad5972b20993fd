"""More shapes at 100,000 jobs."""

from __future__ import annotations

from tools.bench.common import graph_of, show, start_watched, toml_of, workplace
from tools.bench.features import chains
from tools.bench.past import add_durations

SIZES = (2000, 100_000)


def costs(size: int) -> dict[str, str]:
    others, found = chains(size), {}
    shapes = {
        **{shape: {"jobs/all.toml": toml_of(graph_of(shape, size))} for shape in ("independent", "line")},
        **{name: others[name] for name in ("`each`", "`each_line`", "`each_row`", "lists of four")},
    }
    for name, files in shapes.items():
        with workplace(files) as folder:
            add_durations(folder, [f"{'a.' if 'each' in name else 'j'}{number}" for number in range(size)])
            seconds, megabytes = start_watched(folder, size)
        found[name] = f"{seconds / size * 1e6:.0f} µs, {megabytes:.0f} MB"
    return found


def main() -> None:
    small, large = map(costs, SIZES)
    rows = ([name, small[name], large[name]] for name in small)
    show("Time for each job, and the master's peak memory", ["jobs", *(f"{size:,}" for size in SIZES)], rows)
