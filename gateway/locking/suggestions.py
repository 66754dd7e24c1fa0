"""Settings that `wicket lock` proposes for a server with no recipe. They are guesses, and none is applied."""

import re

from gateway.catalog.classes import class_given, class_of
from gateway.config.servers import Server
from gateway.policy.audited import audited_names
from gateway.protocol.offer import Offer
from gateway.protocol.rawjson import dig

_IDENTIFIER = re.compile(r"(.*_)?(ids?|uuid|idempotency(_key|_token)?|(issue|pull|pr|order|ticket)_(number|key))")
# These grant access, so they do not belong in a journal.
_CREDENTIAL = re.compile(r"session|secret|password|credential|auth_|access_|api_")
_READING = re.compile(r"get|list|search|find|read|describe|show|view|count|lookup")
# A name with one of these may do more than read, whatever else it says. A query may be any statement.
_CHANGING = re.compile(
    r"and|or|add|create|insert|put|post|send|set|mark|edit|update|upsert|replace|write|save|move|rename|merge|apply"
    r"|delete|remove|drop|clear|reset|cancel|close|start|stop|run|exec|execute|eval|query|sql|upload|download"
)


def likely_reads(offer: Offer, settings: Server) -> list[str]:
    """Tools that are named like reads, and are in a higher class only because their server says nothing of them."""
    return [
        tool["name"]
        for tool in offer.tools
        if not class_given(tool, settings.classify)
        and dig(tool, "annotations", "readOnlyHint") is None
        and dig(tool, "annotations", "destructiveHint") is not True
        and class_of(tool, {}) != "read"
        and _is_named_like_a_read(tool["name"])
    ]


def audit_args_to_add(offer: Offer, settings: Server) -> list[str]:
    """Arguments whose values would let an auditor find what a call touched."""
    names = set[str]()
    for tool in offer.tools:
        schema = tool.get("inputSchema")
        if isinstance(schema, dict) and isinstance(properties := schema.get("properties"), dict):
            names.update(filter(_is_identifier, properties))
    return sorted(name for name in names if not audited_names([name], settings.audit_args))


def _is_identifier(name: str) -> bool:
    snake = _in_snake_case(name)
    return bool(_IDENTIFIER.fullmatch(snake)) and not _CREDENTIAL.search(snake)


def _is_named_like_a_read(name: str) -> bool:
    """The verb comes first, or after the product's name."""
    words = re.split(r"[_./]", _in_snake_case(name))
    return any(map(_READING.fullmatch, words[:2])) and not any(map(_CHANGING.fullmatch, words))


def _in_snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|-", "_", name).lower()
