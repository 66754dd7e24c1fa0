"""Carrying a request to another replica, and its answer back. Nothing that may have arrived is sent again."""

import asyncio
import logging
from contextlib import suppress
from typing import Any, Final

from gateway.cluster.channel import Channel
from gateway.hosts.http import HeaderLines, HttpRefusal, HttpRequest
from gateway.hosts.reply import Reply, Waiting
from gateway.pipeline.in_force import PolicyInForce
from gateway.pipeline.refusal import OUTCOME_UNKNOWN
from gateway.protocol import from_host, messages
from gateway.protocol.errors import INTERNAL_ERROR, RpcError
from gateway.protocol.from_host import Request
from gateway.store.replicas import Member
from gateway.upstreams.failures import Interrupted, UpstreamFailure
from gateway.upstreams.http_client import is_event_stream
from gateway.upstreams.http_wire import BROKEN, Response

log = logging.getLogger(__name__)

CLIENT: Final = b"wicket-client"
SCHEME: Final = b"wicket-scheme"
HOST: Final = b"wicket-host"
# Marks a message that is to be served wherever it arrives.
COPY: Final = b"wicket-copy"

_PASSED_ON = (
    b"authorization", b"accept", b"content-type", b"cookie", b"traceparent", b"tracestate", b"baggage",
    b"x-forwarded-proto",
)  # fmt: skip
_PASSED_BACK = ("mcp-session-id", "www-authenticate", "retry-after", "allow")
_OWN_TO_EACH_LEG = (b"connection", b"transfer-encoding")
_MAX_FORM = 2**20
_COPY_SECONDS = 5


class Passing:
    def __init__(self, channel: Channel, waiting: Waiting, in_force: PolicyInForce) -> None:
        self._in_force = in_force
        self._channel = channel
        self._waiting = waiting
        self._listening: set[asyncio.Task[Any]] = set()
        self._is_stopping = False

    async def message(self, request: HttpRequest, body: bytes, member: Member) -> None:
        """Raises `NotDelivered`, having sent the host nothing, if the replica did not take it."""
        reply, task = Reply(request), asyncio.current_task()
        assert task
        # To the other replica, this one hanging up is the host hanging up.
        reply.on_hangup = task.cancel
        self._waiting.add(reply)
        if request.scope["method"] == "GET" or request.headers.get(b"mcp-method") == b"subscriptions/listen":
            self._listening.add(task)
            if self._is_stopping:
                task.cancel()
        try:
            async with await self._send(request, body, member) as response:
                request.reply_headers += _passed_back(response)
                last, status = await _relay(response, reply), response.status
        except (Interrupted, *BROKEN):
            last, status = _unknown_outcome(body), 200
        except asyncio.CancelledError:
            last, status = None if task in self._listening else _unknown_outcome(body), 200
            reply.keep_alive()
        finally:
            self._listening.discard(task)
            self._waiting.remove(reply)
            reply.stop_watching()
        await (reply.finish(last, status) if last or reply.is_stream else request.respond(202 if body else status))

    async def page(self, request: HttpRequest, member: Member) -> None:
        # For the pages that redirect to themselves.
        host = {HOST.decode(): request.headers[b"host"].decode("latin-1")}
        try:
            response = await self._send(request, await request.read(_MAX_FORM), member, host)
        except UpstreamFailure:
            raise HttpRefusal(
                503, "The replica that you signed in to has gone. Reload this page in a moment."
            ) from None
        async with response:
            lines = [(name.lower().encode(), value.encode()) for name, value in response.headers.items()]
            headers = [line for line in lines if line[0] not in _OWN_TO_EACH_LEG]
            await request.send({"type": "http.response.start", "status": response.status, "headers": headers})
            hangup = Reply(request).watch()
            try:
                # A download that breaks off is left unfinished, so that the browser knows.
                with suppress(*BROKEN):
                    while (
                        request.scope["method"] != "HEAD"
                        and not hangup.done()
                        and (chunk := await response.content.readany())
                    ):
                        await request.send({"type": "http.response.body", "body": chunk, "more_body": True})
                    await request.send({"type": "http.response.body", "body": b""})
            finally:
                hangup.cancel()

    async def copy(self, request: HttpRequest, body: bytes, member: Member) -> None:
        with suppress(UpstreamFailure, TimeoutError):
            async with asyncio.timeout(_COPY_SECONDS):
                (await self._send(request, body, member, {COPY.decode(): "1"})).release()

    def end_listening(self) -> None:
        """Their hosts open them again, through another replica."""
        self._is_stopping = True
        for task in self._listening:
            task.cancel()

    def report(self, member: Member | None) -> None:
        if member:
            log.error("Cannot reach the replica %s at %s. Check its `cluster.advertise`", member.name, member.address)

    async def _send(
        self, request: HttpRequest, body: bytes, member: Member, more: dict[str, str] | None = None
    ) -> Response:
        scope = request.scope
        is_secure = scope["scheme"] == "https" or request.headers.get(b"origin", b"").startswith(b"https")
        headers = {
            name.decode(): value.decode(errors="surrogateescape")
            for name, value in request.headers.items()
            if name in _PASSED_ON or name.startswith(b"mcp-") or name in self._in_force.forwarded_headers
        }
        headers |= {CLIENT.decode(): request.address, SCHEME.decode(): "https" if is_secure else "http", **(more or {})}
        target = b"%b?%b" % (scope["raw_path"], scope["query_string"])
        return await self._channel.request(member, scope["method"], target.decode("latin-1"), headers, body)


def _passed_back(response: Response) -> HeaderLines:
    return tuple((name.encode(), response.headers[name].encode()) for name in _PASSED_BACK if name in response.headers)


async def _relay(response: Response, reply: Reply) -> bytes | None:
    """A plain answer is returned. Events are sent on whole, so that an error can follow any of them."""
    if not is_event_stream(response):
        return await response.content.read()
    begun = bytearray()
    while chunk := await response.content.readany():
        begun += chunk
        if (end := begun.rfind(b"\n\n", max(0, len(begun) - len(chunk) - 1))) >= 0:
            reply.put_framed(bytes(begun[: end + 2]))
            del begun[: end + 2]
            await reply.drain()
    return None


def _unknown_outcome(body: bytes) -> bytes | None:
    message = from_host.parse(body) if body else []
    error = RpcError(INTERNAL_ERROR, f"The replica that had this request has stopped. {OUTCOME_UNKNOWN}")
    asked = [item for item in (message if isinstance(message, list) else [message]) if isinstance(item, Request)]
    errors = b",".join(messages.error(item.id, error) for item in asked if item.id is not None)
    return (b"[%b]" % errors if isinstance(message, list) else errors) if errors else None
