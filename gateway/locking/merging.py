"""The entry that results from accepting some of a server's changes."""

from collections.abc import Collection
from typing import Any

import msgspec

from gateway.catalog.drift import Change
from gateway.protocol.offer import KINDS, Offer


def accept(locked: Offer, live: Offer, accepted: Collection[Change]) -> Offer:
    """The server's name and capabilities come along: what they could change is still judged tool by tool."""
    lists: dict[str, Any] = {}
    for kind in KINDS:
        entries, offered = locked.named(kind), live.named(kind)
        for change in accepted:
            if change.kind == kind and change.what == "unlisted":
                del entries[change.name]
            elif change.kind == kind:
                entries[change.name] = offered[change.name]
        lists[kind] = [entries[name] for name in sorted(entries)]
    if locked.predates_skills and not lists["skills"]:
        lists["skills"] = msgspec.UNSET
    instructions = live.instructions if Change("instructions") in accepted else locked.instructions
    version = live.version if any(change.what == "version" for change in accepted) else locked.version
    late = sorted({tool["name"] for tool in lists["tools"]}.intersection(live.late_tools or ())) or msgspec.UNSET
    return msgspec.structs.replace(
        live, version=version, instructions=instructions, late_tools=late, unread=msgspec.UNSET, **lists
    )
