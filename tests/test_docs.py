"""The manual and the examples work as written. in_labs/test_slurm.py runs the pages that use Slurm on a real one."""

import os
import re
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


@pytest.mark.long
def test_the_readme_works_as_written_on_a_fresh_clone(make_chain, checkout):
    chain = make_chain("checkout")
    chain.environment["PATH"] = os.environ["PATH"].replace(os.path.dirname(sys.executable), "/nonexistent")
    shown = run_page(chain, "README.md")
    assert "job3_end" in shown
    assert (checkout / "dist/vsls.pyz").exists()
    assert os.popen(f"git -C {checkout} status --porcelain").read() == ""


def test_the_manual_names_every_key_and_command_and_its_links_lead_somewhere():
    manual = "".join((ROOT / page).read_text() for page in PAGES)
    for name in concatenated(JOB_KEYS, MASTER_KEYS, NOTIFIER_KEYS, COMMANDS):
        assert re.search(rf"`{name}[` ]", manual), name
    for page in [*PAGES, "README.md"]:
        for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
            path = (ROOT / page).parent / target if target else ROOT / page
            assert path.exists(), (page, target)
            assert not anchor or f"# {anchor.replace('-', ' ')}\n" in path.read_text().lower(), (page, anchor)
