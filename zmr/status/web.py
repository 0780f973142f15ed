"""Serve the status page, its facts as JSON, and the metrics. Read-only, and on loopback alone.

Every user of the machine can reach that. So the cars' records and errors are served only below a
path that is a secret, which any client can work out from its token.
"""

import hmac
import re
import sys
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import TCPServer
from urllib.parse import parse_qs

from msgspec import json

from zmr.errors import Error
from zmr.protocol.status import FleetStatus
from zmr.status.redaction import redacted

PORT = 7469
_FOLDER = Path(__file__).with_name("page")
_KINDS = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
# Any other name may be a web site's own, pointed at this machine to read the page.
_OWN_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)
_BELOW_A_SECRET = re.compile(r"(?:/([0-9a-f]{32})(?=/))?(.*)", re.DOTALL)
_POLICY = "default-src 'self'; img-src data:; frame-ancestors 'none'"


def secret_path(client_token: bytes) -> str:
    """For the secret in that token, which the path doesn't give away."""
    return hmac.digest(client_token, b"status page", "sha256")[:16].hex() + "/"


class Page(ThreadingHTTPServer):
    def __init__(
        self,
        fetch: Callable[[str], bytes],
        port: int | None,
        *,
        client_token: Callable[[], bytes | None],
        served_by: str,
    ) -> None:
        """`fetch` gives a `FleetStatus` as JSON, with all of the job that it is given.

        `served_by` is what the page calls this process, once it no longer answers.
        """
        self.fetch = fetch
        self.client_token = client_token
        self.served_by = served_by
        self.files = {f"/{path.name}": path for path in _FOLDER.iterdir() if path.suffix in _KINDS}
        self.files["/"] = _FOLDER / "index.html"
        try:
            super().__init__(("127.0.0.1", PORT if port is None else port), _Handler)
        except OSError as error:
            if port is not None:
                raise Error(f"can't serve the page on port {port}: {error.strerror}") from None
            super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}/"

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # without HTTPServer's look-up of this machine's name

    def handle_error(self, *arguments: object) -> None:
        if not isinstance(sys.exception(), OSError):  # as when a tab is closed
            raise


class _Handler(BaseHTTPRequestHandler):
    server: Page
    protocol_version = "HTTP/1.1"
    timeout = 30
    disable_nagle_algorithm = True  # Or a small body would wait 40 ms behind its headers.

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        secret, path = _BELOW_A_SECRET.fullmatch(path).groups("")  # type: ignore[union-attr]
        try:
            if not _OWN_HOST.fullmatch(self.headers.get("Host", "")):
                self._send(b"use http://127.0.0.1", status=HTTPStatus.FORBIDDEN)
            elif file := self.server.files.get(path):
                self._send(file.read_bytes(), _KINDS[file.suffix])
            elif path == "/status.json":
                job = parse_qs(query).get("job", [""])[0]
                self._send(self._status(job, secret=secret), "application/json")
            elif path == "/metrics":
                from zmr.status import metrics

                fleet = json.decode(self.server.fetch(""), type=FleetStatus)
                self._send(metrics.render(fleet), metrics.KIND)
            else:
                self._send(b"not found", status=HTTPStatus.NOT_FOUND)
        except Error as error:
            self._send(str(error).encode(), status=HTTPStatus.SERVICE_UNAVAILABLE)

    def _status(self, job: str, *, secret: str) -> bytes:
        whole = self.server.fetch(job)
        token = self.server.client_token()
        if token and hmac.compare_digest(f"{secret}/", secret_path(token)):
            return whole
        return json.encode(redacted(json.decode(whole, type=FleetStatus)))

    def _send(self, body: bytes, kind: str = "text/plain", status: int = HTTPStatus.OK) -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", _POLICY)
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Referrer-Policy", "no-referrer")
        self.send_header("Served-By", self.server.served_by)
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments: object) -> None:
        pass
