"""Task ids as hosts see them: signed, and naming their server and caller."""

from gateway.pipeline.seals import Seals
from gateway.ports import Host
from gateway.protocol.rawjson import Object, members, text_of
from gateway.protocol.revisions import LATEST_SESSION, RELATED_TASK


def expose_task_id(seals: Seals, host: Host, server: str, holder: Object) -> Object:
    if (upstream_id := text_of(holder.get("taskId"))) is not None:
        holder["taskId"] = seals.task_id(host.caller.name, server, upstream_id)
    return holder


def expose_related_task(seals: Seals, host: Host, server: str, message: Object) -> None:
    """Only 2025-11-25 has this `_meta` key."""
    if "_meta" not in message or RELATED_TASK not in (meta := members(message["_meta"])):
        return
    related = members(meta.pop(RELATED_TASK))
    if host.revision == LATEST_SESSION:
        meta[RELATED_TASK] = expose_task_id(seals, host, server, related)
    message["_meta"] = meta
