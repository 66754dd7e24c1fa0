"""Shaping results, errors and questions for the revision that a host speaks."""

import secrets
from typing import Final

from msgspec import Raw

from gateway import __version__
from gateway.protocol import errors
from gateway.protocol.capabilities import ELICIT, SAMPLE
from gateway.protocol.content import edit_blocks, text_block
from gateway.protocol.errors import RpcError
from gateway.protocol.offer import Definition
from gateway.protocol.rawjson import Object, dig, elements, encode, members, text_of, value_of
from gateway.protocol.revisions import (
    LATEST_SESSION,
    OLDEST,
    SERVER_INFO,
    STATELESS,
    WITH_LINKS,
    is_before,
)

IDENTITY: Final = Raw(encode({"name": "wicket", "version": __version__}))

_IDENTITY_META = Raw(encode({SERVER_INFO: IDENTITY}))
_CACHEABLE = frozenset(
    {"server/discover", "tools/list", "prompts/list", "resources/list", "resources/templates/list", "resources/read"}
) | {"skills/list", "skills/get"}


def result_for(revision: str, method: str, result: Object) -> Object:
    """Edits `result`, which may have come from a server of either era."""
    if revision == STATELESS:
        result.setdefault("resultType", "complete")
        meta = result.get("_meta")
        result["_meta"] = _IDENTITY_META if meta is None else {**members(meta), SERVER_INFO: IDENTITY}
        if method in _CACHEABLE and value_of(result["resultType"]) == "complete":
            result.setdefault("ttlMs", 0)
            # What a caller may read depends on their persona, whatever the server thinks of it.
            result["cacheScope"] = "private"
        return result

    result.pop("resultType", None)
    if method in _CACHEABLE:
        result.pop("ttlMs", None)
        result.pop("cacheScope", None)
    if "_meta" in result and (meta := members(result["_meta"])).pop(SERVER_INFO, None) is not None:
        result["_meta"] = meta
        if not meta:
            del result["_meta"]
    structured = result.get("structuredContent")
    if type(structured) is Raw and memoryview(structured)[0] != ord("{"):
        _structured_as_text(result)
    if revision != LATEST_SESSION and is_before(revision, WITH_LINKS):
        edit_blocks(result, b'"resource_link"', _link_as_text)
        if revision == OLDEST:
            edit_blocks(result, b'"audio"', _audio_as_text)
    return result


def tool_for(revision: str, tool: Definition) -> Definition:
    if revision == STATELESS:
        return {key: value for key, value in tool.items() if key != "execution"}
    if "outputSchema" in tool and dig(tool, "outputSchema", "type") != "object":
        return {key: value for key, value in tool.items() if key != "outputSchema"}
    return tool


def error_for(revision: str, method: str, error: RpcError) -> RpcError:
    if revision == STATELESS:
        if error.code == errors.RESOURCE_NOT_FOUND:
            return error.with_code(errors.INVALID_PARAMS)
        if error.code == errors.URL_ELICITATION_REQUIRED:
            return error.with_code(errors.INTERNAL_ERROR)
    elif error.code == errors.MISSING_CAPABILITY:
        return error.with_code(errors.INTERNAL_ERROR)
    elif error.code == errors.INVALID_PARAMS and method == "resources/read" and dig(error.body, "data", "uri"):
        return error.with_code(errors.RESOURCE_NOT_FOUND)
    return error


def question_for(revision: str, method: str, params: Object) -> Object:
    """The parameters of a server's request, or an error where the host's revision cannot express it."""
    params = dict(params)
    if method == ELICIT and dig(params, "mode") == "url":
        if revision == STATELESS:
            params.pop("elicitationId", None)
        else:
            params.setdefault("elicitationId", secrets.token_urlsafe(16))
    elif method == ELICIT and is_before(revision, LATEST_SESSION):
        fields = members(members(params.get("requestedSchema")).get("properties"))
        if any(dig(field, "type") == "array" for field in fields.values()):
            problem = f"This host speaks MCP {revision}, which has no multi-select form fields"
            raise RpcError(errors.INTERNAL_ERROR, problem)
    elif method == SAMPLE and dig(params, "includeContext") in ("thisServer", "allServers"):
        # To the host, "this server" is every server behind the gateway.
        params["includeContext"] = "none"
    return params


def _structured_as_text(result: Object) -> None:
    structured = bytes(result.pop("structuredContent"))
    blocks = elements(result.get("content"))
    if structured != b"null" and not any(dig(block, "type") == "text" for block in blocks):
        result["content"] = [*blocks, text_block(structured.decode(errors="replace"))]


def _link_as_text(block: Object) -> Object:
    if text_of(block.get("type")) != "resource_link":
        return block
    about = [text for key in ("name", "description") if (text := text_of(block.get(key)))]
    return text_block(f"Resource {text_of(block.get('uri'))}: {'. '.join(about)}")


def _audio_as_text(block: Object) -> Object:
    if text_of(block.get("type")) != "audio":
        return block
    return text_block(f"[Audio ({text_of(block.get('mimeType'))}) left out: MCP {OLDEST} cannot carry it]")
