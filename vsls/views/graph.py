"""The chain as text, dot and Mermaid, and the plan of a dry run."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from vsls.model import Definitions, Job, Recipe, Run
from vsls.plan.marks import END, HOLD, MASTER, SKIP, START, marker_name
from vsls.plan.outline import Node, nodes_of
from vsls.plan.plan import Plan
from vsls.plan.reasons import NOT_YET_KNOWN, Reasons
from vsls.plan.rule import State
from vsls.text import counted, printable, some_of
from vsls.views.terminal import columns


def label(node: Node, jobs: Sequence[Job], listed: Mapping[str, int]) -> str:
    """`listed` has the number of items that each table has got in the current run."""
    if node.spec.unlisted:
        known = f"{counted(listed[node.name], 'item')} in this run" if node.name in listed else NOT_YET_KNOWN
        return f"{node.name} ({known})"
    has_items = node.jobs and jobs[node.jobs[0]].item is not None
    return f"{node.name} ({counted(len(node.jobs), 'item')})" if has_items else node.name


def as_text(jobs: Sequence[Job], listed: Mapping[str, int]) -> list[str]:
    rows, stage = [], -1
    for node in nodes_of(jobs):
        after = f"after {some_of(list(node.parents), 20)}" if node.parents else ""
        rows.append(
            (str(node.stage + 1) if node.stage != stage else "", label(node, jobs, listed), after + _remark(node, jobs))
        )
        stage = node.stage
    return columns(rows)


def _remark(node: Node, jobs: Sequence[Job]) -> str:
    undoes = jobs[node.jobs[0]].undoes if node.jobs else None
    if undoes is not None:
        return f" (undoes {jobs[undoes].table or jobs[undoes].name})"
    return {"failure": " (on failure)", "always": " (always)"}.get(node.spec.when, "")


def as_dot(jobs: Sequence[Job], listed: Mapping[str, int]) -> list[str]:
    def quoted(text: str) -> str:
        return '"{}"'.format(printable(text).replace("\\", "\\\\").replace('"', '\\"'))

    lines = ["digraph vsls {", "  rankdir=LR;", "  node [shape=box, style=rounded];"]
    for node in nodes_of(jobs):
        lines.append(f"  {quoted(node.name)} [label={quoted(label(node, jobs, listed))}];")
        style = "" if node.spec.when == "success" else f' [style=dashed, label="{node.spec.when}"]'
        lines += [f"  {quoted(parent)} -> {quoted(node.name)}{style};" for parent in node.parents]
    return [*lines, "}"]


def as_mermaid(jobs: Sequence[Job], listed: Mapping[str, int]) -> list[str]:
    # Numbered, because a job may well be called "end", which Mermaid reserves.
    nodes = nodes_of(jobs)
    ids = {node.name: f"n{at}" for at, node in enumerate(nodes)}
    lines = ["flowchart LR"]
    for node in nodes:
        text = "".join(
            char if char.isalnum() or char in " _-.,()" else f"#{ord(char)};" for char in label(node, jobs, listed)
        )
        lines.append(f'  {ids[node.name]}["{text}"]')
        arrow = "-->" if node.spec.when == "success" else f"-. {node.spec.when} .->"
        lines += [f"  {ids[parent]} {arrow} {ids[node.name]}" for parent in node.parents]
    return lines


def dry_run(run: Run, definitions: Definitions, holds: Collection[str]) -> list[str]:
    """Plays the plan through as if every job succeeded and every hold were released."""
    rows, stage, plan = [], 0, Plan(definitions, ())
    while due := [at for at in sorted(plan.take_changes()) if plan.states[at] in (State.READY, State.TO_SKIP)]:
        stage += 1
        reasons, markers = Reasons(plan), []
        for at in due:
            job = plan.jobs[at]
            if plan.states[at] == State.TO_SKIP:
                rows.append((str(stage), "skip", job.name, reasons.of(at)))
                markers.append(marker_name(job.name, SKIP))
            else:
                holders = (name for name in (job.name, job.table, MASTER) if name in holds)
                some = "(only some of its items) " * (job.name in definitions.choices)
                held = next((f"(held by {marker_name(name, HOLD)})" for name in holders), "")
                rows.append(
                    (
                        str(stage),
                        "run",
                        job.name,
                        f"{_what(job, definitions.recipes.get(job.name))} {some}{held}".strip(),
                    )
                )
                markers += [marker_name(job.name, START), marker_name(job.name, END)]
        plan.update(markers)
    rows += [("", "skip", name, "end_after is reached first") for name in plan.named(State.STOPPED)]
    window = [f"window {run.window_start} to {run.window_end}"] if run.on_schedule else []
    return [*window, *columns(rows), "nothing was run"]


def _what(job: Job, recipe: Recipe | None) -> str:
    spec = recipe.spec._replace(wait_for=[*job.spec.wait_for, *recipe.spec.wait_for]) if recipe else job.spec
    first_line, _, more = spec.run.strip().partition("\n")
    parts = [
        " ".join([spec.step or first_line + " ..." * bool(more), *spec.args]).strip(),
        recipe and f"({recipe.key} {recipe.source}: {NOT_YET_KNOWN})",
        spec.wait_for and f"(waits for {some_of(spec.wait_for)})",
        spec.only_if and "(if only_if agrees)",
        spec.host and f"(on {some_of(spec.host)})",
        spec.slurm is not None and "(on Slurm)",
    ]
    return " ".join(str(part) for part in parts if part)
