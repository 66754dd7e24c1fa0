"""Arguments whose values would let an auditor find what a call touched."""

import re

from gateway.config.servers import Server
from gateway.policy.audited import audited_names
from gateway.protocol.offer import Offer

_IDENTIFIER = re.compile(r"(.*_)?(ids?|uuid|idempotency(_key|_token)?|(issue|pull|pr|order|ticket)_(number|key))")
# These grant access, so they do not belong in a journal.
_CREDENTIAL = re.compile(r"session|secret|password|credential|auth_|access_|api_")


def audit_args_to_add(offer: Offer, settings: Server) -> list[str]:
    names = set[str]()
    for tool in offer.tools:
        schema = tool.get("inputSchema")
        if isinstance(schema, dict) and isinstance(properties := schema.get("properties"), dict):
            names.update(filter(_is_identifier, properties))
    return sorted(name for name in names if not audited_names([name], settings.audit_args))


def _is_identifier(name: str) -> bool:
    snake = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|-", "_", name).lower()
    return bool(_IDENTIFIER.fullmatch(snake)) and not _CREDENTIAL.search(snake)
