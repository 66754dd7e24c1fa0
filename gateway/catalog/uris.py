"""Resource URIs that name their server, reversibly and without a table: links need not be listed anywhere."""

import re

from gateway.protocol.content import edit_blocks
from gateway.protocol.rawjson import Object, elements, members, mentions, text_of

# MCP Apps are recognised by this scheme, so the tag goes after it.
_UI = "ui://"
_HOLDERS = frozenset({"contents", "messages", "_meta"})
_TAGGED = re.compile(r"(ui://)?wicket\.([a-z0-9.-]+)\+(.*)", re.DOTALL)


def tag_of(prefix: str) -> str:
    """The prefix in the letters that a URI scheme allows."""
    return prefix.lower().replace("_", ".")


def expose_uri(tag: str, uri: str) -> str:
    if not tag:
        return uri
    return f"{_UI}wicket.{tag}+{uri.removeprefix(_UI)}" if uri.startswith(_UI) else f"wicket.{tag}+{uri}"


def split_uri(exposed: str) -> tuple[str, str] | None:
    """The tag and the server's own URI."""
    match = _TAGGED.fullmatch(exposed)
    return (match[2], (match[1] or "") + match[3]) if match else None


def is_web_address(uri: str) -> bool:
    return uri[:8].lower().startswith(("https://", "http://"))


def expose_app(tag: str, holder: Object) -> None:
    """Rewrites the app that a tool definition or result names in its `_meta`."""
    if not tag or not mentions(holder.get("_meta"), b"resourceUri"):
        return
    holder["_meta"] = meta = members(holder["_meta"])
    _expose_field(tag, meta, "ui/resourceUri")
    if ui := members(meta.get("ui")):
        meta["ui"] = ui
        _expose_field(tag, ui, "resourceUri")


def expose_result(tag: str, result: Object) -> list[str]:
    """Rewrites the URIs in a result. Returns the linked ones that still do not name their server."""
    untagged: list[str] = []
    if _HOLDERS.isdisjoint(result) and not mentions(result.get("content"), b'"resource'):
        return untagged

    def expose(holder: Object, *, is_link: bool = False) -> Object:
        uri = text_of(holder.get("uri"))
        # A host opens a web link itself, which a tag would break.
        if uri is not None and (not tag or (is_link and is_web_address(uri))):
            untagged.append(uri)
        else:
            _expose_field(tag, holder, "uri")
        return holder

    def in_block(block: Object) -> Object:
        kind = text_of(block.get("type"))
        if kind == "resource_link":
            expose(block, is_link=True)
        elif kind == "resource" and (resource := members(block.get("resource"))):
            block["resource"] = expose(resource)
        return block

    edit_blocks(result, b'"resource', in_block)
    if tag and "contents" in result:
        result["contents"] = [expose(members(item)) for item in elements(result["contents"])]
    if "_meta" in result:
        expose_app(tag, result)
    return untagged


def _expose_field(tag: str, holder: Object, field: str) -> None:
    if (uri := text_of(holder.get(field))) is not None:
        holder[field] = expose_uri(tag, uri)
