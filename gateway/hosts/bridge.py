"""A stdio host's way to a gateway that runs elsewhere. It carries messages, and decides nothing."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress

from gateway.background import Background, wait_for
from gateway.config.schema import Limits
from gateway.hosts.peer import Peer
from gateway.hosts.standard_io import StandardOutput, input_lines
from gateway.protocol import from_host, from_server, messages
from gateway.protocol import headers as mirrored
from gateway.protocol.errors import INTERNAL_ERROR, MalformedMessage, RpcError
from gateway.protocol.framing import EventParser
from gateway.protocol.from_host import Request
from gateway.protocol.offer import LISTS
from gateway.protocol.rawjson import dig
from gateway.protocol.revisions import PROTOCOL_VERSION
from gateway.upstreams.failures import Interrupted, Unavailable, UpstreamFailure
from gateway.upstreams.http_client import HttpClient, all_events, is_event_stream, too_large
from gateway.upstreams.http_wire import Response
from gateway.upstreams.streamable import POST_HEADERS

log = logging.getLogger(__name__)

_MAX_RETRY_SECONDS = 15
_CANCEL_PAUSES = (0.05, 0.1, 0.25, 0.5, 1, 2, 5)

# Gives the bearer credential. It is told the one that was just refused, if one was.
Credential = Callable[[str | None], Awaitable[str]]


class Bridge:
    def __init__(self, url: str, credential: Credential) -> None:
        self._limits = Limits()
        self._client = HttpClient(url, {}, self._limits.reply_size)
        self._credential = credential
        self._output = StandardOutput()
        self._peer = Peer()
        self._requests, self._listens = Background(), Background()
        self._listening: asyncio.Task[None] | None = None
        self._session: dict[str, str] = {}
        # What it takes to make the session again, should the gateway forget it.
        self._opening = b""
        self._settings: dict[str, bytes] = {}
        # The latest questions put to the host. The gateway ignores a second answer to one.
        self._unanswered: deque[str | int] = deque(maxlen=256)
        self._has_input_ended = False
        self._renewing = asyncio.Lock()
        self._tools: dict[str, mirrored.MirroredParams] = {}

    async def run(self) -> None:
        try:
            async for line in input_lines(self._limits.request_size, self._output):
                try:
                    if not isinstance(line, bytes):
                        raise from_host.too_large(self._limits.request_size, line)
                    await self._received(line)
                except MalformedMessage as error:
                    self._output.put(messages.error(error.request_id, error))
            self._has_input_ended = True
            self._answer_for_a_gone_host()
            await self._requests.wait()
        finally:
            await self._requests.stop()
            await self._listens.stop()
            await self._output.drain()
            if self._session:
                with suppress(UpstreamFailure, TimeoutError):
                    (await wait_for(self._request("DELETE", self._session), 1)).release()
            await self._client.close()

    async def _received(self, line: bytes) -> None:
        message = from_host.parse(line)
        request = message if isinstance(message, Request) else None
        if request and request.method == "notifications/cancelled" and not self._session:
            self._peer.cancel(request.params.get("requestId"))
        elif request and request.method == "notifications/cancelled":
            self._requests.start(self._cancel_in_session(line, request))
        elif request and request.method == "initialize":
            # What follows needs the session that this makes.
            self._opening, self._session, self._settings = line, {}, {}
            await self._carry(line, request)
        else:
            is_listen = request and request.method == "subscriptions/listen"
            task = (self._listens if is_listen else self._requests).start(self._carry(line, request))
            self._peer.running[task] = request.id if request else None
            task.add_done_callback(self._peer.running.pop)

    async def _cancel_in_session(self, line: bytes, request: Request) -> None:
        """It can overtake the request that it is about, so it is repeated until that one ends."""
        cancelled = [task for task, running in self._peer.running.items() if running == request.params.get("requestId")]
        for pause in _CANCEL_PAUSES if cancelled else ():
            await self._carry(line, request)
            if not (await asyncio.wait(cancelled, timeout=pause))[1]:
                return

    def _deliver(self, message: bytes) -> None:
        self._output.put(message)
        if b'"method"' in message[:200] or b'"method"' in message[-200:]:
            parsed = from_server.parse(message)[0]
            if parsed.method is not None and parsed.id is not None:
                self._unanswered.append(parsed.id)
                self._answer_for_a_gone_host()

    def _answer_for_a_gone_host(self) -> None:
        while self._has_input_ended and self._unanswered:
            refusal = messages.error(self._unanswered.pop(), RpcError(INTERNAL_ERROR, "The host has gone"))
            self._requests.start(self._carry(refusal, None))

    async def _carry(self, line: bytes, request: Request | None) -> None:
        try:
            if request and PROTOCOL_VERSION in request.meta:
                response = await self._request("POST", await self._stateless_headers(request), line)
            elif line is self._opening:
                return self._output.put(await self._open_session())
            else:
                response = await self._post_in_session(line, request)
            async with response:
                await self._pass_on(response, request)
        except UpstreamFailure as failure:
            log.warning("The gateway failed: %s", failure)
            if request and request.id is not None:
                aftermath = "The request may have run." if failure.may_have_run else "The request did not run."
                problem = f"The gateway at {self._client.url.origin()} failed: {failure}. {aftermath}"
                self._output.put(messages.error(request.id, RpcError(INTERNAL_ERROR, problem)))
        return None

    async def _pass_on(self, response: Response, request: Request | None) -> None:
        if not is_event_stream(response):
            if body := await self._read(response):
                self._output.put(body)
            return
        last = b""
        async for event in all_events(response, EventParser(self._limits.reply_size)):
            if not isinstance(event.data, bytes):
                raise too_large(self._limits.reply_size)
            self._deliver(last := event.data)
        # A session's stream that ends cleanly with no answer is that of a cancelled request.
        if request and response.content.exception() and not (last and from_server.parse(last)[0].method is None):
            raise Interrupted("the connection to it broke")

    async def _read(self, response: Response) -> bytes:
        body = await self._client.read(response)
        if response.status >= 400 or (body and response.content_type != "application/json"):
            reply = None
            with suppress(ValueError, IndexError):
                reply = from_server.parse(body)[0]
            if reply is None or reply.id is None:
                said = reply and dig(reply.error, "message")
                failure = Unavailable if 400 <= response.status < 500 else Interrupted
                raise failure(f"it answered HTTP {response.status}", str(said or "check the URL"))
        return body

    async def _request(self, method: str, headers: dict[str, str], body: bytes = b"") -> Response:
        credential = await self._credential(None)
        response = await self._client.request(
            method, {**POST_HEADERS, **headers, "Authorization": f"Bearer {credential}"}, body
        )
        if response.status == 401 and (renewed := await self._credential(credential)) != credential:
            response.release()
            return await self._client.request(
                method, {**POST_HEADERS, **headers, "Authorization": f"Bearer {renewed}"}, body
            )
        return response

    async def _open_session(self) -> bytes:
        async with await self._request("POST", {}, self._opening) as response:
            welcome = await self._read(response)
        if session_id := response.headers.get("Mcp-Session-Id"):
            revision = str(dig(from_server.parse(welcome)[0].result, "protocolVersion"))
            self._session = {"Mcp-Session-Id": session_id, "MCP-Protocol-Version": revision}
            self._listening = self._listening or self._listens.start(self._keep_listening())
        return welcome

    async def _renew(self, lost: dict[str, str]) -> None:
        async with self._renewing:
            if self._session is lost:
                await self._open_session()
                for line in self._settings.values():
                    (await self._request("POST", self._session, line)).release()
                for name in LISTS:
                    self._output.notify(f"notifications/{name}/list_changed", {})

    async def _post_in_session(self, line: bytes, request: Request | None) -> Response:
        if request and request.method in ("logging/setLevel", "resources/subscribe", "resources/unsubscribe"):
            setting = str(request.params.get("uri"))
            self._settings[setting] = line
            if request.method == "resources/unsubscribe":
                del self._settings[setting]
        session = self._session
        response = await self._request("POST", session, line)
        if response.status != 404 or not session:
            return response
        response.release()
        await self._renew(session)
        return await self._request("POST", self._session, line)

    async def _keep_listening(self) -> None:
        delay = 0.25
        while True:
            session = self._session
            with suppress(UpstreamFailure):
                async with await self._request("GET", session) as response:
                    if response.status == 404:
                        await self._renew(session)
                    elif response.status == 200:
                        delay = 0.25
                        await self._pass_on(response, None)
            await asyncio.sleep(delay)
            delay = min(delay * 2, _MAX_RETRY_SECONDS)

    async def _stateless_headers(self, request: Request) -> dict[str, str]:
        version = mirrored.wrap(str(request.meta[PROTOCOL_VERSION]))
        headers = {"MCP-Protocol-Version": version, "Mcp-Method": mirrored.wrap(request.method)}
        if request.method == "tools/list":
            self._tools = {}
        name = request.params.get(mirrored.NAME_PARAMS.get(request.method, ""))
        if not isinstance(name, str):
            return headers
        if request.method == "tools/call" and isinstance(arguments := request.params.get("arguments"), dict):
            if name not in self._tools:
                await self._learn_tools(request, version)
            if name in self._tools:
                headers |= self._tools[name].outbound(arguments, None) or {}
        return headers | {"Mcp-Name": mirrored.wrap(name)}

    async def _learn_tools(self, call: Request, version: str) -> None:
        """A stdio host sends no headers, so those that mirror arguments are made from the tools' schemas."""
        meta = {key: value for key, value in call.meta.items() if key != "progressToken"}
        listing = messages.request(0, "tools/list", {"_meta": meta})
        async with await self._request(
            "POST", {"MCP-Protocol-Version": version, "Mcp-Method": "tools/list"}, listing
        ) as response:
            tools = dig(from_server.parse(await self._read(response))[0].result, "tools") or []
        self._tools = {tool["name"]: mirrored.MirroredParams(tool.get("inputSchema")) for tool in tools}
