"""One call from the command line, through the same pipeline as any host's."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import click
import msgspec
from msgspec import Raw

from gateway import __version__
from gateway.app import running
from gateway.catalog.entries import Entry
from gateway.cli.common import say
from gateway.config.loading import Setup
from gateway.config.problems import SetupError, choose_from
from gateway.pipeline.in_force import locked_policy
from gateway.policy.validation import ArgumentCheck
from gateway.ports import Caller, Host
from gateway.protocol import eras, from_host, messages
from gateway.protocol.errors import INTERNAL_ERROR, RpcError
from gateway.protocol.rawjson import Object, decode, decode_exactly, dig, encode
from gateway.protocol.revisions import LATEST_SESSION
from gateway.protocol.text import printable


class _Terminal:
    def notify(self, method: str, params: Object) -> None:
        if said := dig(params, "message") or dig(params, "data"):
            say(str(said))

    async def ask(self, method: str, params: Object) -> Object:
        raise RpcError(INTERNAL_ERROR, "`wicket call` cannot answer questions")


async def call_once(setup: Setup, caller: Caller, tool: str, words: Sequence[str]) -> dict[str, Any]:
    in_force = locked_policy(setup)
    entry = in_force.policy.find(None, "tools", tool)
    host = Host(caller, LATEST_SESSION, name="wicket call", version=__version__, session="terminal")
    params = {"name": tool, "arguments": read_arguments(words, entry), "_meta": {"progressToken": 1}}
    try:
        request = from_host.parse(messages.request(1, "tools/call", params))
        assert isinstance(request, from_host.Request)
        async with running(in_force, "wicket call") as gateway:
            result = await gateway.pipeline.serve(host, request, _Terminal())
    except RpcError as error:
        if entry is None:
            names = [item.exposed for item in in_force.view(host).entries if item.kind == "tools"]
            raise SetupError(f"There is no tool {tool!r}. {choose_from(tool, names)}") from None
        if (decision := in_force.policy.decide(caller.persona, entry)).effect == "deny":
            raise SetupError(f"The persona {caller.persona} may not call {tool}: see {decision.rule}.") from None
        raise SetupError(printable(f"The call failed with error {error.code}: {error}")) from None
    answer: dict[str, Any] = decode_exactly(encode(eras.result_for(LATEST_SESSION, "tools/call", result)))
    return answer


def read_arguments(words: Sequence[str], entry: Entry | None) -> Raw:
    """One JSON object, or NAME=VALUE words, where a value is text if the tool's schema takes text."""
    if len(words) == 1 and words[0].lstrip().startswith("{"):
        try:
            decode(words[0])
        except msgspec.DecodeError as error:
            raise SetupError(f"The arguments are not valid JSON: {error}. Or write them as NAME=VALUE.") from None
        return Raw(words[0].encode())
    arguments: Object = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not equals:
            raise SetupError(f"{word!r} is not an argument. Write NAME=VALUE, or give one JSON object.")
        arguments[name] = value
        schema = dig(entry and entry.definition, "inputSchema")
        if not (declared := dig(schema, "properties", name)) or ArgumentCheck(
            {"$defs": dig(schema, "$defs") or {}, "allOf": [declared]}
        ).objection(value):
            with suppress(msgspec.DecodeError):
                arguments[name] = decode_exactly(value)
    return Raw(encode(arguments))


def print_result(result: dict[str, Any]) -> None:
    blocks = result.get("content") or [result.get("structuredContent", {})]
    for block in blocks if isinstance(blocks, list) else [blocks]:
        text = dig(block, "text")
        if not isinstance(text, str):
            is_media = dig(block, "type") in ("image", "audio")
            text = f"[{block.get('mimeType')}; --json shows its data]" if is_media else encode(block).decode()
        lines = text.replace("\r\n", "\n").removesuffix("\n").split("\n")
        click.echo("\n".join("\t".join(map(printable, line.split("\t"))) for line in lines))
