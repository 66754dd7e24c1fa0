"""Resources: listing them, and finding the one server that a URI belongs to."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING

from gateway.catalog.uris import expose_uri, split_uri
from gateway.pipeline.context import Context
from gateway.pipeline.forwarding import Forwarder
from gateway.pipeline.guards import Guards
from gateway.pipeline.in_force import PolicyInForce
from gateway.pipeline.known_uris import KnownUris
from gateway.pipeline.named import refuse_cursor, resolve
from gateway.pipeline.resource_lists import ResourceLists
from gateway.pipeline.skills import check_read
from gateway.policy.decision import NOT_FOUND
from gateway.policy.filters import FoundIn
from gateway.protocol.errors import INVALID_PARAMS, RESOURCE_NOT_FOUND, RpcError
from gateway.protocol.rawjson import Object, elements, members, text_of

if TYPE_CHECKING:
    from mcp import UriTemplate

# How old a list may be and still say who owns a URI.
_OWNERSHIP_SECONDS = 5
# One letter before the colon is a drive.
_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:/")
# For a template that the SDK cannot parse.
_VARIABLE = re.compile(r"\{[^\w{}]?([^{}*]*)\*?\}")


class Resources:
    def __init__(
        self, in_force: PolicyInForce, forwarder: Forwarder, guards: Guards, lists: ResourceLists, known: KnownUris
    ) -> None:
        self._in_force = in_force
        self._forwarder = forwarder
        self._guards = guards
        self._lists = lists
        self._known = known

    async def list_all(self, context: Context) -> Object:
        refuse_cursor(context)
        view, listed = context.view, dict[str, Object]()
        servers = [server for server in view.resource_servers if not self._guards.is_blocked(server)]
        listings = await self._lists.of(context.host, servers)
        self._catch_up(context)
        for server, listing in listings.items():
            for uri, resource in listing.resources.items():
                if _is_allowed(context, server, uri):
                    exposed = expose_uri(view.tag_of(server), uri)
                    listed.setdefault(exposed, {**resource, "uri": exposed})
        is_whole = len(listings) == len(view.resource_servers)
        ttl = min((listing.ttl_ms for listing in listings.values()), default=0) if is_whole else 0
        return {"resources": list(listed.values()), "ttlMs": ttl}

    async def read(self, context: Context) -> Object:
        asked = context.required("uri", str)
        server, uri = await self.resolve(context, asked)
        try:
            context.headers = context.request.mirrored
            result = await self._guards.pass_on(context, server, context.outbound(uri=uri), None)
        except RpcError as error:
            if text_of((data := members(error.body.get("data"))).get("uri")) == uri:
                error.body["data"] = {**data, "uri": asked}
            raise
        if self._catch_up(context) and not _is_allowed(context, server, uri):
            context.record.decided(context.policy.decide_resource(context.host.caller.persona, server, uri))
            raise RpcError(RESOURCE_NOT_FOUND, "Resource not found", {"uri": asked})
        await check_read(context, server, uri, result)
        return result

    async def complete(self, context: Context) -> Object:
        reference = context.required("ref", dict)
        if reference.get("type") == "ref/prompt":
            entry, _ = resolve(context, "prompts", context.required("name", str, reference), None)
            server, target = entry.server, {"name": entry.name}
        elif reference.get("type") == "ref/resource":
            entry, uri = None, context.required("uri", str, reference)
            server, uri = await self.resolve(context, uri, missing_code=INVALID_PARAMS)
            target = {"uri": uri}
        else:
            raise RpcError(INVALID_PARAMS, '"ref.type" must be "ref/prompt" or "ref/resource"')
        if "completions" not in context.policy.catalog.offers[server].capabilities:
            return {"completion": {"values": []}}
        # Built anew, so that the server reads only the reference that was judged.
        params = context.outbound(ref={"type": reference["type"], **target})
        if not context.policy.limits_resources(context.host.caller.persona, server):
            return await self._forwarder.exchange(context, server, params, entry)
        params, uri_for = _judged_completion(context, params, target.get("uri"))
        result = await self._forwarder.exchange(context, server, params, entry)
        _drop_values(context, result, server, uri_for, "resource" if "uri" in target else "link")
        return result

    async def resolve(self, context: Context, asked: str, missing_code: int = RESOURCE_NOT_FOUND) -> tuple[str, str]:
        """The server and its own URI. What the caller may not read is answered as what does not exist."""
        record = context.record
        record.about(asked)
        record.fields.tool_class = "read"
        owners, uri = await self._owners(context, asked)
        allowed = [server for server in owners if _is_allowed(context, server, uri)]
        if len(allowed) > 1:
            record.decided(NOT_FOUND)
            choices = [expose_uri(tag, uri) if (tag := context.view.tag_of(s)) else f"/mcp/{s}" for s in allowed]
            raise RpcError(INVALID_PARAMS, f"Several servers offer this URI. Use one of: {', '.join(choices)}")
        if server := next(iter(allowed or owners), None):
            record.about(asked, server, uri)
        record.decided(
            context.policy.decide_resource(context.host.caller.persona, server, uri) if server else NOT_FOUND
        )
        if not allowed:
            raise RpcError(missing_code, "Resource not found", {"uri": asked})
        return allowed[0], uri

    def _catch_up(self, context: Context) -> bool:
        """Whether a followed server changed meanwhile. This very request may have connected it and found new skills."""
        policy = self._in_force.policy
        if policy is context.policy or policy.config is not context.policy.config:
            return False
        context.policy = policy
        return True

    async def _owners(self, context: Context, asked: str) -> tuple[list[str], str]:
        view, host, tags = context.view, context.host, context.policy.catalog.tags
        if host.only_server:
            return [host.only_server], asked
        if (tagged := split_uri(asked)) and (owners := [server for server, tag in tags.items() if tag == tagged[0]]):
            return owners, tagged[1]

        servers = view.resource_servers
        # A lone server without a prefix owns every URI that no other claims.
        unprefixed = [server for server in servers if not tags[server]]
        fallback = unprefixed if len(unprefixed) == 1 else []
        if servers == fallback:
            return fallback, asked
        listings = await self._lists.of(host, servers, max_age=_OWNERSHIP_SECONDS)
        linkers = self._known.linkers_of(host.caller.id, asked)
        linkers = linkers | {server for server, skills in context.policy.skills.items() if skills.skill_of(asked)}
        owners = [s for s in servers if s in linkers or (s in listings and asked in listings[s].resources)]
        owners = owners or [server for server in servers if _fits_a_template(context, server, asked)]
        # A URI that an unprefixed server claims is spelled exactly as the gateway exposes it.
        return [server for server in owners if not tags[server]] or owners or fallback, asked


def _is_allowed(context: Context, server: str, uri: str, found_in: FoundIn = "resource") -> bool:
    return context.policy.decide_resource(context.host.caller.persona, server, uri, found_in).effect == "allow"


def _judged_completion(
    context: Context, params: Object, template: str | None
) -> tuple[Object, Callable[[str], str | None]]:
    """The request with only what is judged here, and the URI that a value in its answer would name."""
    argument = context.required("argument", dict)
    name = context.required("name", str, argument)
    given = context.optional("arguments", dict, context.optional("context", dict) or {}) or {}
    judged: Object = {key: params[key] for key in ("ref", "_meta") if key in params}
    judged["argument"] = {"name": name, "value": context.required("value", str, argument)}
    if given:
        judged["context"] = {"arguments": {key: context.required(key, str, given) for key in given}}
    parsed = _parse_template(template) if template else None

    def uri_for(value: str) -> str | None:
        values = given | {name: value}
        if parsed:
            # A variable that has no value yet stands for itself, as it does when the template is judged.
            unset = {one: f"{{{one}}}" for one in parsed.variable_names if one not in parsed.query_variable_names}
            return parsed.expand(unset | values)
        if template:
            return _VARIABLE.sub(lambda variable: values.get(variable[1], variable[0]), template)
        return value if _URI.match(value) else None

    return judged, uri_for


def _drop_values(
    context: Context, result: Object, server: str, uri_for: Callable[[str], str | None], found_in: FoundIn
) -> None:
    """A completion is a list, and lists leave out what a caller may not use."""
    completion = members(result.get("completion"))
    offered = elements(completion.get("values"))
    uris = (uri_for(text_of(raw) or "") for raw in offered)
    kept = [
        raw
        for raw, uri in zip(offered, uris, strict=True)
        if uri is None or _is_allowed(context, server, uri, found_in)
    ]
    if dropped := len(offered) - len(kept):
        context.record.redacted(dropped)
        # The server's total counts what is denied.
        completion.pop("total", None)
        result["completion"] = completion | {"values": kept}


def _fits_a_template(context: Context, server: str, uri: str) -> bool:
    for template in context.policy.catalog.offers[server].named("templates"):
        if template == uri or ((parsed := _parse_template(template)) and parsed.match(uri) is not None):
            return True
    return False


@lru_cache(maxsize=4096)
def _parse_template(template: str) -> "UriTemplate | None":
    from mcp import UriTemplate

    try:
        return UriTemplate.parse(template)
    except ValueError:
        return None
