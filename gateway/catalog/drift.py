"""How a server's live offer differs from the locked one."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from gateway.catalog.schemas import NAMING
from gateway.config.servers import Server
from gateway.protocol.offer import KINDS, Definition, Kind, Offer
from gateway.protocol.rawjson import encode_canonically, members

_PROSE = frozenset({"title", "description", "icons", "default", "example", "examples", "$comment"})
# Their keys are not keywords, whatever they are called.
_DATA = frozenset({"const", "enum", "default", "example", "examples", "_meta", "discriminator"})
_SETS = frozenset({"required", "enum", "type", "allOf", "anyOf", "oneOf", "examples"})
_SETS_BY_NAME = frozenset({"dependentRequired", "dependencies"})


@dataclass(frozen=True)
class Change:
    """`prose` changes only wording, defaults or examples. `contract` changes anything else, such as a schema."""

    what: Literal["version", "instructions", "added", "prose", "contract", "unlisted"]
    kind: Kind | None = None
    name: str = ""
    # False for the skills of a server that was locked before skills were.
    is_covered: bool = True
    # Of a tool: the arguments whose default changed. None stands for a default that may be any argument's.
    defaults: frozenset[str | None] = frozenset()

    @property
    def is_drift(self) -> bool:
        # Lists vary with the user and with the client's capabilities.
        return self.what != "unlisted" and self.is_covered

    def __str__(self) -> str:
        if self.kind is None:
            return f"version is {self.name}" if self.what == "version" else "instructions changed"
        if self.defaults and self.what == "contract":
            return f"tool {self.name} changed a default that a rule depends on"
        said = {
            "added": "was added",
            "prose": "changed its wording",
            "contract": "changed" if self.kind == "skills" else "changed its schema or annotations",
            "unlisted": "is no longer listed",
        }
        return f"{self.kind[:-1]} {self.name} {said[self.what]}"


def compare(locked: Offer, live: Offer) -> Iterator[Change]:
    if live.version != locked.version:
        yield Change("version", name=live.version)
    if live.instructions != locked.instructions:
        yield Change("instructions")
    for kind in KINDS:
        before, after = locked.named(kind), live.named(kind)
        for name in sorted(before.keys() | after.keys()):
            if name not in after:
                yield Change("unlisted", kind, name)
            elif name not in before:
                yield Change("added", kind, name, is_covered=kind != "skills" or not locked.predates_skills)
            elif encode_canonically(before[name]) != encode_canonically(after[name]):
                if not _is_same(before[name], after[name], apart_from=_PROSE):
                    yield Change("contract", kind, name)
                elif not _is_same(before[name], after[name]):
                    yield Change("prose", kind, name, defaults=_changed_defaults(before[name], after[name]))


def version_objection(settings: Server, locked: str | None, live: str) -> str | None:
    """Why a server that reports `live` may not be used, if so."""
    if settings.version and not _is_within(live, settings.version):
        return f"it reports version {live!r}, outside the configured {settings.version!r}"
    # Vendors deploy remote servers daily, so only `version` holds those.
    if locked is not None and live != locked and settings.url is None and settings.on_drift == "withhold":
        return f"it reports version {live!r}, but {locked!r} is locked"
    return None


def _is_within(version: str, allowed: str) -> bool:
    if allowed[0] not in "<>=!~":
        return version == allowed
    try:
        return SpecifierSet(allowed).contains(Version(version), prereleases=True)
    except InvalidVersion:
        return False


def _changed_defaults(before: Definition, after: Definition) -> frozenset[str | None]:
    """For two definitions that differ in nothing but wording."""

    def by_argument(definition: Definition) -> dict[str | None, Any]:
        schema = members(definition.get("inputSchema"))
        return dict([*members(schema.pop("properties", None)).items(), (None, schema)])

    was, now = by_argument(before), by_argument(after)
    wording = _PROSE - {"default"}
    return frozenset(name for name in was if not _is_same(members(was[name]), members(now.get(name)), wording))


def _is_same(before: Definition, after: Definition, apart_from: frozenset[str] = frozenset()) -> bool:
    try:
        return _meaning(before, apart_from) == _meaning(after, apart_from)
    except RecursionError:
        return False


def _meaning(definition: Definition, ignored: frozenset[str]) -> bytes:
    meaning = _normalised(definition, ignored)
    if not meaning.get("annotations"):
        meaning.pop("annotations", None)
    return encode_canonically(meaning)


def _normalised(value: Any, ignored: frozenset[str]) -> Any:
    """Without the `ignored` keywords, and with each set in one order: many servers list a set anew at each start."""
    if isinstance(value, list):
        return [_normalised(item, ignored) for item in value]
    if not isinstance(value, dict):
        return value
    kept: dict[str, Any] = {}
    for key in value.keys() - ignored:
        item = value[key]
        if key in NAMING | _SETS_BY_NAME and isinstance(item, dict):
            kept[key] = {name: _in_order(_normalised(inner, ignored)) for name, inner in item.items()}
        elif key == "default":
            # A set that was made a list, or joined with commas.
            kept[key] = ",".join(sorted(re.split(", ?", item))) if isinstance(item, str) else _in_order(item)
        else:
            inner = item if key in _DATA else _normalised(item, ignored)
            kept[key] = _in_order(inner) if key in _SETS else inner
    return kept


def _in_order(value: Any) -> Any:
    return sorted(value, key=encode_canonically) if isinstance(value, list) else value
