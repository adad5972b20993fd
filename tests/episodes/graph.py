"""A random chain that mixes every option of a job. A new option belongs in `_options`."""

import json
import sys
from pathlib import Path

STEP = str(Path(__file__).with_name("step.py"))


def _list_file(chain, name, key, items):
    if key == "each_file":
        for item in items:
            chain.write(f"lists/{name}/{item}")
        return {key: f"lists/{name}/*"}
    if key == "each_of":
        return {}
    chain.write("lists/.part", "id\n" * (key == "each_row") + "\n".join(items))
    (chain / "lists/.part").replace(chain / f"lists/{name}")
    return {key: f"lists/{name}"}


class Graph:
    def __init__(self, rng, side, hosts=(), slurm=False):
        self.rng, self.side, self.hosts, self.slurm = rng, side, hosts, slurm
        self.slots = rng.randint(1, 4)
        self.tables = {}
        for number in range(rng.randint(5, 8)):
            self._add(f"j{number}", rng.sample(sorted(self.tables), min(len(self.tables), rng.choice([0, 1, 1, 2]))))
        for number in range(rng.randint(1, 2)):
            self._add_pair(number)
        for number in range(2):
            self._add(f"last{number}", rng.sample(sorted(self.tables), 2))
        self.end_after = [rng.choice(sorted(self.tables))] if rng.random() < 0.1 else []
        self.first_parents = {job: self.parents(job) for job in self.jobs()}
        self.edited = set()

    def _add(self, name, after, **fixed):
        self.tables[name] = {"after": after, **self._options(after, plain=bool(fixed)), **fixed}
        table = self.tables[name]
        if "each" in table and (same := [up for up in after if self.tables[up].get("each") == table["each"]]):
            table["after"] = [f"{up}.$VSLS_ITEM" if up == same[0] else up for up in after]
            if self.rng.random() < 0.5:
                table["by"], table["each_of"] = "each_of", same[0]

    def _options(self, after, plain):
        rng = self.rng
        choices = [
            {"retries": rng.randint(1, 2), "retry_delay": 0.01},
            {"rerun_lost": True},
            {"lock": rng.choice(["x", "y", "./locks/z"])},
            {"lock": "pool"},
            {"weight": rng.randint(2, 5)},
            {"flock": rng.choice(["x.lock", "y.lock"])},
            {"timeout": 600},
            {"ok_exit": 24, "env": {"EXIT": 24}},
            {"cwd": "jobs", "env_file": "nap.env"},
            {"only_if": "true"},
            {"wait_for": "nap.env", "wait_stable": 0.01, "wait_timeout": 600},
            *[{"host": host} for host in self.hosts[:1]],
        ]
        if not plain:
            choices += [{"each": ["a", "b"]}, {"each": ["a", "b", "c"], "parallel": 2}, {"only_if": "false"}]
            choices += [{"each": ["a", "b"], "by": key} for key in ("each_file", "each_line", "each_row") * 2]
            choices += [{"when": "always"}, *[{"when": "failure"}, {"wait_for": f"{self.side}/arrived"}] * bool(after)]
        options = {key: value for chosen in rng.sample(choices, rng.randint(0, 3)) for key, value in chosen.items()}
        if options.get("when") == "always" and "arrived" in options.get("wait_for", ""):
            del options["when"]  # it would hold up the end of a cancelled run
        if self.slurm and rng.random() < 0.6:
            options["slurm"] = rng.choice([True, ["--time=1$VSLS_ATTEMPT"]])
        options["env"] = {**options.get("env", {}), "NAP": rng.choice([0, 0, 0.02, 0.15, 0.4])}
        return options

    def _add_pair(self, number):
        rng, earlier = self.rng, sorted(self.tables)
        self._add(f"stop{number}", rng.sample(earlier, rng.randint(0, 1)), args=[])
        self._add(f"work{number}", [f"stop{number}", *rng.sample(earlier, rng.randint(0, 1))], when="success")
        if rng.random() < 0.3:
            self.tables[f"work{number}"].update(each=["a", "b"], by="each_line")
        self._add(f"undo{number}", [f"work{number}"], undoes=f"stop{number}")

    def edit(self):
        """A new parent, or a new item."""
        name = self.rng.choice(sorted(self.tables))
        table = self.tables[name]
        if "each" in table and not any("$" in up for up in table["after"]):
            table["each"] = [*table["each"], f"n{len(table['each'])}"]
            for other, keys in self.tables.items():
                if "each_of" in keys:
                    keys["each"] = self.tables[keys["each_of"]]["each"]
                    self.edited.add(other)
        else:
            self._add(new := f"new{len(self.tables)}", [], when="success")
            table["after"] = [*table["after"], new]
        self.edited.add(name)

    def write(self, chain, settings):
        """A table's "by" is the key through which vsls is to find its "each"."""

        def line(key, value):
            inline = isinstance(value, dict) and ", ".join(f"{name} = {text}" for name, text in value.items())
            return f"{key} = {{ {inline} }}" if inline else f"{key} = {json.dumps(value)}"

        has_pool = any(table.get("lock") == "pool" for table in self.tables.values())
        lines = [f"[master] | grace = 1 | end_after = {self.end_after}", "capacity = { pool = 2 }" * has_pool, settings]
        for name, table in self.tables.items():
            keys = {**table, "step": sys.executable, "args": ["-IS", STEP, str(self.side)]}
            if by := keys.pop("by", None):
                keys.update(_list_file(chain, name, by, keys.pop("each")))
                keys["after"] = [up for up in keys["after"] if up != f"{keys.get('each_of')}.$VSLS_ITEM"]
            lines += [f"[{name}]", *(line(*pair) for pair in keys.items())]
        chain.define(" | ".join(lines))

    def table(self, job):
        return self.tables[job.partition(".")[0]]

    def jobs(self, name=None):
        if name is None:
            return [job for table in self.tables for job in self.jobs(table)]
        return (
            [f"{name}.{item}" for item in self.tables[name]["each"]] if "each" in self.tables.get(name, ()) else [name]
        )

    def parents(self, job):
        table = self.table(job)
        names = [*table["after"], *filter(None, [table.get("undoes")])]
        return {parent for name in names for parent in self.jobs(name.replace("$VSLS_ITEM", job.partition(".")[2]))}

    def lineage(self, job):
        """The job and all above it."""
        return {job}.union(*map(self.lineage, self.parents(job)))

    def is_always(self, job):
        return self.table(job).get("when") == "always" or "undoes" in self.table(job)

    def is_ordinary(self, job):
        """Neither it nor a job above it cleans up."""
        return not any(self.is_always(up) or self.table(up).get("when") == "failure" for up in self.lineage(job))
