"""A small internet of the test's own: named sites on loopback, and a stand-in for the host's resolver."""

import json
import os
import random
import socket
import ssl
import subprocess
import threading
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler
from socketserver import BaseRequestHandler, ThreadingTCPServer

from orca_runner.scripted.server import Request, Response
from tests.support import lab

on_both_runtimes = lab.users("bubblewrap-plain", "docker-root")
widely = lab.users("bubblewrap-root")

# Loaded into `orca`, which makes every lookup for its sidecar. It notes each name, and knows only the sites'.
_RESOLVER = """
import json, os, socket

def resolve(host, port, *args, real=socket.getaddrinfo, **options):
    folder = os.path.dirname(__file__)
    if not str(host).startswith("127."):
        with open(folder + "/lookups", "a") as log:
            print(host, file=log)
        with open(folder + "/names.json") as names:
            host = json.load(names).get(host)
        if host is None:
            raise socket.gaierror(socket.EAI_NONAME, "no such name")
    return real(host, port, *args, **options)

socket.getaddrinfo = resolve
"""


class Internet(ExitStack):
    """Every site has the one `address`. As that is no public one, `flags` names it."""

    def __init__(self, user):
        super().__init__()
        self.address = f"127.{random.randint(100, 250)}.{random.randint(0, 255)}.{random.randint(1, 254)}"
        self.folder = user.home / "internet"
        user.write(self.folder, {"sitecustomize.py": _RESOLVER, "lookups": "", "names.json": "{}"})
        self.env = {"PYTHONPATH": self.folder, "ORCA_TLS_UPSTREAM_CA": self.folder / "site.pem"}
        self.flags = ("--allow", self.address)
        self.requests = []
        self.connections = 0
        self._sites = {}

    def serve(self, sites):
        """HTTP and HTTPS for each name. A site is a function from a `Request` to a `Response` or a body."""
        self._sites = sites
        self.name(*sites)
        names = ",".join(f"DNS:{name}" for name in sites)
        subprocess.run(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=sites -days 2 "
            f"-addext subjectAltName={names} -keyout site.key -out site.pem".split(),
            cwd=self.folder,
            check=True,
            capture_output=True,
        )
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self.folder / "site.pem", self.folder / "site.key")
        self._listen(80, _Http)
        self._listen(443, _Http, tls)
        return self

    def name(self, *names):
        known = json.loads((self.folder / "names.json").read_text())
        (self.folder / "names.json").write_text(json.dumps(known | dict.fromkeys(names, self.address)))

    def greeter(self):
        """The port of a server that speaks first, and then echoes one line."""
        return self._listen(0, _Greeter)

    @property
    def lookups(self):
        return set((self.folder / "lookups").read_text().split())

    def asked(self, method=None):
        return [
            f"{request.headers['host']}{request.path}"
            for request in self.requests
            if method in (None, request.method)
        ]

    def respond(self, request):
        self.requests.append(request)
        response = self._sites[request.headers["host"]](request)
        return response if isinstance(response, Response) else Response(response)

    def _listen(self, port, handler, tls=None):
        try:
            server = _Server((self.address, port), handler)
        except PermissionError:
            lab.need(False, "root, to listen on ports 80 and 443: run sudo sandbox/test")
        server.internet, server.tls = self, tls
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        self.callback(server.server_close)
        self.callback(server.shutdown)
        return server.server_address[1]


class _Server(ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True
    request_queue_size = socket.SOMAXCONN

    def finish_request(self, request, client_address):
        self.internet.connections += 1
        with (
            suppress(OSError),
            self.tls.wrap_socket(request, server_side=True) if self.tls else request as ready,
        ):
            super().finish_request(ready, client_address)


class _Greeter(BaseRequestHandler):
    def handle(self):
        self.request.sendall(b"hello\n")
        self.request.sendall(self.request.makefile("rb").readline())


class _Http(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def exchange(self):
        body = self.rfile.read(int(self.headers["content-length"] or 0))
        while self.headers["transfer-encoding"]:
            size = int(self.rfile.readline(), 16)
            body += self.rfile.read(size + 2)[:-2]
            if not size:
                break
        response = self.server.internet.respond(Request(self.command, self.path, self.headers, body))
        whole = isinstance(response.body, bytes)
        framing = {"content-length": len(response.body)} if whole else {"transfer-encoding": "chunked"}
        self.send_response(response.status)
        kind = "application/json" if whole else "text/event-stream"
        for name, value in ({"content-type": kind} | framing | dict(response.headers)).items():
            self.send_header(name, value)
        self.end_headers()
        if whole and self.command != "HEAD":
            self.wfile.write(response.body)
        elif not whole:
            for piece in response.body:
                self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
            self.wfile.write(b"0\r\n\r\n")

    do_GET = do_HEAD = do_POST = do_PUT = exchange


def git_site(folder):
    """Serves the repositories in `folder` with git's own smart HTTP."""

    def respond(request):
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REQUEST_METHOD": request.method,
            "PATH_INFO": request.route,
            "QUERY_STRING": request.path.partition("?")[2],
            "CONTENT_TYPE": request.headers.get("content-type", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("content-encoding", ""),
            "GIT_PROTOCOL": request.headers.get("git-protocol", ""),
        }
        done = subprocess.run(["git", "http-backend"], input=request.body, env=env, capture_output=True)
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        fields = (line.split(": ", 1) for line in head.decode().splitlines())
        return Response(body, headers={name.lower(): value for name, value in fields})

    return respond
