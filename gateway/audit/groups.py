"""The five ways in which a call can stand."""

from collections.abc import Mapping
from typing import Any, Final

GROUPS: Final = ("ok", "refused", "waiting", "failed", "unknown")

_REFUSED = (
    "denied", "declined", "blocked", "drift", "rate_limited", "overloaded", "refused", "refused_question",
    "invalid_arguments",
)  # fmt: skip
_BY_OUTCOME = {
    "ok": "ok",
    "unknown": "unknown",
    "awaiting_approval": "waiting",
    "input_required": "waiting",
    **dict.fromkeys(_REFUSED, "refused"),
}


def group_of(record: Mapping[str, Any]) -> str:
    if record.get("type") == "intent":
        return "unknown"
    return _BY_OUTCOME.get(record.get("outcome") or "ok") or (
        "refused" if record.get("decision") == "deny" else "failed"
    )
