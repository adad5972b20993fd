"""Run inside the cron lab: one crontab under Debian's cron, and then imported and ticked by that cron."""

import email
import email.policy
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support import children_of, is_alive, until

CRONTAB = r"""
* * * * * pwd >where; echo "$SHELL $LOGNAME $HOME $PATH" >>where
* * * * * false | true; echo "$? $UNSET." >lenient; false; echo on >>lenient
* * * * * echo to the owner
MAILTO = ops@example.org
A = two  words # and no comment
B = " $HOME ~ `x` \n"
C='it"s'
* * * * * printf '[\%s]' "$A" "$B" "$C" 'a\\b' 'c\d' 100\% >values
* * * * * cat >input%first%%a \% sign, a \ and a \\%last
* * * * * echo to ops; echo and errors >&2; exit 3
SHELL=/bin/bash
HOME=/tmp
MAILTO=""
A=changed
* * * * * echo "${BASH_VERSION:+bash} $A $PWD" | tee HOME/shell
"""
FILES = ["input", "lenient", "shell", "values", "where"]


@contextmanager
def cron_with(crontab):
    """Its clock is about to reach a full minute. Its jobs see the real one."""
    subprocess.run(["crontab", "-"], input=crontab, text=True, check=True)
    with subprocess.Popen(["faketime", "2030-01-01 06:00:56", "cron", "-f"], env={"PATH": "/usr/sbin:/usr/bin"}):
        try:
            yield
        finally:
            os.kill(int(Path("/run/crond.pid").read_text()), 9)


def results(home, mails):
    until(lambda: sorted(os.listdir(home)) == FILES and len(list(mails.glob("[0-9]*"))) >= 2)
    daemon = int(Path("/run/crond.pid").read_text())
    until(lambda: not any(map(is_alive, children_of(daemon))))
    found = {name: (home / name).read_text() for name in FILES}
    letters = [email.message_from_bytes(path.read_bytes(), policy=email.policy.default) for path in mails.iterdir()]
    for path in (*home.iterdir(), *mails.iterdir()):
        path.unlink()
    return found, sorted((str(letter["To"]), letter.get_content()) for letter in letters)


def test_each_job_does_what_it_did_under_cron(chain):
    home, mails = Path(os.environ["A"]), Path(os.environ["B"])
    old = CRONTAB.replace("HOME/shell", f"{home}/shell")
    with cron_with(old):
        files, letters = results(home, mails)
    new = chain.write("old.cron", old).run("-C", "chains", "import", "old.cron")
    chain.run("-C", "chains", "tick", skew=-60)
    with cron_with(new):
        our_files, our_letters = results(home, mails)
    assert our_files == files
    assert [to for to, _ in our_letters] == [to for to, _ in letters] == ["ops@example.org", "root"]
    assert all(theirs in ours for (_, theirs), (_, ours) in zip(letters, our_letters))
