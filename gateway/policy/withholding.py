"""Taking denied resources out of a server's message, wherever in it they are embedded or linked."""

from typing import Any

from msgspec import Raw

from gateway.catalog.uris import split_uri
from gateway.policy.decision import Policy
from gateway.policy.filters import FoundIn
from gateway.protocol.content import text_block
from gateway.protocol.from_host import MAX_DEPTH
from gateway.protocol.rawjson import Object, as_utf8, dig, elements, members, mentions, text_of
from gateway.protocol.skills import is_as_listed

NOTE = "[Note from the gateway: a resource was left out here, as this caller may not read it.]"

# JSON may spell the letters of a key as escapes.
_CLUES = (b'"uri"', b"\\u007", b"\\u0069")
# Each level is read once more than the one above it, so the depth bounds the work. Hosts' requests have the same limit.
_DEEPEST = MAX_DEPTH
_TOO_DEEP = "[Note from the gateway: this part was left out, as it nests too deeply to be checked for resources.]"
# Contents must have a URI, and the real one is not to be named.
_NOTE_AS_CONTENTS = {"uri": "about:withheld", "mimeType": "text/plain", "text": NOTE}


def withhold_resources(policy: Policy, persona: str, server: str, body: Object) -> int:
    """Puts a note in the place of each, and counts them. Edits `body` itself, never what it holds."""
    if not policy.has_resource_lists or not policy.limits_resources(persona, server):
        return 0
    walk = _Withholding(policy, persona, server)
    body.update({key: walk.edited(value, 0, is_contents=key == "contents") for key, value in body.items()})
    return walk.count


class _Withholding:
    """One pass over the whole of a message, as servers repeat their blocks in structured content and elsewhere."""

    def __init__(self, policy: Policy, persona: str, server: str) -> None:
        self.count = 0
        self._policy = policy
        self._persona = persona
        self._server = server

    def edited(self, value: Any, depth: int, *, is_contents: bool = False) -> Any:
        """The same value, unless it holds a denied resource."""
        if type(value) is Raw and not any(mentions(value, clue) for clue in _CLUES):
            return value
        before = self.count
        if depth > _DEEPEST:
            self.count += 1
            return _TOO_DEEP
        # A key that is not UTF-8 cannot be opened as it is.
        readable = Raw(as_utf8(bytes(value))) if depth == 0 and type(value) is Raw else value
        opened: Any
        if holder := members(readable):
            if note := self._note_for(holder, is_contents):
                self.count += 1
                return note
            opened = {key: self.edited(item, depth + 1) for key, item in holder.items()}
        else:
            opened = [self.edited(item, depth + 1, is_contents=is_contents) for item in elements(readable)]
        return opened if self.count > before else value

    def _note_for(self, holder: Object, is_contents: bool) -> Object | None:
        kind = text_of(holder.get("type"))
        if kind in ("resource", "resource_link"):
            uri = dig(holder, "resource", "uri") if kind == "resource" else text_of(holder.get("uri"))
            found_in: FoundIn = "resource" if kind == "resource" else "link"
            if isinstance(uri, str) and self._is_denied(uri, found_in, holder.get("resource")):
                return text_block(NOTE)
        if (is_contents or "text" in holder or "blob" in holder) and (uri := text_of(holder.get("uri"))) is not None:
            # A URI and a text alone may be any record, such as a post, which an `allow` list was never meant for.
            is_resource = is_contents or "blob" in holder or "mimeType" in holder
            if self._is_denied(uri, "resource" if is_resource else "record", holder):
                return dict(_NOTE_AS_CONTENTS)
        return None

    def _is_denied(self, uri: str, found_in: FoundIn, contents: Any) -> bool:
        # The links in a result have been given their server's tag by now.
        if (tagged := split_uri(uri)) and tagged[0] == self._policy.catalog.tags[self._server]:
            uri = tagged[1]
        skills = self._policy.skills.get(self._server) if found_in == "resource" else None
        if skills and (locked := skills.locked_file(uri)) and not is_as_listed(contents, locked):
            return True
        return self._policy.decide_resource(self._persona, self._server, uri, found_in).effect == "deny"
