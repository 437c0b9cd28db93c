"""The sandbox's resolver. It answers from a table, so no name that the agent makes up leaves the machine."""

import asyncio
from collections.abc import Callable
from typing import Any, cast

from orca_runner.sidecar.hosts import host_of


class Resolver(asyncio.DatagramProtocol):
    """`address_of` gives a name's address in the sandbox, or None if there is no such name."""

    def __init__(self, address_of: Callable[[str], str | None]) -> None:
        self._address_of = address_of

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.DatagramTransport, transport)

    def datagram_received(self, data: bytes, addr: Any) -> None:
        from dnslib import QTYPE, RCODE, RR, A, DNSError, DNSLabelError, DNSRecord

        try:
            query = DNSRecord.parse(data)
            # It reads labels that are longer than it will write.
            query.reply().pack()
        except DNSError, DNSLabelError:
            return
        reply = query.reply()
        host = host_of(str(query.q.qname))
        # Only an address leads to a connection, so no other kind of question is worth a note.
        if query.q.qtype == QTYPE.A and host and (address := self._address_of(host)):
            reply.add_answer(RR(query.q.qname, QTYPE.A, ttl=3600, rdata=A(address)))
        elif query.q.qtype != QTYPE.AAAA:
            reply.header.rcode = RCODE.NXDOMAIN
        self._transport.sendto(reply.pack(), addr)
