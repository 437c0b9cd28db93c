"""One page on loopback, for whoever has its address, and nothing else."""

import secrets
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from orca_runner.errors import UsageError

_ADDRESS = "127.0.0.1"
_HEADERS = {
    "Content-Type": "text/html; charset=utf-8",
    "Cache-Control": "no-store",
    # The rest of the policy is in the page. This part counts only in a header.
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Viewer:
    """Serves from a thread until it is closed."""

    def __init__(self, html: bytes, port: int) -> None:
        try:
            self._server = _Server((_ADDRESS, port), _Handler)
        except (OSError, OverflowError) as error:
            raise UsageError(
                f"cannot listen on port {port}: {error}", "name another, or leave --port out"
            ) from None
        # Every user of the machine can reach loopback, and a run is its owner's alone.
        self._server.html, self._server.page = html, f"/{secrets.token_hex(16)}"
        self.url = f"http://{_ADDRESS}:{self._server.server_port}{self._server.page}"
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True)
        self._thread.start()

    def wait(self) -> None:
        # In steps: a Ctrl-C that reaches another thread wakes no wait of this one.
        while self._thread.is_alive():
            self._thread.join(0.1)

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Server(ThreadingHTTPServer):
    html: bytes
    page: str

    def handle_error(self, *_: Any) -> None:
        """A browser may hang up at any time."""


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 30

    def do_GET(self) -> None:
        # Any other name is a web site that has pointed itself at loopback. The port may be a forwarded one.
        if self.headers.get("Host", "").partition(":")[0].lower() not in (_ADDRESS, "localhost"):
            self.send_error(HTTPStatus.FORBIDDEN)
        elif not secrets.compare_digest(self.path.encode(), self.server.page.encode()):
            self.send_error(HTTPStatus.NOT_FOUND, explain="Open the whole address that orca printed")
        else:
            self.send_response(HTTPStatus.OK)
            for name, value in {**_HEADERS, "Content-Length": str(len(self.server.html))}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(self.server.html)

    def log_message(self, format: str, *args: Any) -> None:
        """The library never prints."""
