"""Serve the status page, its facts as JSON, and the metrics. Read-only, and on loopback alone."""

import json
import re
import sys
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import TCPServer
from urllib.parse import parse_qs

from zmr.errors import Error

PORT = 7469
_FILES = {
    "/": ("page.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
# Any other name may be a web site's own, pointed at this machine to read the page.
_OWN_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)
_POLICY = "default-src 'self'; img-src data:; frame-ancestors 'none'"


class Page(ThreadingHTTPServer):
    def __init__(self, fetch: Callable[[str], bytes], port: int | None) -> None:
        """`fetch` gives the facts, with the timeline of the job that it is given."""
        self.fetch = fetch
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

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        try:
            if not _OWN_HOST.fullmatch(self.headers.get("Host", "")):
                self._send(b"use http://127.0.0.1", status=HTTPStatus.FORBIDDEN)
            elif path in _FILES:
                name, kind = _FILES[path]
                self._send(Path(__file__).with_name(name).read_bytes(), kind)
            elif path == "/status.json":
                self._send(
                    self.server.fetch(parse_qs(query).get("job", [""])[0]), "application/json"
                )
            elif path == "/metrics":
                from zmr.status import metrics

                self._send(metrics.render(json.loads(self.server.fetch(""))), metrics.KIND)
            else:
                self._send(b"not found", status=HTTPStatus.NOT_FOUND)
        except Error as error:
            self._send(str(error).encode(), status=HTTPStatus.SERVICE_UNAVAILABLE)

    def _send(self, body: bytes, kind: str = "text/plain", status: int = HTTPStatus.OK) -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", _POLICY)
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments: object) -> None:
        pass
