"""One call from the command line, through the same pipeline as any host's."""

from collections.abc import Sequence
from typing import Any

import click

from gateway import __version__
from gateway.app import running
from gateway.cli.arguments import read_arguments
from gateway.cli.common import say
from gateway.config.loading import Setup
from gateway.config.problems import SetupError, choose_from
from gateway.pipeline.in_force import locked_policy
from gateway.ports import Caller, Host
from gateway.protocol import eras, from_host, messages
from gateway.protocol.errors import INTERNAL_ERROR, RpcError
from gateway.protocol.rawjson import Object, decode_exactly, dig, encode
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


def print_result(result: dict[str, Any]) -> None:
    blocks = result.get("content") or [result.get("structuredContent", {})]
    for block in blocks if isinstance(blocks, list) else [blocks]:
        text = dig(block, "text")
        if not isinstance(text, str):
            is_media = dig(block, "type") in ("image", "audio")
            text = f"[{block.get('mimeType')}; --json shows its data]" if is_media else encode(block).decode()
        lines = text.replace("\r\n", "\n").removesuffix("\n").split("\n")
        click.echo("\n".join("\t".join(map(printable, line.split("\t"))) for line in lines))
