"""Waits out a provider's passing faults, so that every fork meets them alike, whatever its agent would do."""

import asyncio
import random
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from orca_runner.sidecar.exchange import Answer, Call, HungUp, whole
from orca_runner.sidecar.upstream import Upstream

ATTEMPTS = 6
_FIRST_WAIT_S = 0.5
# A provider that asks for longer has a limit that one run cannot wait out.
_LONGEST_WAIT_S = 60.0
_PASSING = {408, 409, 429}
# A 429 that means the money has run out.
_SPENT = b"insufficient_quota"


async def patiently(upstream: Upstream, call: Call) -> tuple[Answer, float]:
    """The first answer that is no passing fault, or the last; and when its attempt began."""
    attempt = 0
    while True:
        began = time.monotonic()
        answer = await upstream.answer(call, None)
        if answer.status < 400:
            return answer, began
        body = bytearray()
        with suppress(HungUp):
            async for chunk in answer.chunks:
                body += chunk
        answer.done()
        attempt += 1
        wait_s = _wait_s(answer.headers, attempt)
        if attempt == ATTEMPTS or wait_s > _LONGEST_WAIT_S or not is_passing(answer) or _SPENT in body:
            return replace(answer, chunks=whole(bytes(body))), began
        await asyncio.sleep(wait_s)


def is_passing(answer: Answer) -> bool:
    said = answer.headers.get("x-should-retry")
    return said == "true" or (said != "false" and (answer.status in _PASSING or answer.status >= 500))


def _wait_s(headers: Mapping[str, str], attempt: int) -> float:
    for name, unit_s in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return max(0.0, float(headers[name]) * unit_s)
    # Spread out, or forks that were refused together would come back together.
    return _FIRST_WAIT_S * 2.0 ** (attempt - 1) * random.uniform(0.75, 1)
