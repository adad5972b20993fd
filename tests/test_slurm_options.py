"""What reaches sbatch, and what is refused before. in_labs/ has the tests on a real Slurm."""

import shlex

import pytest

from tests.support import most_at_once


@pytest.fixture
def submitted(chain):
    """Starts the chain with an sbatch that says no. Returns its options for the last job, and its #SBATCH lines."""
    chain.write("bin/sbatch", '#!/bin/sh\nprintf "%s\\n" "$@" >given; cat >script; echo no >&2; exit 1\n')
    (chain / "bin/sbatch").chmod(0o755)
    chain.environment["PATH"] = f"{chain.root}/bin:{chain.environment['PATH']}"

    def start(*parameters):
        chain.run("start", *parameters, code=1)
        given = chain.lines("given")
        lines = [shlex.split(line)[1] for line in chain.lines("script") if line.startswith("#SBATCH")]
        return given[: given.index("--ignore-pbs")], lines

    return start


@pytest.mark.parametrize(
    ("defaults", "own", "wanted"),
    [
        (["-A lab", "--time=5"], ["-t", "9"], ["--account=lab", "--time=9"]),
        (["--mem=1G", "--part=long", "--exclusive"], ["--mem-per-cpu 2G", "-spshort"], None),
        (["-A lab"], "true", ["--account=lab"]),
        ("false", ["--mail-type=END", "--mail-type=FAIL", "-o mine"], ["--mail-type=END", "--mail-type=FAIL"]),
        (
            "true",
            ["--comment", "$P", "--exclusive", "${NONE:-}", "$MORE"],
            ["--comment=-a 1", "--exclusive", "--qos=x"],
        ),
    ],
)
def test_a_jobs_options_are_added_to_the_defaults(chain, submitted, defaults, own, wanted):
    chain.define(f"[master.defaults] | slurm = {defaults} | [a] | NOTE | slurm = {own}")
    wanted = wanted or ["--mem-per-cpu=2G", "--oversubscribe", "--partition=short"]
    assert submitted("P=-a 1", "MORE=-q x")[0] == wanted


def test_sbatch_lines_are_read_as_sbatch_reads_them(chain, submitted):
    lines = ["#SBATCH -p short --mem 1G # why", "", "  # a comment", "##SBATCH -t 1", " #SBATCH -t 2", "#SBATCH -J x"]
    chain.write("a.sh", "\n".join(["#!/bin/sh", *lines, "#SBATCH\t--comment='$a b'", "true", "#SBATCH -t 3"]))
    chain.define('[a] | step = "a.sh" | slurm = "--mem-per-cpu=2G"')
    assert submitted() == (["--mem-per-cpu=2G"], ["--partition=short", "--comment=$a b"])


@pytest.mark.usefixtures("submitted")
@pytest.mark.parametrize(
    "option", ["-M other", "-HMother", "--array 1-5", "--arr=1-5", "--cluster other", "-W", "--hold :"]
)
def test_an_option_that_would_hide_the_job_is_refused_however_it_is_spelled(chain, option):
    chain.write("a.sh", f"#!/bin/sh\n#SBATCH {option}\n")
    chain.define(f'[a] | step = "a.sh" | slurm = true | [b] | NOTE | slurm = "{option}" | [c] | NOTE | slurm = "$P"')
    faults = chain.run("check", f"P={option}", code=2).splitlines()
    assert any("a: #SBATCH in a.sh: " in fault for fault in faults)
    assert sum("can't be used" in fault or "expected sbatch options" in fault for fault in faults) == 3


@pytest.mark.usefixtures("submitted")
def test_so_is_its_variable_and_one_that_only_an_item_brings(chain):
    chain.write("list", "--array=1-5\n").define('[a] | NOTE | each_line = "list" | slurm = ["$VSLS_ITEM"]')
    assert "SBATCH_CLUSTERS can't be used" in chain.run("start", env={"SBATCH_CLUSTERS": "other"}, code=2)
    assert "can't be used" in chain.run("start", code=1)
    assert not chain.lines("given")


def test_a_job_with_nothing_to_run_needs_no_slurm(chain):
    chain.define('[master.defaults] | slurm = true | [a] | [b] | after = "a"').run("start")
    assert chain.markers() == {f"{job}_{kind}" for job in ("a", "b", "master") for kind in ("start", "end")}


def test_a_local_run_needs_no_slurm_and_stays_local(chain):
    chain.define('[a] | NOTE | each_line = "list" | slurm = true | host = "login*" | [b] | NOTE | slurm = "-t 5"')
    chain.write("list", "x\n").write("fail/a.x").run("start", "--local", code=1)
    (chain / "fail/a.x").unlink()
    chain.run("resume")
    assert sorted(chain.begun()) == ["a.x", "a.x", "b"] and "a.x_queued" not in chain.markers()


@pytest.mark.parametrize(("setting", "tasks", "slots"), [("", "0", 2), ("", "4,5", 1), ("slots = 3", "0", 3)])
def test_in_an_allocation_slots_are_its_cpus(chain, setting, tasks, slots):
    chain.define(f'[master] | {setting} | [a] | GATE | each = "1..4"')
    master = chain.spawn("start", env={"SLURM_CPUS_ON_NODE": "2", "SLURM_GTIDS": tasks})
    chain.began(*(f"a.{item + 1}" for item in range(slots)))
    assert chain.reason("a.4") == "waiting for a slot"
    chain.open()
    master.ends()
    assert most_at_once(chain.lines()) == slots


def test_env_is_expanded_anew_for_each_attempt(chain):
    chain.define("""[a] | env = { HEAP = "${VSLS_ATTEMPT}g" } | retries = 1 | run = 'echo $HEAP >>heaps; false'""")
    chain.run("start", code=1)
    assert chain.lines("heaps") == ["1g", "2g"]
