"""The graph as people draw it: one node for each table, however many items it has."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from vsls.model import Job, Spec
from vsls.text import is_glob

_MOST_GLOB_EDGES = 100  # beyond this a glob is drawn as a node of its own


class Node(NamedTuple):
    name: str
    spec: Spec
    jobs: list[int]  # none for a glob
    parents: dict[str, None]
    stage: int  # 0 without parents, else one more than the latest parent's


def nodes_of(jobs: Sequence[Job], order: Iterable[int] | None = None) -> list[Node]:
    """By stage. `order` has the parents first, where `jobs` does not."""
    users = Counter(parent for job in jobs for parent in job.parents)
    nodes: dict[str, Node] = {}
    stands_for: list[Sequence[str]] = [()] * len(jobs)
    for at in order or range(len(jobs)):
        job = jobs[at]
        parents = {name: None for parent in job.parents for name in stands_for[parent]}
        name = job.table or job.name
        if not job.table and not (is_glob(name) and users[at] > 1 and len(parents) * users[at] > _MOST_GLOB_EDGES):
            stands_for[at] = list(parents)
            continue
        stands_for[at] = [name]
        node = nodes.get(name) or Node(name, job.spec, [], {}, 0)
        node.jobs.extend([at] if job.table else [])
        parents.pop(name, None)
        node.parents.update(parents)
        stage = max((nodes[parent].stage + 1 for parent in parents), default=0)
        nodes[name] = node._replace(stage=stage) if stage > node.stage else node
    return sorted(nodes.values(), key=lambda node: node.stage)
