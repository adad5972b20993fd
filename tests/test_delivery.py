"""Mail servers and chat services as they really answer, and the events `start` and `output`."""

import re

import pytest

from tests.receivers import FAILS, HOOK, MailServer, WebServer, assert_kept_secret, certify, mail_to, settled
from tests.support import until


def test_a_wrong_password_is_tried_ever_more_seldom_until_a_test_shows_it_mended(chain, serve):
    context, chain.environment["SSL_CERT_FILE"] = certify(chain.scratch)
    server = serve(MailServer(tls_context=context))
    mail_to(chain, address := f"smtp://ops@127.0.0.1:{server.port}", password="old")
    settled(chain, "start", time="01-01T06:00")
    logins = []
    for time in ("00", "00", "00", "00", "02", "03", "05", "08"):
        settled(chain, "tick", time=f"01-01T06:{time}")
        logins.append(len(server.logins))
    assert logins[2:] == [3, 3, 4, 4, 5, 5] and "the login was refused" in chain.run("status")
    mail_to(chain, address, password="pässwort")
    settled(chain, "check", "--notify", code=0), settled(chain, "tick", time="01-01T06:08")
    assert "load failed" in server.mails[-1][1]["Subject"] and not chain.status()["unsent"]


@pytest.mark.parametrize("retry_after", ["3600", "Tue, 01 Jan 2030 07:00:00 GMT"])
def test_retry_after_holds_for_later_messages_too(chain, web, retry_after):
    web.answer, web.retry_after = 429, retry_after
    settled(chain.define(HOOK + FAILS), "start", time="01-01T06:00")
    web.answer = 200
    settled(chain, "start", time="01-01T06:59")
    assert len(web.seen) == 1 and ["429" in message["reason"] for message in chain.status()["unsent"]] == [True, True]
    settled(chain, "tick", time="01-01T07:01")
    assert len(web.accepted) == 2


def test_a_server_that_takes_minutes_to_accept_gets_one_copy(chain, serve):
    server = serve(MailServer())
    server.may_answer = False
    mail_to(chain, f"smtp://127.0.0.1:{server.port}")
    master = chain.spawn("start", leap=500)
    until(lambda: server.mails)
    chain.leap()
    master.ends(1)
    chain.run("tick")
    server.may_answer = True
    chain.is_quiet()
    settled(chain, "tick")
    assert len(server.mails) == 1 and not chain.status()["unsent"]


@pytest.mark.parametrize(("scheme", "key"), [("smtp", "tls_context"), ("smtps", "ssl_context")])
def test_the_hosts_own_relay_needs_no_real_certificate(chain, serve, scheme, key):
    server = serve(MailServer(**{key: certify(chain.scratch, "snakeoil.example")[0]}))
    mail_to(chain, f"{scheme}://127.0.0.1:{server.port}")
    chain.run("check", "--notify")
    assert len(server.mails) == 1


def test_a_certificate_file_adds_to_the_hosts_authorities(chain, serve):
    context, hosts_own = certify(chain.scratch)
    chain.environment.update(HOOK=serve(WebServer(context)).url, SSL_CERT_FILE=hosts_own)
    certify(chain.root)
    chain.define('[master.defaults] | env.SSL_CERT_FILE = "ca.pem" | ' + HOOK + "[a]").run("check", "--notify")
    (chain / "ca.pem").unlink()
    assert "SSL_CERT_FILE: No such file" in chain.run("check", "--notify", code=1)


def test_a_passing_refusal_of_one_address_is_tried_again_for_it_and_a_lasting_one_is_shown(chain, serve):
    server = serve(MailServer())
    server.refusals = {"typo@example.org": "550 <typo@example.org> unknown", "grey@example.org": "450 greylisted"}
    chain.write("secrets.env", "TO='Ops <ok@example.org>, typo@example.org, grey@example.org'")
    notifier = f'[notify.m] | mail = "$TO" | smtp = "smtp://127.0.0.1:{server.port}"'
    settled(chain.define(f'[master.defaults] | env_file = "secrets.env" | {notifier} | {FAILS}'), "start")
    assert "address 3 of 3 was refused: SMTP 450" in chain.run("status")
    del server.refusals["grey@example.org"]
    settled(chain, "tick"), settled(chain, "tick")
    assert [recipients for recipients, _ in server.mails] == [["ok@example.org"], ["grey@example.org"]]
    assert [(one["state"], one["reason"][:36]) for one in chain.status()["unsent"]] == [
        ("dropped", "address 2 of 3 was refused: SMTP 550")
    ]
    assert "not sent to all" in chain.run("check", "--notify", code=1)
    assert_kept_secret(chain, "typo@")
    server.refusals = {}
    chain.run("check", "--notify")
    assert not chain.status()["unsent"]


def test_sendmail_gets_the_envelopes_sender_and_domains_in_ascii(chain):
    chain.write("bin/sendmail", '#!/bin/sh\necho "$*" >mail; cat >>mail\n')
    (chain / "bin/sendmail").chmod(0o755)
    chain.environment["PATH"] = f"{chain.root}/bin:{chain.environment['PATH']}"
    chain.define('[notify.m] | mail = ["ops@Straße.example", "root"] | from = "Night <n@bücher.example>" | [a]')
    chain.run("check", "--notify")
    assert {"-t -i -f n@xn--bcher-kva.example", "To: ops@xn--strae-oqa.example, root"} <= set(chain.lines("mail"))


@pytest.mark.parametrize(
    ("address", "key", "fields", "most"),
    [
        ("hooks.slack.com/services/x", "", {"text", "mrkdwn", "unfurl_links"}, 4000),
        ("discord.com/api/webhooks/1/x", "", {"content", "allowed_mentions", "flags"}, 2000),
        ("chat.googleapis.com/v1/spaces/x/messages?key=y", "", {"text"}, 32_000),
        ("x.environment.api.powerplatform.com:443/y", "", {"type", "attachments"}, 28_000),
        ("chat.example.org/hook", 'format = "Discord" | ', {"content", "allowed_mentions", "flags"}, 2000),
    ],
)
def test_a_chat_gets_its_own_form_and_length_and_no_mention(chain, serve, address, key, fields, most):
    proxy = serve(WebServer())  # it stands for the service, and no name is looked up
    chain.write("proxy.env", f"http_proxy={proxy.url}\nHOOK=http://{address}\n")
    chain.write("a.sh", "yes '<!channel> @everyone <users/all> <at>x</at> ``` äöü 😀' | head -200; exit 1")
    chain.define(f'[master.defaults] | env_file = "proxy.env" | {HOOK}{key}log_lines = 200 | [a] | step = "a.sh"')
    settled(chain, "start")
    (body,), text = proxy.accepted, proxy.data.decode()
    assert body.keys() == fields and len(text) <= most
    assert "a failed" in text and "äöü 😀" in text and "resume" in text
    assert not re.search("<!channel>|@everyone|<users/all>|<at>", text) and text.count("```") in (0, 2)


def test_plain_text_is_posted_as_it_is(chain, web):
    settled(chain.define(HOOK + 'format = "text" | ' + FAILS), "start")
    assert web.data.decode().startswith("chain on ") and b"\nrun 20" in web.data


def test_start_is_told_at_once_and_only_of_a_whole_run(chain, web):
    master = chain.define(HOOK + 'on = "start" | [a] | GATE | [b] | NOTE').write("fail/b").spawn("start")
    assert until(lambda: web.accepted)[0]["event"] == "start"
    chain.open()
    master.ends(1)
    settled(chain, "resume"), settled(chain, "start", "--only", "a")
    assert len(web.accepted) == 1


def test_output_is_what_the_jobs_printed_and_a_silent_run_sends_none(chain, serve):
    server = serve(MailServer())
    notifier = f'[notify.m] | on = "output" | mail = "o@example.org" | smtp = "smtp://127.0.0.1:{server.port}"'
    settled(chain.define(notifier + ' | [quiet] | run = "false" | retries = 1'), "start")
    assert not server.mails
    chain.define(
        notifier + """ | [a] | run = 'printf "%02000d\\n" 7; echo warned >&2' | [b] | run = "seq 99999" | [c]"""
    )
    settled(chain, "start", "-d"), settled(chain, "tick")
    ((_, mail),) = server.mails
    lines = mail.get_content().splitlines()
    assert mail["Subject"].endswith("output of a, b") and {f"{7:02000}", "warned", "1", "99999"} <= set(lines)
    assert "bytes left out" in mail.get_content() and len(lines) < 10_000


def test_output_is_not_told_again_after_a_resume(chain, web):
    chain.define(HOOK + """on = "output" | [a] | run = "echo first" | [b] | run = 'echo "vsls: no $(ls go)"; false'""")
    settled(chain.write("go/1"), "start")
    (chain / "go/1").rename(chain / "go/2")
    settled(chain, "resume")
    told = [[words in body["text"] for words in ("first", "no 1", "no 2")] for body in web.accepted]
    assert told == [[True, True, False], [False, False, True]]


def test_errors_that_alternate_do_not_keep_the_pause_from_growing(chain, web):
    web.answer = lambda _: 502 + len(web.seen) % 2
    for command in ("start", *["tick"] * 7):
        settled(chain.define(HOOK + FAILS), command)
    assert len(web.seen) == 6


def test_a_slip_in_a_list_of_addresses_costs_only_that_address_and_is_named(chain, serve):
    server = serve(MailServer())
    chain.define(f'[notify.m] | mail = ["a@x.org; b@x.org,", "c@"] | smtp = "smtp://127.0.0.1:{server.port}" | [a]')
    assert "1 recipient with no valid address" in chain.run("check", "--notify", code=1)
    assert server.mails[0][0] == ["a@x.org", "b@x.org"]


def test_a_proxy_is_only_for_the_chain_that_names_it(make_chain, serve):
    folder, proxy, direct = make_chain("folder"), serve(WebServer()), serve(WebServer())
    for name, variables in {
        "a": f"http_proxy={proxy.url}",
        "b": "",
        "c": f"HTTP_PROXY={proxy.url}\nno_proxy=127.0.0.1",
    }.items():
        chain = make_chain(f"folder/{name}").write("env", variables)
        chain.define(f'[master.defaults] | env_file = "env" | [notify.n] | webhook = "{direct.url}" | [a]')
    folder.run("check", "--notify")
    assert (len(proxy.seen), len(direct.seen)) == (1, 2)
