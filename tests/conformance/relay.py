"""A loopback relay that adds a key to each request, because the conformance suite cannot send one.

It works on bytes: an HTTP library would tidy the very headers that the suite malforms on purpose.
"""

import asyncio
from contextlib import asynccontextmanager, contextmanager, suppress
from urllib.parse import urlsplit

from anyio.from_thread import start_blocking_portal

BLOCK = 64 * 1024
MAX_HEAD = 4 * 1024 * 1024


@contextmanager
def relay(url, key):
    """Yield a URL that reaches `url` with `Authorization: Bearer <key>` on every request."""
    target = urlsplit(url)
    if target.scheme != "http" or target.hostname not in ("127.0.0.1", "localhost", "::1"):
        raise ValueError(f"The relay only reaches plain HTTP on loopback, not {url}")
    header = f"Authorization: Bearer {key}\r\n".encode()
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(_listen(target.hostname, target.port or 80, header)) as port,
    ):
        yield target._replace(netloc=f"127.0.0.1:{port}").geturl()


@asynccontextmanager
async def _listen(host, port, header):
    connections = set()

    def accept(reader, writer):
        task = asyncio.create_task(_join(reader, writer, host, port, header))
        connections.add(task)
        task.add_done_callback(connections.discard)
        task.add_done_callback(lambda _: writer.close())

    server = await asyncio.start_server(accept, "127.0.0.1", 0, limit=MAX_HEAD)
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        server.close()
        await _cancel(list(connections))


async def _join(from_client, to_client, host, port, header):
    try:
        from_server, to_server = await asyncio.open_connection(host, port)
    except OSError:
        return
    requests = asyncio.create_task(_pass_requests(from_client, to_server, header))
    responses = asyncio.create_task(_pass_rest(from_server, to_client))
    try:
        await asyncio.wait([requests, responses], return_when=asyncio.FIRST_COMPLETED)
    finally:
        to_server.close()
        await _cancel([requests, responses])


async def _cancel(tasks):
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def _pass_requests(reader, writer, header):
    try:
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            await _write(writer, head[:-2] + header + b"\r\n")
            await _pass_body(reader, writer, head)
    except ValueError:
        # With the framing unreadable there is no next request to find; the server gets to refuse this one.
        await _pass_rest(reader, writer)


async def _pass_body(reader, writer, head):
    lines = (line.partition(b":") for line in head.lower().split(b"\r\n")[1:])
    fields = {name: value for name, _, value in lines}
    if b"chunked" not in fields.get(b"transfer-encoding", b""):
        await _pass_exactly(reader, writer, int(fields.get(b"content-length", 0)))
        return
    while size := int((await _pass_line(reader, writer)).partition(b";")[0], 16):
        await _pass_exactly(reader, writer, size + len(b"\r\n"))
    while await _pass_line(reader, writer) != b"\r\n":  # Trailers.
        pass


async def _pass_line(reader, writer):
    line = await reader.readuntil(b"\r\n")
    await _write(writer, line)
    return line


async def _pass_exactly(reader, writer, size):
    while size > 0:
        data = await reader.read(min(size, BLOCK))
        if not data:
            raise EOFError
        await _write(writer, data)
        size -= len(data)


async def _pass_rest(reader, writer):
    while data := await reader.read(BLOCK):
        await _write(writer, data)


async def _write(writer, data):
    # Only the reading side ends a connection: a server that hangs up early may have left an answer to pass on.
    if not writer.is_closing():
        writer.write(data)
        with suppress(OSError):
            await writer.drain()
