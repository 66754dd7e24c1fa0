"""What a client can be asked for, in one form for both eras."""

from functools import cached_property
from typing import Any, Self

from msgspec import Raw, Struct
from msgspec.structs import replace

from gateway.protocol.rawjson import Object, dig, encode, encode_canonically
from gateway.protocol.revisions import TASKS_EXTENSION, UI_EXTENSION, WITH_LINKS, is_before

ELICIT = "elicitation/create"
SAMPLE = "sampling/createMessage"
LIST_ROOTS = "roots/list"

_MAX_UI_SETTINGS = 1024


class Capabilities(Struct, frozen=True, dict=True, cache_hash=True):
    """Only what the gateway can relay. Hashable, because connections are pooled by it."""

    forms: bool = False
    urls: bool = False
    sampling: bool = False
    sampling_tools: bool = False
    roots: bool = False
    tasks: bool = False
    ui: bytes | None = None

    @classmethod
    def declared(cls, declaration: Any, revision: str) -> Self:
        elicitation = None if is_before(revision, WITH_LINKS) else dig(declaration, "elicitation")
        modes = (elicitation or {"form": {}}) if isinstance(elicitation, dict) else {}
        ui = dig(declaration, "extensions", UI_EXTENSION)
        ui_settings = encode_canonically(ui) if isinstance(ui, dict) else None
        return cls(
            forms=bool(modes) and ("form" in modes or "url" not in modes),
            urls="url" in modes,
            sampling=dig(declaration, "sampling") is not None,
            sampling_tools=dig(declaration, "sampling", "tools") is not None,
            roots=dig(declaration, "roots") is not None,
            tasks=dig(declaration, "extensions", TASKS_EXTENSION) is not None,
            ui=ui_settings if ui_settings and len(ui_settings) <= _MAX_UI_SETTINGS else None,
        )

    @cached_property
    def interactive(self) -> bool:
        return self.forms or self.urls or self.sampling or self.roots

    @cached_property
    def for_request(self) -> Raw:
        """The declaration that goes with each stateless request."""
        return Raw(encode(self._declaration()))

    def for_session(self) -> Object:
        """The declaration that goes with `initialize`."""
        declaration = replace(self, tasks=False)._declaration()
        if self.roots:
            declaration["roots"] = {"listChanged": True}
        # The gateway itself turns a question into a task, so any host that can be asked will do.
        as_tasks: Object = {"elicitation": {"create": {}}, "sampling": {"createMessage": {}}}
        if requests := {name: value for name, value in as_tasks.items() if name in declaration}:
            declaration["tasks"] = {"cancel": {}, "requests": requests}
        return declaration

    def lacks(self, method: str, params: Object) -> Object | None:
        """The capability that this request needs and the client lacks, as it would be declared."""
        if method == ELICIT:
            if dig(params, "mode") == "url":
                return None if self.urls else {"elicitation": {"url": {}}}
            return None if self.forms else {"elicitation": {"form": {}} if self.urls else {}}
        if method == SAMPLE:
            if "tools" in params and not self.sampling_tools:
                return {"sampling": {"tools": {}}}
            return None if self.sampling else {"sampling": {}}
        return None if self.roots else {"roots": {}}

    def _declaration(self) -> Object:
        declaration: Object = {}
        if self.forms or self.urls:
            declaration["elicitation"] = {mode: {} for mode, on in (("form", self.forms), ("url", self.urls)) if on}
        if self.sampling:
            declaration["sampling"] = {"tools": {}} if self.sampling_tools else {}
        if self.roots:
            declaration["roots"] = {}
        if self.tasks:
            declaration["extensions"] = {TASKS_EXTENSION: {}}
        if self.ui:
            declaration.setdefault("extensions", {})[UI_EXTENSION] = Raw(self.ui)
        return declaration


NONE = Capabilities()
# Some servers list more tools to a client that can do more.
EVERYTHING = Capabilities(True, True, True, True, True, True, b'{"mimeTypes":["text/html;profile=mcp-app"]}')
