import socket

import pytest

from tests.receivers import FAILS, HOOK, MailServer, WebServer, assert_kept_secret, certify, mail_to, settled
from tests.support import until

DIGEST = '[notify.d] | webhook = "$HOOK" | schedule = "@daily" | {} | [a] | NOTE'


@pytest.mark.parametrize("scheme", ["smtp", "smtps"])
def test_a_failure_is_mailed_over_tls_while_other_jobs_run_and_says_enough(chain, serve, scheme):
    context, chain.environment["SSL_CERT_FILE"] = certify(chain.scratch)
    server = serve(MailServer(**{"tls_context" if scheme == "smtp" else "ssl_context": context}))
    mail_to(chain, f"{scheme}://ops@127.0.0.1:{server.port}", FAILS + " | [slow] | GATE")
    master = chain.spawn("start")
    ((recipients, mail),) = until(lambda: server.mails)
    assert chain.states()["slow"] == "running"
    assert (recipients, server.logins) == (["ops@example.org"], [("ops", "hunter2")])
    assert "load failed" in mail["Subject"]
    for expected in (socket.gethostname(), "exit 9", "| the cause", f"vsls -C {chain.root} resume"):
        assert expected in mail.get_content()
    chain.open()
    master.ends(1)
    chain.is_quiet()
    assert len(server.mails) == 1
    assert_kept_secret(chain, "hunter2")


@pytest.mark.parametrize(
    ("tls", "name", "trusted", "why"),
    [
        ("tls_context", "127.0.0.1", False, "bad certificate"),
        ("ssl_context", "127.0.0.1", False, "bad certificate"),
        ("tls_context", "other.example", True, "bad certificate"),
        (None, "127.0.0.1", True, "offers no TLS"),
    ],
)
def test_no_password_crosses_a_plain_or_unverified_connection(chain, serve, tls, name, trusted, why):
    context, authority = certify(chain.scratch, name)
    if trusted:
        chain.environment["SSL_CERT_FILE"] = authority
    server = serve(MailServer(**({tls: context} if tls else {})))
    mail_to(chain, f"smtp{'s' * (tls == 'ssl_context')}://ops@127.0.0.1:{server.port}")
    settled(chain, "start")
    assert why in chain.run("status")
    assert why in chain.run("check", "--notify", code=1)
    assert not server.logins
    assert not server.mails


def test_a_log_cannot_add_a_header_and_binary_or_huge_lines_are_made_safe(chain, serve):
    server = serve(MailServer())
    chain.write(
        "noisy.sh",
        r"printf '\nBcc: x@example.org\r\n.\r\n\0\377\033]0;x\a\n'; head -c 100000 /dev/zero|tr '\0' x; exit 1",
    )
    mail_to(chain, f"smtp://127.0.0.1:{server.port}", '[a] | step = "noisy.sh" | each = "x\\nBcc: y@example.org"')
    settled(chain, "start")
    ((recipients, mail),) = server.mails
    assert (recipients, mail["Bcc"]) == (["ops@example.org"], None)
    assert all(line.isprintable() and len(line) < 400 for line in mail.get_content().splitlines())
    assert "Bcc: x@example.org" in mail.get_content()


def test_without_smtp_mail_goes_to_sendmail(chain):
    chain.write("bin/sendmail", '#!/bin/sh\necho "$*" >mail; cat >>mail\n')
    (chain / "bin/sendmail").chmod(0o755)
    chain.environment["PATH"] = f"{chain.root}/bin:{chain.environment['PATH']}"
    chain.define('[notify.m] | mail = "ops@example.org" | [a]').run("check", "--notify")
    assert {"-t -i", "To: ops@example.org"} <= set(chain.lines("mail"))


def test_a_command_gets_the_text_on_its_input_and_no_shell_sees_it(chain):
    chain.define(
        "[notify.c] | run = 'echo $VSLS_EVENT $VSLS_DATE >told; cat >>told' | "
        "[a] | run = \"echo '$(touch pwned)'; false\""
    )
    settled(chain, "start", time="01-01T06:00")
    assert chain.lines("told")[0] == "fail 2030-01-01"
    assert "  | $(touch pwned)" in chain.lines("told")
    assert not (chain / "pwned").exists()


def test_a_hundred_failures_make_a_few_messages_and_a_webhook_gets_no_log(chain, web):
    settled(chain.define(HOOK + FAILS + ' | each = "1..100"'), "start")
    assert 1 <= len(web.accepted) <= 4
    assert web.accepted[0]["event"] == "fail"
    assert "the cause" not in str(web.accepted)
    assert_kept_secret(chain, "s3cret-path")


@pytest.mark.parametrize(("answer", "why"), [(429, "429"), (503, "503"), (302, "not followed"), (None, "no answer")])
def test_a_message_that_was_not_accepted_is_sent_later_under_the_same_id(chain, web, answer, why):
    web.answer = answer
    settled(chain.define(HOOK + "timeout = 1 | " + FAILS), "start", code=1)
    assert why in chain.status()["unsent"][0]["reason"]
    assert why in chain.run("status")
    web.answer = 200
    settled(chain, "tick"), settled(chain, "tick")
    assert len(web.accepted) == 1
    assert {body.get("id") for body in web.seen} == {web.accepted[0]["id"]}
    assert not chain.status()["unsent"]


def test_a_receiver_that_hangs_delays_no_job_nor_the_exit_nor_another_notifier(chain, web):
    web.answer = None
    chain.define(
        HOOK + 'timeout = "1h" | [notify.c] | run = "cat >told" | ' + FAILS + ' | [a] | GATE | [b] | NOTE | after = "a"'
    )
    master = chain.spawn("start")
    until(lambda: web.seen and chain.lines("told"))
    chain.open()
    master.ends(1)
    assert chain.states()["b"] == "done"


def test_a_receiver_that_is_down_or_has_a_bad_certificate_is_named_without_its_address(chain, serve):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        chain.environment["HOOK"] = f"http://127.0.0.1:{unused.getsockname()[1]}/s3cret-path"
        settled(chain.define(HOOK + FAILS), "start")
        assert "refused" in chain.run("status")
        assert_kept_secret(chain, "s3cret-path")
    context, authority = certify(chain.scratch)
    server = serve(WebServer(context))
    chain.environment["HOOK"] = server.url
    settled(chain, "tick")
    assert "bad certificate" in chain.run("status")
    chain.environment["SSL_CERT_FILE"] = authority
    settled(chain, "tick")
    assert len(server.accepted) == 1


def test_a_message_that_is_refused_for_good_does_not_block_the_rest(chain, web):
    web.answer = lambda body: 400 if "load failed" in body["text"] else 200
    settled(chain.define(HOOK + FAILS), "start")
    settled(chain.define(HOOK + FAILS.replace("load", "other")), "start")
    assert ["other failed" in body["text"] for body in web.accepted] == [True]
    assert "HTTP 400" in chain.run("status")


@pytest.mark.long
def test_the_outbox_stays_bounded(chain, web):
    web.answer = 503
    chain.define(HOOK + FAILS + ' | each = "1..10"')
    for _ in range(26):
        settled(chain, "start")
    assert len(chain.status()["unsent"]) <= 21
    web.answer = 200
    settled(chain, "tick", time="01-01T00:00")
    assert "and 30 more" in web.accepted[-1]["text"]
    assert not chain.status()["unsent"]


def test_a_kill_between_a_failure_and_its_sending_loses_no_message(chain, web):
    chain.define(HOOK + FAILS).spawn("start", pause={"pause": "^link .*status/master_fail|^link .*outbox/2"})
    chain.is_paused()
    chain.kill_everything()
    assert not web.seen
    settled(chain, "tick")
    assert ["load failed" in body["text"] for body in web.accepted] == [True]


def test_recover_comes_once_after_a_failure_and_ok_after_each_run(chain, web):
    chain.define(HOOK + 'on = ["fail", "recover"] | [notify.all] | on = "ok" | run = "echo >>oks" | [a] | NOTE')
    settled(chain, "start")
    chain.write("fail/a")
    settled(chain, "start")
    (chain / "fail/a").unlink()
    settled(chain, "resume"), settled(chain, "start")
    assert [body["event"] for body in web.accepted] == ["fail", "recover"]
    assert len(chain.lines("oks")) == 3


def test_a_run_that_takes_too_long_is_late(chain, web):
    master = chain.define(HOOK + "[master] | late = 0.1 | [a] | GATE").spawn("start")
    assert until(lambda: web.accepted)[0]["event"] == "late"
    chain.open()
    master.ends()


def test_a_held_time_is_late_once_and_then_missed(chain, web):
    settled(chain.define(HOOK + '[master] | schedule = "daily 06:00" | [a] | NOTE'), "tick", time="01-01T12:00")
    chain.run("hold")
    settled(chain, "tick", time="01-02T06:00"), settled(chain, "tick", time="01-02T06:01")
    chain.run("release")
    settled(chain, "tick", time="01-03T06:00")
    assert [body["event"] for body in web.accepted] == ["late", "missed"]


def test_broken_definitions_are_told_once_through_the_last_good_notifiers(chain, web):
    settled(chain.define(HOOK + "[a] | NOTE"), "tick")
    chain.define("[a")
    settled(chain, "tick", code=2), settled(chain, "tick", code=2)
    assert ["not valid TOML" in body["text"] for body in web.accepted] == [True]


def test_a_throttle_folds_the_rest_of_a_window_into_the_next(chain, web):
    chain.define(HOOK + 'throttle = "@hourly" | ' + FAILS)
    for time in ("06:00", "06:10", "06:20"):
        settled(chain, "start", time=f"01-01T{time}")
    settled(chain, "tick", time="01-01T06:59")
    assert len(web.accepted) == 1
    settled(chain, "tick", time="01-01T07:00")
    assert [body["text"].count("load failed on") for body in web.accepted] == [1, 2]


def test_a_digest_waits_for_its_first_window_and_sums_it_up_once(chain, web):
    settled(chain.define(DIGEST.format("")), "start", time="01-01T06:00")
    chain.write("fail/a")
    settled(chain, "start", time="01-01T07:00"), settled(chain, "tick", time="01-01T23:59")
    assert not web.seen
    for rival in [chain.spawn("tick", now="2030-01-02T00:01+00:00") for _ in range(4)]:
        rival.ends()
    settled(chain, "tick", time="01-02T09:00")
    (digest,) = web.accepted
    assert (digest["window_start"], digest["window_end"]) == ("2030-01-01T00:00:00+00:00", "2030-01-02T00:00:00+00:00")
    for expected in ("2 runs", "1 ok", "1 failed", "Failed jobs: a (1x)", "Duration"):
        assert expected in digest["text"]


def test_a_digest_is_tried_again_within_its_window_and_dropped_after_it(chain, web):
    settled(chain.define(DIGEST.format("")), "tick", time="01-01T06:00")
    for time, web.answer in (("01-02T00:01", 500), ("01-02T00:02", 200), ("01-03T00:01", 500), ("01-04T00:01", 200)):
        settled(chain, "tick", time=time)
    assert [body["window_end"][5:10] for body in web.accepted] == ["01-02", "01-04"]
    assert [message["state"] for message in chain.status()["unsent"]] == ["dropped"]


def test_a_digest_respects_skip_after(chain, web):
    settled(chain.define(DIGEST.format('skip_after = "2h"')), "tick", time="01-01T06:00")
    settled(chain, "tick", time="01-02T03:00")
    assert not web.seen
    assert "skip_after" in chain.run("status")
