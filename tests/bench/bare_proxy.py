"""The floor of a recorded turn: `bare_proxy.py URL PORT` only relays, on the libraries that orca uses."""

import asyncio
import sys

import aiohttp
import uvloop
from aiohttp import web


async def serve(url, port):
    async def relay(request):
        body = b"".join([chunk async for chunk in request.content.iter_any()])
        async with client.post(url + request.raw_path, data=body, headers=request.headers) as answer:
            response = web.StreamResponse(status=answer.status)
            await response.prepare(request)
            async for chunk in answer.content.iter_any():
                await response.write(chunk)
        return response

    async with aiohttp.ClientSession() as client:
        server = web.Server(relay, access_log=None, read_bufsize=4 << 20)
        await asyncio.get_running_loop().create_server(server, "127.0.0.1", port)
        await asyncio.Future()


if __name__ == "__main__":
    uvloop.run(serve(sys.argv[1], int(sys.argv[2])))
