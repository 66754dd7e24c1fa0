"""Skills: an entry comes from the lock, and a file from its server only if it is what the lock says."""

import asyncio

from msgspec.structs import replace

from gateway.catalog.entries import Entry
from gateway.pipeline.context import Context
from gateway.pipeline.named import resolve
from gateway.pipeline.refusal import Refusal
from gateway.policy.skills import is_within
from gateway.ports import Verdict
from gateway.protocol.errors import INVALID_PARAMS, RpcError
from gateway.protocol.rawjson import Object, elements, members
from gateway.protocol.skills import files_of, is_as_listed, measured
from gateway.upstreams.connection import Connection


async def get_skill(context: Context) -> Object:
    """Instructions name a skill by its server's own URI, and a client expects the spelling that it asked for."""
    asked, view = context.required("uri", str), context.view
    is_exposed = context.policy.find(context.host.only_server, "skills", asked) is not None
    namesakes = [entry.exposed for entry in view.entries if entry.kind == "skills" and entry.name == asked]
    if not is_exposed and len(namesakes) > 1:
        raise RpcError(INVALID_PARAMS, f"Several servers offer this skill. Use one of: {', '.join(namesakes)}")
    entry, _ = resolve(context, "skills", asked if is_exposed or not namesakes else namesakes[0], None)
    if entry not in view.entries:
        raise _masked(asked)
    is_tagged = asked != entry.name
    return {"skill": entry.listed(view.tag_of(entry.server), prefixed=is_tagged)}


def awaits_review(verdict: Verdict, uri: str) -> bool:
    """Whether the URI may lead into a skill that is new or changed on this connection."""
    return is_within(frozenset(name for kind, name in verdict.changed if kind == "skills"), uri)


async def check_read(context: Context, server: str, uri: str, result: Object) -> None:
    """Refuses a skill's file unless it is the one that was reviewed. Leaves only that file in `result`."""
    connection, files = context.connection, context.policy.skills.get(server)
    if not (files or (connection and connection.verdict.changed)) or "contents" not in result:
        return
    asked = context.required("uri", str)
    if connection and awaits_review(connection.verdict, uri):
        raise _drifted(context, server, asked)
    if not files or not (skill := files.skill_of(uri)) or not (locked := files.locked_file(uri)):
        return
    given = elements(result["contents"])
    matching = next((item for item in given if is_as_listed(item, locked)), None)
    if matching is None:
        if connection and given and (seen := measured(given[0])):
            await _report(connection, skill, locked | seen)
        raise _drifted(context, server, asked)
    result["contents"] = [members(matching) | {"uri": asked}]
    if context.clean({"contents": result["contents"]}):
        raise _masked(asked)


async def _report(connection: Connection, skill: Entry, seen: Object) -> None:
    """Has the change judged as drift, even if the server goes on listing the old digest."""
    connection.refresh(hold_calls=True)
    if connection.refreshed:
        await asyncio.shield(connection.refreshed)
    listed = connection.offer.named("skills")
    live = listed.get(skill.name, skill.definition)
    if live == skill.definition:
        listed[skill.name] = live | {"resources": list((files_of(live) | {seen["uri"]: seen}).values())}
        connection.correct(replace(connection.offer, skills=list(listed.values())))


def _drifted(context: Context, server: str, asked: str) -> Refusal:
    settings = context.policy.config.servers[server]
    if settings.on_drift == "accept":
        return Refusal("drift", f"The skill that {asked} belongs to has changed. Get its entry again.")
    owner = settings.owner or "the operator of this gateway"
    return Refusal("drift", f"The skill that {asked} belongs to is new or changed, and awaits review. Ask {owner}.")


def _masked(asked: str) -> Refusal:
    return Refusal(
        "denied",
        f"{asked} is withheld: it holds text that the gateway masks, and a masked skill would not match its digest. "
        "Ask the operator of this gateway to have that text removed, or to change `sanitise`.",
    )
