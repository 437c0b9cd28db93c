"""Properties of the parsers of hosts, patterns, TLS greetings, DNS questions and the far wire's frames."""

import socket
import ssl
import struct
import threading
from contextlib import suppress
from functools import cache
from ipaddress import ip_address
from types import SimpleNamespace

import pytest
from dnslib import QTYPE, DNSRecord
from hypothesis import given
from hypothesis import strategies as st

from orca_runner.runtimes.far.wire import Wire
from orca_runner.sidecar.greeting import is_partial, server_name
from orca_runner.sidecar.hosts import Place, address_in, host_of, pattern_of, place_of
from orca_runner.sidecar.names import Resolver
from tests.support.fuzz import chunks_of, examples, spoiled_bytes, text_of

ANY_HOST = text_of(
    *(
        "a",
        "B",
        "example",
        ".",
        ".com",
        "*.",
        "*",
        "-",
        "_",
        "0",
        "1",
        "127",
        "0x7f",
        ":",
        "::",
        "ffff",
        "[",
        "]",
    ),
    *("1.2.3.4", "/8", "/0", ":443", ":0", "%", "@", " ", "\n", "\0", "ß", "٣", "\N{KELVIN SIGN}"),
    most=6,
)
LABELS = st.sampled_from(["a", "api", "x-1", "xn--caf-dma", "_srv", "l" * 60])
NAMES = st.lists(LABELS, min_size=2, max_size=4).map(".".join)
PORTS = st.integers(1, 65535)


@examples(300)
@given(ANY_HOST)
def test_a_host_has_one_spelling_and_no_name_is_an_address_to_the_c_library(text):
    if (place := place_of(text, 443)) is None:
        return
    assert (host_of(place.host), place_of(str(place), 1)) == (place.host, place)
    assert pattern_of(place.pattern).covers(place)
    if address_in(place.host) is None:
        with pytest.raises(OSError):
            socket.inet_aton(place.host)


@examples(300)
@given(ANY_HOST)
def test_a_pattern_is_refused_with_a_reason_or_opens_only_what_it_names(text):
    try:
        pattern = pattern_of(text)
    except ValueError as reason:
        assert str(reason).startswith(("it ", "its ", "a wildcard", "write"))
    else:
        assert not pattern.covers(Place("elsewhere.test", 443))
        assert "/" in text or not pattern.covers(Place("203.0.113.9", 443))


@given(NAMES, st.ip_addresses(), PORTS)
def test_a_pattern_covers_its_own_host_and_port_and_no_neighbour(name, address, port):
    plain, wild = pattern_of(f"{name.upper()}.:{port}"), pattern_of(f"*.{name}:{port}")
    hosts = (name, f"a.{name}", f"a{name}", f"{name}.test")
    assert [plain.covers(Place(host, port)) for host in hosts] == [True, False, False, False]
    assert [wild.covers(Place(host, port)) for host in hosts] == [False, True, False, False]
    assert not plain.covers(Place(name, port % 65535 + 1))
    long = Place(address.exploded, port)
    host = host_of(long.host)
    assert pattern_of(str(long)).covers_host(host)
    assert not pattern_of(str(long)).covers_host(str(type(ip_address(host))(int(ip_address(host)) ^ 1)))


@cache
def greeting(name):
    sent, context = ssl.MemoryBIO(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    with suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname=name).do_handshake()
    return sent.read()


@pytest.mark.filterwarnings("error")
@given(NAMES, st.data())
def test_a_tls_greeting_is_waited_for_whole_and_gives_its_name_or_none(name, data):
    whole = greeting(name)
    assert (is_partial(whole), server_name(whole)) == (False, name)
    assert is_partial(whole[: data.draw(st.integers(1, len(whole) - 1))])
    odd_name = data.draw(st.binary(min_size=len(name), max_size=len(name)))
    for spoiled in (data.draw(spoiled_bytes(whole)), whole.replace(name.encode(), odd_name)):
        found = server_name(spoiled)
        assert found is None or (found == host_of(found) and found.encode() in spoiled.lower())


def resolved(datagram):
    """The replies, and the names that were looked up."""
    replies, asked = [], []
    resolver = Resolver(lambda host: asked.append(host) or "127.0.0.9")
    resolver.connection_made(SimpleNamespace(sendto=lambda data, _: replies.append(data)))
    resolver.datagram_received(datagram, None)
    return replies, asked


@examples(200)
@given(NAMES, st.sampled_from(["A", "AAAA", "TXT"]), st.data())
def test_a_dns_question_gets_its_own_answer_and_a_spoiled_one_at_most_one(name, kind, data):
    question = DNSRecord.question(name.upper(), kind)
    question.header.id = 7
    (reply,), asked = resolved(bytes(question.pack()))
    answers = [(record.rtype, str(record.rdata)) for record in DNSRecord.parse(reply).rr]
    assert (answers, asked) == (([(QTYPE.A, "127.0.0.9")], [name]) if kind == "A" else ([], []))

    question.add_answer(*DNSRecord.parse(reply).rr)
    spoiled = data.draw(spoiled_bytes(bytes(question.pack())))
    replies, asked = resolved(spoiled)
    assert [reply[:2] for reply in replies] in ([], [spoiled[:2]])
    assert all(host == host_of(host) for host in asked)


def test_a_dns_question_with_too_long_a_label_is_dropped():
    assert resolved(b"\0\7\1\0\0\1" + bytes(6) + b"\x41" + b"a" * 65 + b"\0\0\1\0\1") == ([], [])


def frame(kind, number, data=b""):
    return struct.pack("!BII", kind, number, len(data)) + data


OPEN, DATA, END = 1, 4, 6


@examples(40)
@given(st.lists(st.binary(min_size=1, max_size=20), max_size=5), st.data())
def test_the_far_wire_delivers_the_same_bytes_wherever_its_frames_are_split(pieces, data):
    frames = frame(OPEN, 1, b'"x"') + b"".join(frame(DATA, 1, piece) for piece in pieces) + frame(END, 1)
    ours, theirs = socket.socketpair()
    read = threading.Event()

    def arriving(chunks):
        yield from chunks
        read.wait()

    Wire(arriving(data.draw(chunks_of(frames))), len, lambda _: theirs, client=False)
    with ours, ours.makefile("rb") as file:
        assert file.read() == b"".join(pieces)
        read.set()


@examples(60)
@given(
    st.lists(
        st.builds(
            frame,
            st.integers(0, 9),
            st.integers(0, 3),
            text_of(b"[", b"]", b"1", b",", b'"x"', b"\xff", most=5),
        )
        | st.binary(max_size=12)
    )
)
def test_the_far_wire_ends_quietly_on_any_frames_and_tells_who_waits(frames):
    asked, raised = threading.Event(), []

    def arriving():
        asked.wait()
        yield from frames

    def refuse(_):
        raise ConnectionRefusedError(111, "refused")

    before = set(threading.enumerate())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threading, "excepthook", raised.append)
        wire = Wire(arriving(), lambda data: data[0] == OPEN and asked.set(), refuse, client=False)
        with suppress(OSError):
            wire.open("x").close()
        assert wire.closed.wait(60)
        for thread in set(threading.enumerate()) - before:
            if "_receive" in thread.name:
                thread.join()
    assert raised == []
