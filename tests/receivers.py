"""A real mail server and a real web server, on loopback, and chains that tell them."""

import asyncio
import email
import email.policy
import json
import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

HOOK = '[notify.hook] | webhook = "$HOOK" | '
FAILS = "[load] | run = 'echo the cause; exit 9'"


def certify(folder, name="127.0.0.1"):
    """A server's TLS context, and the file that makes a client trust it."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(name).configure_cert(context)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    return context, str(folder / "ca.pem")


class MailServer(Controller):
    def __init__(self, **options):
        self.mails, self.logins, self.refusals, self.may_answer = [], [], {}, True
        self.listener = socket.create_server(("127.0.0.1", 0))
        port = self.listener.getsockname()[1]
        super().__init__(
            self, "127.0.0.1", port, authenticator=self.log_in, auth_require_tls=False, ready_timeout=60, **options
        )

    def _create_server(self):
        return self.loop.create_server(self._factory_invoker, sock=self.listener, ssl=self.ssl_context)

    def log_in(self, server, session, envelope, mechanism, login):
        self.logins.append((login.login.decode(), login.password.decode()))
        return AuthResult(success=login.password.decode() in ("hunter2", "pässwort"), handled=False)

    async def handle_RCPT(self, server, session, envelope, address, options):
        envelope.rcpt_tos += [address] * (address not in self.refusals)
        return self.refusals.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):
        self.mails.append((envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=email.policy.default)))
        while not self.may_answer:
            await asyncio.sleep(0.01)
        return "250 OK"


class WebServer(ThreadingHTTPServer):
    """`answer` is a status, a function from the body to one, or None to hang."""

    def __init__(self, context=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if context:
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' * bool(context)}://127.0.0.1:{self.server_port}/s3cret-path"
        self.answer, self.seen, self.accepted, self.closing = 200, [], [], threading.Event()
        self.retry_after = ""
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.data = self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = json.loads(self.server.data) if "json" in self.headers.get_content_type() else {}
        answer = self.server.answer(body) if callable(self.server.answer) else self.server.answer
        self.server.seen.append(body)
        if answer is None:
            self.server.closing.wait()
            return
        if answer == 200:
            self.server.accepted.append(body)
        self.send_response(answer)
        self.send_header("Location", "/elsewhere")
        self.send_header("Retry-After", self.server.retry_after)
        self.end_headers()

    do_GET = do_POST

    def log_message(self, *_):
        pass


def settled(chain, *words, time=None, code=None):
    text = chain.run(*words, code=code, **({"now": f"2030-{time}+00:00"} if time else {}))
    chain.is_quiet()
    return text


def mail_to(chain, address, jobs=FAILS, password="hunter2"):
    chain.write("secrets.env", f"SMTP={address}\nVSLS_SMTP_PASSWORD={password}\n")
    chain.define(
        f'[master.defaults] | env_file = "secrets.env" | '
        f'[notify.m] | mail = "ops@example.org" | smtp = "$SMTP" | {jobs}'
    )


def assert_kept_secret(chain, secret):
    shown = "".join(
        chain.run(*words, code=None) for words in (["status"], ["status", "--json"], ["report"], ["check", "--notify"])
    )
    assert secret not in shown
    for path in chain.root.rglob("*"):
        assert not path.is_file() or path.name == "secrets.env" or secret.encode() not in path.read_bytes(), path
