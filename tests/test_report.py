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
