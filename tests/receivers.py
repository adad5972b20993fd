"""A real mail server and a real web server, on loopback."""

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


def certify(folder, name="127.0.0.1"):
    """A server's TLS context, and the file that makes a client trust it."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(name).configure_cert(context)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    return context, str(folder / "ca.pem")


class MailServer(Controller):
    def __init__(self, **options):
        self.mails, self.logins = [], []
        self.listener = socket.create_server(("127.0.0.1", 0))
        port = self.listener.getsockname()[1]
        super().__init__(
            self, "127.0.0.1", port, authenticator=self.log_in, auth_require_tls=False, ready_timeout=60, **options
        )

    def _create_server(self):
        return self.loop.create_server(self._factory_invoker, sock=self.listener, ssl=self.ssl_context)

    def log_in(self, server, session, envelope, mechanism, login):
        self.logins.append((login.login.decode(), login.password.decode()))
        return AuthResult(success=login.password == b"hunter2", handled=False)

    async def handle_DATA(self, server, session, envelope):
        self.mails.append((envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=email.policy.default)))
        return "250 OK"


class WebServer(ThreadingHTTPServer):
    """`answer` is a status, a function from the body to one, or None to hang."""

    def __init__(self, context=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if context:
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' * bool(context)}://127.0.0.1:{self.server_port}/s3cret-path"
        self.answer, self.seen, self.accepted, self.closing = 200, [], [], threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        answer = self.server.answer(body) if callable(self.server.answer) else self.server.answer
        self.server.seen.append(body)
        if answer is None:
            self.server.closing.wait()
            return
        if answer == 200:
            self.server.accepted.append(body)
        self.send_response(answer)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    do_GET = do_POST

    def log_message(self, *_):
        pass
