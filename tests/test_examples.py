"""The examples do what their pages say."""

import shutil
import sqlite3

import pytest

from tests.pages import run_page
from tests.support import ROOT, call, until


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
        ("cluster", "s3 skin "),
        ("databases", "restored 100 rows"),
        ("inbox", "initech.csv can't be loaded"),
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


def test_the_cluster_does_only_the_work_that_its_sheet_has_gained(chain):
    example(chain, "cluster").run("start")
    assert len(chain.lines("jobs/samples.toml")) <= 26
    chain.write("samples.csv", "Sample,Tissue,Reads\ns1,liver,reads/s1.tsv\ns3,skin,reads/s3.tsv\n")
    ran = {line.split()[1] for line in chain.run("resume").splitlines() if line.startswith("done")}
    assert ran == {"count.s3.chr1", "count.s3.chr2", "count.s3.chrX", "gather.s3", "merge"}
    bases = {name: (chain / f"reads/{name}.tsv").read_text() for name in ("s1", "s3")}
    gc = {name: text.count("G") + text.count("C") for name, text in bases.items()}
    assert chain.lines("work/gc.txt") == [f"s1 liver {gc['s1']} 240", f"s3 skin {gc['s3']} 240"]


def test_old_dumps_are_pruned_only_when_all_new_ones_restore(chain):
    call("python3", "make-samples.py", cwd=example(chain, "databases").root)
    chain.run("start", "SETS=1")
    chain.write("work/live/broken.db", "this is no database" * 100).run("start", "SETS=1", code=1)
    assert len(list(chain.root.glob("work/dumps/*"))) == 2 and chain.states()["verify.shop.db"] == "done"
    (chain / "work/live/broken.db").write_bytes(b"")
    chain.run("resume")
    assert [path.name for path in chain.root.glob("work/dumps/*")] == [chain.status()["run"]]


def orders(chain):
    return sorted(order for (order,) in sqlite3.connect(chain / "work/orders.db").execute("SELECT id FROM orders"))


@pytest.mark.long
def test_the_inbox_waits_for_an_upload_and_loads_nothing_twice_after_a_crash(chain):
    example(chain, "inbox").write("work/in/whole.csv", "order,cents\nW,1\n").write("work/in/half.csv", "order,cents\n")
    chain.run("hold", "archive"), chain.run("start", "-d")
    with open(chain / "work/in/half.csv", "a") as upload:
        until(lambda: print(file=upload, flush=True) or "load.whole_end" in chain.markers())
        assert "check.half_start" not in chain.markers()
        print("H,2", file=upload)
    chain.shows("load.half_end")
    chain.kill_everything()
    chain.run("release", "archive"), chain.run("start")
    assert orders(chain) == ["H", "W"] and not list(chain.root.glob("work/in/*"))
    assert len(list(chain.root.glob("work/done/*/*.csv"))) == 2


def test_a_bad_file_is_set_aside_and_loaded_once_it_is_mended(chain):
    example(chain, "inbox").write("work/in/bad.csv", "order,cents\nB,x\n").run("start", code=1)
    assert [path.name for path in chain.root.glob("work/*/*/*.csv")] == ["bad.csv"]
    chain.write("work/in/bad.csv", "order,cents\nB,1\n").run("resume")
    assert orders(chain) == ["B"] and chain.states()["set-aside.bad"] == "skipped"
