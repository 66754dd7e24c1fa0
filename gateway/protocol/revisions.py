"""Protocol revisions and the `_meta` keys that belong to them.

Spelled out here because importing the SDK's types costs half a second; a test holds them equal.
"""

from typing import Final

STATELESS: Final = "2026-07-28"
LATEST_SESSION: Final = "2025-11-25"
WITH_BATCHES: Final = "2025-03-26"
WITH_LINKS: Final = "2025-06-18"
OLDEST: Final = "2024-11-05"
SESSION_REVISIONS: Final = (OLDEST, WITH_BATCHES, WITH_LINKS, LATEST_SESSION)
REVISIONS: Final = (*SESSION_REVISIONS, STATELESS)

_NAMESPACE = "io.modelcontextprotocol/"
PROTOCOL_VERSION: Final = _NAMESPACE + "protocolVersion"
CLIENT_CAPABILITIES: Final = _NAMESPACE + "clientCapabilities"
CLIENT_INFO: Final = _NAMESPACE + "clientInfo"
LOG_LEVEL: Final = _NAMESPACE + "logLevel"
SERVER_INFO: Final = _NAMESPACE + "serverInfo"
SUBSCRIPTION_ID: Final = _NAMESPACE + "subscriptionId"
RELATED_TASK: Final = _NAMESPACE + "related-task"
SKILLS_EXTENSION: Final = _NAMESPACE + "skills"
TASKS_EXTENSION: Final = _NAMESPACE + "tasks"
UI_EXTENSION: Final = _NAMESPACE + "ui"

# These describe one leg of a request, so each leg gets its own.
PER_LEG_META: Final = frozenset({PROTOCOL_VERSION, CLIENT_CAPABILITIES, CLIENT_INFO, LOG_LEVEL, "progressToken"})

LOG_LEVELS: Final = {
    level: rank
    for rank, level in enumerate(("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"))
}


def is_before(revision: str, other: str) -> bool:
    return REVISIONS.index(revision) < REVISIONS.index(other)
