"""The shape of the package, as docs/architecture.md describes it."""

import ast
import re
from graphlib import TopologicalSorter

import pytest

from tests.support import ROOT
from vsls.plan.marks import KINDS

DOC = (ROOT / "docs/architecture.md").read_text()
LAYERS = [*re.findall(r"(?m)^\| `(\w+)/` \|", DOC), "model", "errors", "text"]
HEAVY = {"psutil", "filelock", "cronsim", "zoneinfo", "hashlib", "difflib"}
PURE = {
    "__future__",
    "bisect",
    "collections",
    "cronsim",
    "datetime",
    "functools",
    "heapq",
    "fnmatch",
    "itertools",
    "math",
    "re",
    "typing",
}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text())
    for path in ROOT.glob("vsls/**/*.py")
    if not path.name.startswith("__")
}


def imports(node):
    for found in ast.walk(node):
        if isinstance(found, ast.Import):
            yield from (name.name for name in found.names)
        elif isinstance(found, ast.ImportFrom):
            names = (f"{found.module}.{name.name}" for name in found.names)
            yield from (name if name in MODULES else found.module for name in names)


def layer(module):
    return module.split(".")[1]


def test_imports_point_down_and_go_in_no_circle():
    uses = {module: MODULES.keys() & imports(tree) for module, tree in MODULES.items()}
    assert {layer(module) for module in MODULES} == set(LAYERS)
    assert not [(a, b) for a in uses for b in uses[a] if LAYERS.index(layer(b)) < LAYERS.index(layer(a))]
    TopologicalSorter(uses).prepare()


def test_only_heavy_libraries_are_imported_inside_functions():
    for module, tree in MODULES.items():
        functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
        assert {name for function in functions for name in imports(function)} <= HEAVY, module
    by_name = {module for module, tree in MODULES.items() if "importlib" in imports(tree)}
    assert {module for module in by_name if layer(module) != "cli"} <= {"vsls.notify.delivery", "vsls.scheduler.serve"}


@pytest.mark.parametrize(
    ("folder", "also"), [("plan", ""), ("times", ""), ("views", "html shlex statistics vsls.state.report")]
)
def test_decisions_and_views_touch_neither_files_nor_the_clock(folder, also):
    for module, tree in MODULES.items():
        if layer(module) == folder:
            for name in set(imports(tree)) - {*also.split(), "vsls"}:
                is_ours = name in MODULES and layer(name) in (folder, "plan", "times", "model", "errors", "text")
                assert is_ours or name.partition(".")[0] in PURE, (module, name)
            assert not re.search(r"\b(open|print|now|today)\(", ast.unparse(tree)), module


def test_shared_files_know_nothing_of_jobs():
    ours = {name for module, tree in MODULES.items() if layer(module) == "sharedfs" for name in imports(tree)}
    assert not [name for name in ours if name.startswith(("vsls.plan", "vsls.state"))]


def test_markers_are_spelled_in_one_place():
    spelling = re.compile(rf"(^|\bmaster)_({'|'.join(KINDS)})\b")
    for module, tree in MODULES.items():
        if module != "vsls.plan.marks" and layer(module) != "importers":  # those read another program's markers
            docs = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
            texts = [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and node not in docs]
            assert not [text for text in texts if isinstance(text, str) and spelling.search(text)], module


def test_the_walk_through_a_job_stays_short():
    walk = DOC.partition("## One job")[2].partition("\n## ")[0]
    files = set(re.findall(r"\(\.\./(vsls/[\w/]+\.py)\)", walk))
    assert len(files) == len(set(re.findall(r"\w+\.py", walk))) <= 8
    assert 500 < sum(len((ROOT / file).read_text().splitlines()) for file in files) <= 1250
