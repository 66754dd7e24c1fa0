"""A host's messages, whatever carried them: some are answered here, and the rest go down the pipeline."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from gateway.hosts.envelope import is_log_level
from gateway.hosts.peer import Peer
from gateway.pipeline.pipeline import Pipeline
from gateway.pipeline.refusal import TOO_DEEP
from gateway.ports import Channel, Host
from gateway.protocol import eras, messages
from gateway.protocol.errors import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    INVALID_REQUEST,
    MalformedMessage,
    RpcError,
    method_not_found,
)
from gateway.protocol.from_host import Answer, Message, Request
from gateway.protocol.rawjson import Object
from gateway.protocol.revisions import STATELESS, WITH_BATCHES

_LOCAL = frozenset({"initialize", "server/discover", "ping", "logging/setLevel"})


class Dispatcher:
    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline

    async def answer(self, host: Host, request: Request, channel: Channel) -> tuple[bytes, int | None]:
        """The response, and its error code if it is an error."""
        method = request.method
        try:
            if method in _LOCAL:
                result = self._answer_here(host, request)
            else:
                result = await self.pipeline.serve(host, request, channel)
            return messages.result(request.id, eras.result_for(host.revision, method, result)), None
        except RecursionError:
            # Shaping can open parts of a server's answer that nothing had opened before.
            shaped = RpcError(INTERNAL_ERROR, TOO_DEEP)
        except RpcError as error:
            shaped = error
            with suppress(RecursionError):
                shaped = eras.error_for(host.revision, method, error)
        return messages.error(request.id, shaped), shaped.code

    def welcome(self, host: Host, request: Request) -> bytes:
        """The response to `initialize`."""
        introduction = self.pipeline.introduction(host)
        return messages.result(
            request.id, {"protocolVersion": host.revision, "serverInfo": eras.IDENTITY, **introduction}
        )

    def absorb(self, peer: Peer, message: Message) -> None:
        """For a message that gets no response."""
        if isinstance(message, Answer):
            peer.answered(message)
        elif message.method == "notifications/cancelled":
            peer.cancel(message.params.get("requestId"))
        elif message.method == "notifications/roots/list_changed" and peer.host:
            self.pipeline.roots_changed(peer.host)

    async def answer_batch(
        self, peer: Peer, batch: Sequence[Message | MalformedMessage], channel: Channel
    ) -> bytes | None:
        """Each member is judged alone. None if none of them needs a response."""
        if peer.host is None or peer.host.revision != WITH_BATCHES:
            raise batch_refusal()
        replies, tasks = [], []
        for member in batch:
            if isinstance(member, MalformedMessage):
                replies.append(messages.error(member.request_id, member))
            elif isinstance(member, Request) and member.id is not None:
                tasks.append(asyncio.create_task(self.answer(peer.host, member, channel)))
                peer.running[tasks[-1]] = member.id
            else:
                self.absorb(peer, member)
        try:
            await asyncio.gather(*tasks, return_exceptions=True)
        finally:
            for task in tasks:
                del peer.running[task]
        replies += [task.result()[0] for task in tasks if not task.cancelled()]
        return b"[%b]" % b",".join(replies) if replies else None

    def _answer_here(self, host: Host, request: Request) -> Object:
        method = request.method
        if (host.revision == STATELESS) != (method == "server/discover"):
            raise method_not_found(method)
        if method == "server/discover":
            return {"supportedVersions": [STATELESS], **self.pipeline.introduction(host)}
        if method == "initialize":
            raise RpcError(INVALID_REQUEST, "`initialize` cannot be part of a batch")
        if method == "logging/setLevel":
            if not is_log_level(request.params.get("level")):
                raise RpcError(INVALID_PARAMS, '"level" is not a log level')
            host.log_level = request.params["level"]
        return {}


def batch_refusal() -> MalformedMessage:
    return MalformedMessage(
        INVALID_REQUEST, f"Only a session of MCP {WITH_BATCHES} may send batches. Send one message."
    )
