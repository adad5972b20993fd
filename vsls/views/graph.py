"""The chain as text, dot and Mermaid."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from vsls.model import Job
from vsls.plan.outline import Node, nodes_of
from vsls.plan.reasons import NOT_YET_KNOWN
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
