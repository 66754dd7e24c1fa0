"""HTTP responses that no SDK sends, but a proxy in front of a server may."""

import asyncio
from contextlib import asynccontextmanager, suppress

import pytest

from gateway.upstreams.failures import Interrupted
from gateway.upstreams.http_client import HttpClient

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n"


@asynccontextmanager
async def client_of(first, rest=b""):
    """Its server answers with `first`, then sends `rest` once that has been read. Later answers are plain."""
    answers, writers = [first], []

    async def serve(reader, writer):
        writers.append(writer)
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while await reader.readuntil(b"\r\n\r\n"):
                writer.write(answers.pop() if answers else OK)

    async def fetch(rest=b""):
        async with await client.request("POST", {}) as response:
            writers[-1].write(rest)
            return await client.read(response)

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        client = HttpClient(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/", {}, 1000)
        try:
            yield lambda: fetch(rest)
            assert await fetch() == b"ok"
        finally:
            await client.close()
            for writer in writers:
                writer.close()


@pytest.mark.parametrize(
    "response",
    [
        OK.replace(b"\r\n", b"\r\nSet-Cookie: %b\r\n" % (b"a" * 20_000), 1),
        b"HTTP/1.1 103 Early Hints\r\n\r\n" + OK,
        CHUNKED + b"0\r\nContent-Encoding: gzip\r\n\r\n",
        OK + OK.replace(b"ok", b"no"),
    ],
    ids=["long header", "early hints", "trailer", "two answers"],
)
async def test_an_odd_response_is_read_and_leaves_the_next_alone(response):
    async with client_of(response) as fetch:
        assert await fetch() == b"ok"


@pytest.mark.parametrize(
    ("first", "rest"),
    [(CHUNKED, b"zz\r\n"), (b"HTTP/1.1 101 Switching\r\nUpgrade: h2c\r\nConnection: upgrade\r\n\r\n", b"")],
    ids=["broken chunk", "upgrade"],
)
async def test_a_response_that_cannot_go_on_fails_at_once(first, rest):
    async with client_of(first, rest) as fetch:
        with pytest.raises(Interrupted):
            await fetch()
