"""`import` of a crontab. in_labs/test_cron.py compares the result with what Debian's cron does."""

import getpass
import os

import pytest

CRONTAB = """\
# m h dom mon dow command
MAILTO = "ops@example.org"
@reboot /srv/app/start.sh
30 2 * * * cd /srv/app && nice -n 19 ./manage.py clearsessions >/dev/null 2>&1
15 4 * * * cd /srv/app && ./manage.py cleanup
*/5 * * * *\tflock -n /tmp/x.lock /usr/bin/php /var/www/jobs.php
CRON_TZ=Asia/Tokyo
RANDOM_DELAY=5
0 3 * * Sunday pg_dump db | gzip >/backup/db-$(date +\\%F).gz
0 0 31 2 * echo never
MAILTO=""
@daily test -x /usr/sbin/anacron || ( cd / && run-parts --report /etc/cron.daily )
"""
NAMES = ["cron-daily", "jobs-2", "manage", "manage-cleanup", "pg_dump"]


def imported(chain, text, *words, code=0):
    return chain.write("old.cron", text).run("-C", "chains", "import", chain / "old.cron", *words, code=code)


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_each_line_becomes_a_private_chain_and_what_cannot_is_named_and_stays(either):
    told = imported(either, CRONTAB)
    tick, *staying = [line for line in told.splitlines() if line[0] != "#"]
    assert sorted(os.listdir(either / "chains")) == sorted([*NAMES, "notify.toml"])
    assert staying == [line for line in CRONTAB.splitlines()[1:10] if "=" in line or "@r" in line or "never" in line]
    for words in ("line 3 stays in cron: vsls has no @reboot", "line 10 stays", "not carried over: RANDOM_DELAY"):
        assert words in told
    assert all((either / "chains" / name).stat().st_mode & 0o077 == 0 for name in NAMES)
    assert [(either / f"chains/{name}/jobs/notify.toml").exists() for name in NAMES] == [False, *[True] * 4]
    assert os.system(f"env -i {tick.removeprefix('* * * * * ')}") == 0
    assert all((either / f"chains/{name}/.vsls/schedule").exists() for name in NAMES)
    assert "2030-01-06T03:00:00+09:00  pg_dump" in either.run("-C", "chains", "next", "--after", "2030-01-01")


def test_a_chain_is_named_after_the_program_that_does_the_work_and_keeps_its_comment(chain):
    lines = ["sudo -u postgres vacuumdb", "bash -lc 'cd /app && rake db:sweep'", "for d in a b; do du $d; done"]
    imported(chain, "# ask first\n" + "".join(f"@daily {line}\n" for line in lines), "--form", "user")
    assert sorted(os.listdir(chain / "chains")) == ["du", "notify.toml", "rake", "vacuumdb"]
    assert chain.lines("chains/vacuumdb/jobs/chain.toml")[0] == "# ask first"


def test_a_time_that_was_missed_is_not_made_up(chain):
    imported(chain, f'MAILTO=""\n0 6 * * * echo ran >>{chain.root}/ledger\n')
    for time in ("01T12:00", "02T07:00", "03T06:00"):
        chain.run("-C", "chains", "tick", now=f"2030-01-{time}+00:00")
    assert chain.lines() == ["ran"]


@pytest.mark.parametrize("saved", [lambda text: "\ufeff" + text.replace("\n", "\r\n"), lambda text: text.rstrip()])
def test_a_crontab_gives_the_same_chains_however_it_was_saved(make_chain, saved):
    clean, other = make_chain("clean"), make_chain("other")
    imported(clean, CRONTAB), imported(other, saved(CRONTAB))
    assert files_in(clean / "chains") == files_in(other / "chains")


def test_the_systems_form_is_told_by_its_users_and_another_users_line_stays(chain):
    me = getpass.getuser()
    told = imported(chain, f"17 * * * * {me} cd / && ./hourly.sh\n0 1 * * * daemon /srv/other.sh\n")
    assert "line 2 stays in cron: it runs as daemon" in told and f"* * * * * {me} /" in told
    assert chain.lines("chains/hourly/steps/hourly.sh") == ["#!/bin/sh", "cd / && ./hourly.sh"]


def test_a_word_that_may_be_a_user_or_a_program_is_asked_about(chain):
    assert "old.cron:1: is the word after the time a user?" in imported(chain, "@daily nosuch /srv/x\n", code=2)
    assert "chain nosuch" in imported(chain, "@daily nosuch /srv/x\n", "--form", "user")


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("@daily /bin/b\n0 2 * * backup\n", "old.cron:2: expected five time fields"),
        ("@daily /bin/b\n".encode("utf-16"), "old.cron:1: not text in UTF-8"),
        ("no crontab for ops\n", "old.cron:1: expected five"),
        ("@daily root /bin/b\n@daily deploy it now\n", "old.cron:1: is the word after the time a user?"),
        (b"NAME=M\xfcller\n@daily /bin/b\n", "old.cron:2: the value of NAME is not in UTF-8"),
        ("@reboot /bin/b\n", "old.cron:1: vsls has no @reboot"),
        ("@daily /bin/b\n@daily /bin/a\n", "chains/a exists"),
        ("#" * 2**20 + "\n", "larger than 1 MB"),
    ],
    ids=range(8),
)
def test_a_fault_is_named_and_nothing_is_written(chain, text, why):
    imported(chain, "@daily /bin/a\n")
    before = files_in(chain / "chains")
    assert why in imported(chain, text, code=2)
    assert files_in(chain / "chains") == before


def test_a_full_disk_leaves_no_half_import(chain):
    chain.write("old.cron", CRONTAB)
    chain.run("-C", "chains", "import", "old.cron", code=1, fail=["create .*pg_dump.sh", "ENOSPC", 1, "before"])
    assert not os.listdir(chain / "chains")
