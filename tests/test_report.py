import html
import json
import os
import re
import shutil
import subprocess

import pytest

from tests.support import require

MARKUP = "</pre><img src=x onerror=alert(1)><script>document.title='pwned'</script>"
PROBE = """<script>onload = () => document.body.textContent = JSON.stringify({
    foreign: document.querySelectorAll("body img, body script, link, iframe").length,
    overflows: document.documentElement.scrollWidth > innerWidth,
    tallest_row: Math.max(...[...document.querySelectorAll("tr")].map(row => row.offsetHeight)),
    height: document.body.scrollHeight,
    background: getComputedStyle(document.body).backgroundColor,
    critical: [...document.querySelectorAll(".critical")].map(bar => bar.title.split(":")[0]),
    text: document.body.textContent,
})</script>"""


def in_chromium(chain, *flags):
    """What the page looks like to a script that the test adds."""
    require(shutil.which("chromium"), "chromium")
    chain.run("report", "-o", "report.html")
    page = (chain / "report.html").read_text()
    assert not re.search(r"(src|href)=[\"']|url\((?!#)|@import|<script", page)
    chain.write("probed.html", re.sub("<meta http-equiv[^>]*>", PROBE, page))
    quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    quiet += " --disable-component-update --disable-sync"
    command = [
        "chromium",
        *quiet.split(),
        *["--no-sandbox"] * (os.geteuid() == 0),
        f"--user-data-dir={chain.scratch}/profile",
    ]
    dom = subprocess.run(
        [*command, *flags, "--dump-dom", chain / "probed.html"], capture_output=True, text=True, timeout=120
    ).stdout
    return json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.S)[1]))


def test_markup_in_a_log_or_item_stays_text(chain):
    chain.define(f'[a] | each = "{MARKUP}" | run = \'echo "log:$VSLS_ITEM"; false\'').run("start", code=1)
    seen = in_chromium(chain)
    assert seen["foreign"] == 0
    assert f"log:{MARKUP}" in seen["text"]
    assert seen["text"].count(MARKUP) == 2


def test_the_critical_path_leads_through_the_parent_that_ended_last(chain):
    master = chain.define(
        '[a] | NOTE | [slow] | GATE | after = "a" | [fast] | NOTE | after = "a" | [z] | NOTE | after = ["fast", "slow"]'
    ).spawn("start")
    chain.shows("fast_end")
    chain.run("status")
    chain.open()
    master.ends()
    assert in_chromium(chain)["critical"] == ["a", "slow", "z"]


@pytest.mark.parametrize(
    "jobs",
    ['[a] | each = "1..2000"', " | ".join(f"[j{n + 1}] | after = 'j{n}'" for n in range(1999)) + " | [j0]"],
    ids=["fan-out", "line"],
)
@pytest.mark.long
def test_2000_jobs_fit_a_few_screens_light_and_dark(chain, jobs):
    chain.define(jobs).run("start")
    light, dark = (
        in_chromium(chain, "--window-size=1000,800", f"--blink-settings=preferredColorScheme={scheme}")
        for scheme in (1, 0)
    )
    assert light["background"] != dark["background"]
    assert light["height"] < 3000
    assert not light["overflows"]


def test_durations_of_recent_runs_are_drawn_up_to_the_chosen_run(chain):
    chain.define("[a] | NOTE")
    for _ in range(3):
        chain.run("start")
    assert chain.run("report").count('style="height:') == 3
    assert chain.run("report", "--run", chain.history()[1]["run"]).count('style="height:') == 2


def test_a_failure_comes_with_what_to_do_what_it_blocks_and_where_its_log_goes_on(chain):
    chain.define("""[a] | run = "seq 99; false" | [b] | after = "a" | [gone] | run = "false" | [held]""")
    chain.run("hold", "held")
    master = chain.spawn("start")
    chain.shows("a_fail", "gone_fail")
    chain.run("cancel")
    master.ends(3)
    (chain / "runs/latest/gone.log").unlink()
    page, run = html.unescape(chain.run("report")), chain.status()["run"]
    for words in (f"-C {chain.root} resume", "release held", "It blocks b.", "gone.log is missing", "last 40 lines"):
        assert words in page
    assert f"The whole log is runs/{run}/a.log" in page


def test_items_fold_and_jobs_that_are_not_done_come_first(chain):
    others = " | ".join(f"[j{n + 1}] | after = 'j{n // 2}'" for n in range(59))
    chain.define(f'[items] | each = "1..100" | [j0] | {others} | [bad] | run = "false" | [late] | after = "bad"')
    chain.run("start", code=1)
    page = chain.run("report")
    assert page.count("<g class=") == 63 and page.count('class="arrow') == 60 and "<b>items.*</b>" in page
    assert re.findall("<td class=name>([^<]*)", page)[:2] == ["bad", "late"]


def test_a_job_that_did_not_run_has_an_empty_place_and_its_usual_duration_on_a_phone(chain):
    chain.define('[a] | NOTE | [a-job-with-quite-a-long-name-indeed] | NOTE | after = "a"').run("start")
    chain.write("fail/a").run("start", code=1)
    assert re.search(r"usual'>[\d.]+m?s<td><span class=bars><i [^>]*></i><u></u></span>", chain.run("report"))
    seen = in_chromium(chain, "--window-size=500,800")  # the narrowest that it makes
    assert not seen["overflows"] and seen["tallest_row"] < 100


@pytest.mark.parametrize("ending", ["arrives", "times out"])
def test_a_wait_for_a_file_is_drawn_and_named(chain, ending):
    key = "wait_stable" if ending == "arrives" else "wait_timeout"
    chain.define(f'[a] | NOTE | wait_for = "in/{ending}" | {key} = 1').write("in/arrives").run("start", code=None)
    page = chain.run("report")
    assert re.search(rf"a waited \S+ for the file in/{ending} ", page) and '<i class="wait"' in page
