import pytest
import tomli

JOB = """#!/bin/bash
jobname="{name}"
stepscript="/step/{name}.sh"   # its work
schedulerdir="/where/it/used/to/be"
{extra}
while {tests}; do
    if [ -e "${{schedulerdir}}/status/master_cancel" ]; then exit 1; fi
    sleep 1
done
touch "${{schedulerdir}}/status/${{jobname}}_start"
. "${{schedulerdir}}${{stepscript}}"
touch "${{schedulerdir}}/status/${{jobname}}_end"
"""
STEP = """#!/usr/bin/python3
false; echo "$unset_variable" >/dev/null; false | true
[[ -n bash ]] && echo "$jobname $schedulerdir $PWD $DB" >>"$schedulerdir/ledger"
return 0
"""


def waits_for(*parents):
    return " || \\\n      ".join(f'[ ! -e "${{schedulerdir}}/status/{parent}_end" ]' for parent in parents) or "false"


@pytest.fixture
def old(make_chain):
    tree = make_chain("old $tree")
    graph = {"one": [], "two.a": ["one"], "two-b": ["one"], "three": ["two.a", "two-b"]}
    for name, parents in graph.items():
        tree.write(f"job/{name}.sh", JOB.format(name=name, tests=waits_for(*parents), extra=""))
        tree.write(f"step/{name}.sh", STEP)
    launches = "".join(f"nohup ${{schedulerdir}}/job/{name}.sh >/dev/null 2>&1 &\n" for name in (*graph, "end"))
    tree.write("job/chain.sh", f"#!/bin/bash\n{launches}# nohup ${{schedulerdir}}/job/retired.sh &\n")
    tree.write(
        "job/end.sh", f'while {waits_for("three")}; do sleep 1; done\ntouch "${{schedulerdir}}/status/master_end"\n'
    )
    tree.write("job/master.sh", "exittimeout=720\nsleepsecond=5\n")
    return tree


@pytest.mark.parametrize(
    "saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")], ids=["clean", "BOM and CRLF"]
)
def test_an_imported_tree_runs_its_steps_as_before(chain, old, saved):
    for script in (old / "job").iterdir():
        script.write_bytes(saved(script.read_text()).encode())
    text = chain.run("import", old.root)
    assert "not carried over" not in text
    assert "blocks its children" in text
    tables = tomli.loads((chain / "jobs/chain.toml").read_text())
    assert tables["master"] == {"end_after": "three", "timeout": "3600s"}
    assert tables["three"]["after"] == ["two_a", "two-b"]
    chain.run("start")
    names = [line.split()[0] for line in old.lines()]
    assert (names[0], sorted(names[1:3]), names[3]) == ("one", ["two-b", "two.a"], "three")
    assert old.lines()[0] == f"one {old.root} {old.root}/job "


def test_lines_that_cannot_be_carried_over_are_named_and_never_run(chain, old):
    extra = "export DB=prod\nSTAMP=$(touch ran)\nulimit -v 1000"
    old.write("job/one.sh", JOB.format(name="one", tests=waits_for("partner"), extra=extra))
    old.write("job/retired.sh")
    old.write("job/chain.sh", (old / "job/chain.sh").read_text() + "mail -s started root\n")
    text = chain.run("import", old.root)
    for expected in (
        "job/one.sh:6: not carried over: STAMP=",
        "job/one.sh:7:",
        "job/chain.sh:8:",
        "job/retired.sh",
        "partner_end",
    ):
        assert expected in text
    assert not list(chain.root.parent.rglob("ran"))
    old.write("status/partner_end")
    chain.run("start")
    assert old.lines()[0].endswith(" prod")


def test_a_tree_can_be_imported_in_place_and_then_moved(old, make_chain):
    old.write("status/one_end")
    old.run("import", ".")
    moved = make_chain("moved")
    old.root.replace(moved.root)
    moved.run("start")
    assert len(moved.lines()) == 4


def test_import_overwrites_nothing_and_writes_nothing_of_a_bad_tree(chain, old):
    old.write("job/one.sh", JOB.format(name="one", tests=waits_for("three"), extra=""))
    assert "cycle" in chain.run("import", old.root, code=2)
    assert "nowhere: No such file" in chain.run("import", "nowhere", code=2)
    assert "chain.sh: No such file" in chain.run("import", chain.scratch, code=2)
    assert not (chain / "jobs").exists()
    old.write("job/one.sh", JOB.format(name="one", tests="false", extra=""))
    assert "exists" in chain.define("[mine]").run("import", old.root, code=2)
    assert chain.lines("jobs/chain.toml") == ["[mine]"]
