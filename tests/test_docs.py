"""The manual and the examples work as written. in_labs/test_slurm.py runs the pages that use Slurm on a real one."""

import os
import re
import shutil
import sys
from itertools import chain as concatenated

import pytest

from tests.pages import PAGES, run_page
from tests.support import ROOT
from vsls.cli.main import COMMANDS
from vsls.config.keys import JOB_KEYS, MASTER_KEYS, NOTIFIER_KEYS


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.startswith("docs") and "```" in (ROOT / page).read_text()]
)
def test_a_page_of_the_manual_works_as_written(chain, page):
    chain.run("init")
    assert "+ vsls" in run_page(chain, page)


def test_the_readme_works_as_written_on_a_fresh_clone(make_chain, checkout):
    chain = make_chain("checkout")
    chain.environment["PATH"] = os.environ["PATH"].replace(os.path.dirname(sys.executable), "/nonexistent")
    shown = run_page(chain, "README.md")
    assert "job3_end" in shown
    assert (checkout / "dist/vsls.pyz").exists()
    assert os.popen(f"git -C {checkout} status --porcelain").read() == ""


def example(chain, name):
    shutil.copytree(
        ROOT / "examples" / name,
        chain.root,
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns("work", "runs", "status", ".vsls"),
    )
    return chain


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("backup", "the restored copy is the same"),
        ("nightly-load", "12 regions, 1200 sales"),
        ("cluster", "a1\t83\t180"),
    ],
)
def test_an_example_works_as_written(chain, name, expected):
    assert expected in run_page(example(chain, name), f"examples/{name}/README.md")


def test_the_backup_is_full_on_sunday_and_else_incremental_and_restores_what_changed(chain):
    example(chain, "backup").write("data/.hidden/x")
    kinds = []
    for day, change in (("03", "a/one"), ("04", "it's [b]/two"), ("05", "a/three")):  # Friday to Sunday
        chain.write(f"data/{change}", day)
        if day == "04":
            (chain / "data/a/one").rename(chain / "data/a/moved")
        chain.run("start", "SOURCE=data", "--date", f"2025-01-{day}")
        kinds.append("incremental" in chain.log("archive.a"))
    assert kinds == [False, True, False]


def test_the_nightly_load_sends_its_digest(chain):
    example(chain, "nightly-load").run("tick", now="2030-01-31T12:00+00:00")
    chain.run("tick", now="2030-02-01T00:05+00:00")
    assert "no runs" in chain.lines("work/digest-2030-01.txt")[0]


def test_the_manual_names_every_key_and_command_and_its_links_lead_somewhere():
    manual = "".join((ROOT / page).read_text() for page in PAGES)
    for name in concatenated(JOB_KEYS, MASTER_KEYS, NOTIFIER_KEYS, COMMANDS):
        assert re.search(rf"`{name}[` ]", manual), name
    for page in [*PAGES, "README.md"]:
        for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
            path = (ROOT / page).parent / target if target else ROOT / page
            assert path.exists(), (page, target)
            assert not anchor or f"# {anchor.replace('-', ' ')}\n" in path.read_text().lower(), (page, anchor)
