"""Entries of the Skills extension. Each is named by the URI of its `SKILL.md`, and lists its files with digests."""

import base64
import hashlib
from typing import Any, Final
from urllib.parse import unquote

from gateway.protocol.offer import Definition
from gateway.protocol.rawjson import Object, dig, elements, members, text_of

# Stands for the list of files in a skill whose content is generated.
DYNAMIC: Final = "dynamic"

_MAX_COMPATIBILITY = 500


def folder_of(skill_uri: str) -> str:
    """With its last slash."""
    return skill_uri.removesuffix("SKILL.md")


def name_of(skill_uri: str) -> str:
    return folder_of(skill_uri).rstrip("/").rpartition("/")[2]


def is_dynamic(skill: Definition) -> bool:
    return skill.get("resources") == DYNAMIC


def files_of(skill: Definition) -> dict[str, Object]:
    """Each file's line in the manifest, by its URI."""
    return {uri: file for file in elements(skill.get("resources")) if isinstance(uri := dig(file, "uri"), str)}


def in_order(skill: Definition) -> Definition:
    """A server may list files as its file system happens to, which is no change."""
    files = skill.get("resources")
    return (
        skill | {"resources": sorted(files, key=lambda file: str(dig(file, "uri")))} if type(files) is list else skill
    )


def bytes_of(contents: Any) -> bytes | None:
    """None unless a resource's contents are either text or a valid blob."""
    item = members(contents)
    text, blob = text_of(item.get("text")), text_of(item.get("blob"))
    if (text is None) == (blob is None):
        return None
    try:
        return (text or "").encode() if blob is None else base64.b64decode("".join(blob.split()), validate=True)
    except ValueError:
        return None


def measured(contents: Any) -> Object | None:
    """The digest and size of a resource's contents."""
    data = bytes_of(contents)
    return None if data is None else {"digest": f"sha256:{hashlib.sha256(data).hexdigest()}", "size": len(data)}


def is_as_listed(contents: Any, file: Object) -> bool:
    return measured(contents) == {"digest": file["digest"], "size": file["size"]}


def flaw_in(skill: Definition) -> str | None:
    """Why a client would reject the entry, if so. Some reject the whole list along with it."""
    # Importing the SDK takes half a second, which a gateway without skills is spared.
    from mcp.extensions.skills.types import Skill
    from pydantic import ValidationError

    try:
        frontmatter = Skill.model_validate(skill, strict=True).frontmatter
    except ValidationError as error:
        first = error.errors()[0]
        return " ".join([*map(str, first["loc"][:1]), first["msg"].removeprefix("Value error, ")])
    files = files_of(skill)
    if len(set(map(unquote, files))) < len(files):
        return "it lists one file in two spellings"
    metadata, compatibility = frontmatter.get("metadata", {}), frontmatter.get("compatibility", "any")
    if not isinstance(metadata, dict) or not all(isinstance(value, str) for value in metadata.values()):
        return "its metadata must map names to text"
    if not isinstance(compatibility, str) or not 0 < len(compatibility) <= _MAX_COMPATIBILITY:
        return f"its compatibility must be text of 1 to {_MAX_COMPATIBILITY} characters"
    return None
