"""The graph as people draw it: one node for each table, however many items it has."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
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


def nodes_of(jobs: Sequence[Job]) -> list[Node]:
    """By stage."""
    users = Counter(parent for job in jobs for parent in job.parents)
    nodes: dict[str, Node] = {}
    stands_for: list[Sequence[str]] = []
    for at, job in enumerate(jobs):
        parents = {name: None for parent in job.parents for name in stands_for[parent]}
        name = job.table or job.name
        if not job.table and not (is_glob(name) and users[at] > 1 and len(parents) * users[at] > _MOST_GLOB_EDGES):
            stands_for.append(list(parents))
            continue
        stands_for.append([name])
        node = nodes.get(name) or Node(name, job.spec, [], {}, 0)
        node.jobs.extend([at] if job.table else [])
        parents.pop(name, None)
        node.parents.update(parents)
        stage = max((nodes[parent].stage + 1 for parent in parents), default=0)
        nodes[name] = node._replace(stage=stage) if stage > node.stage else node
    return sorted(nodes.values(), key=lambda node: node.stage)
