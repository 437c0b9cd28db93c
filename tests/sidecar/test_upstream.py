"""Reaching the provider, and what happens when that fails."""

import base64
import datetime
import gzip
import json
import select
import socket
import socketserver
import ssl
import threading

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from orca_runner.scripted.server import Response
from orca_runner.sidecar import dial
from tests.sidecar.rig import Canned, question, says


def message_of(heard):
    return json.loads(heard.body)["error"]["message"]


@pytest.fixture
def secure(rig):
    """An origin behind TLS, its URL, and the certificate that vouches for it."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "origin.test")])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("origin.test")]), False)
    pem = builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (rig.folder / "origin.pem").write_bytes(pem + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(rig.folder / "origin.pem")
    origin = Canned([says("hi")])
    origin.socket = context.wrap_socket(origin.socket, server_side=True)
    rig.enter_context(origin)
    return origin, origin.url.replace("http://127.0.0.1", "https://origin.test"), pem.decode()


@pytest.mark.parametrize(
    ("path", "shape"), [("/v1/messages", {"type", "error"}), ("/v1/chat/completions", {"error"})]
)
def test_a_dead_upstream_stops_the_agent_is_recorded_and_is_told_once(rig, path, shape):
    origin = rig.origin(b"{}")
    origin.stop()
    run = rig.record(origin.url.replace("//", "//me:hunter-two@"))
    heard, _ = run.ask(question("hi"), path), run.ask(question("hi"), path)
    outcome = run.finish(1)

    assert (heard.status, heard.headers["x-should-retry"]) == (400, "false")
    assert json.loads(heard.body).keys() - {"request_id"} == shape
    assert f"{origin.url}: connection refused" in message_of(heard)
    assert (outcome.model_exchanges, outcome.model_errors, outcome.last_error) == (2, 2, message_of(heard))
    ((level, event, fields),) = run.notices
    assert (level, event) == ("error", "upstream.failed")
    assert "--upstream-" in fields["hint"]
    assert b"hunter-two" not in run.stored() + heard.body


def test_a_fault_after_the_upstream_has_worked_may_be_retried(rig):
    def hang_up(request):
        raise ConnectionAbortedError

    # The first is on a connection that was kept open, which orca makes up for by itself.
    run = rig.record(rig.origin(says("one"), hang_up, hang_up, says("two")).url)
    _, failed, retried = (run.ask(question(text)) for text in "abb")
    assert (failed.status, failed.headers["x-should-retry"], retried.status) == (502, "true", 200)


def test_a_key_that_is_not_accepted_is_told_once(rig):
    run = rig.record(rig.origin(Response(b"{}", 401)).url)
    assert [run.ask(question("hi")).status for _ in range(2)] == [401, 401]
    assert [event for _, event, _ in run.notices] == ["upstream.unauthorized"]


def test_names_are_looked_up_through_the_uplink(rig):
    run = rig.record("http://missing.test")
    assert "missing.test does not resolve" in message_of(run.ask(question("hi")))
    assert run.uplink.names == ["missing.test"]


def test_a_silent_handshake_times_out_but_a_slow_model_does_not(rig, monkeypatch):
    monkeypatch.setattr(dial, "CONNECT_TIMEOUT_S", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        run = rig.record(f"https://origin.test:{silent.getsockname()[1]}")
        assert "timed out" in message_of(run.ask(question("hi")))
    slow = rig.origin(lambda _: threading.Event().wait(0.6) or says("hi"))
    assert rig.record(slow.url).ask(question("hi")).status == 200


def test_a_redirect_is_followed_neither_by_us_nor_by_the_agent(rig):
    elsewhere = rig.origin(says("hi"))
    location = f"{elsewhere.url}/v1/messages"
    run = rig.record(rig.origin(Response(b"", 307, {"location": f"{location}?token=crumb"})).url)
    heard = run.ask(question("hi"))
    assert (heard.status, "location" in heard.headers, elsewhere.requests) == (400, False, [])
    assert f"redirects to {location}," in message_of(heard)


def test_a_reply_is_decoded_or_else_refused(rig):
    zipped = Response(gzip.compress(b'{"a":1}'), headers={"content-encoding": "gzip"})
    run = rig.record(rig.origin(zipped, Response(b"????", headers={"content-encoding": "compress"})).url)
    assert run.ask(question("hi")).body == b'{"a":1}'
    assert "content coding compress" in message_of(run.ask(question("hi")))


def test_a_certificate_is_trusted_only_through_the_routes_roots(rig, secure):
    origin, url, pem = secure
    assert "certificate is not trusted" in message_of(rig.record(url).ask(question("hi")))
    assert "no trusted authority" in message_of(rig.record(url, route={"ca_pem": "x"}).ask(question("hi")))
    assert origin.requests == []
    assert rig.record(url, route={"ca_pem": f"# F\u0151tan\u00fas\n{pem}"}).ask(question("hi")).status == 200


def test_the_users_proxy_carries_the_call_and_alone_gets_its_password(rig, secure):
    origin, url, pem = secure
    heads = []

    class Tunnel(socketserver.BaseRequestHandler):
        def handle(self):
            heads.append(self.request.recv(4096))
            self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            with socket.create_connection(origin.server_address) as far:
                other = {self.request: far, far: self.request}
                while data := (ready := select.select(other, [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)

    with socketserver.TCPServer(("127.0.0.1", 0), Tunnel) as tunnel:
        threading.Thread(target=tunnel.handle_request, daemon=True).start()
        proxy = f"http://me:p%40ssword@127.0.0.1:{tunnel.server_address[1]}"
        run = rig.record(url, route={"ca_pem": pem, "proxy": proxy})
        assert run.ask(question("hi")).status == 200
        run.finish()
    assert heads[0].startswith(b"CONNECT origin.test:")
    assert base64.b64encode(b"me:p@ssword") in heads[0]
    assert "proxy-authorization" not in origin.requests[0].headers
    assert run.uplink.names == []
