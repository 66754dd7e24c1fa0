"""How a server's live offer differs from the locked one."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from gateway.config.servers import Server
from gateway.protocol.offer import KINDS, Definition, Kind, Offer
from gateway.protocol.rawjson import encode_canonically

_PROSE = frozenset({"title", "description", "icons", "examples", "$comment"})
# Where a key is a name that the server chose, so that a property called "description" is not prose.
_NAMED = frozenset({"properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies"})
_DATA = frozenset({"const", "enum", "default", "_meta", "dependentRequired"})


@dataclass(frozen=True)
class Change:
    """`prose` changes only wording; `contract` changes a schema, an annotation or anything else."""

    what: Literal["version", "instructions", "added", "prose", "contract", "unlisted"]
    kind: Kind | None = None
    name: str = ""

    @property
    def is_drift(self) -> bool:
        # Lists vary with the user and with the client's capabilities.
        return self.what != "unlisted"

    def __str__(self) -> str:
        if self.kind is None:
            return f"version is {self.name}" if self.what == "version" else "instructions changed"
        said = {
            "added": "was added",
            "prose": "changed its wording",
            "contract": "changed its schema or annotations",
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
                yield Change("added", kind, name)
            elif encode_canonically(before[name]) != encode_canonically(after[name]):
                yield Change("prose" if _is_same_contract(before[name], after[name]) else "contract", kind, name)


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


def _is_same_contract(before: Definition, after: Definition) -> bool:
    try:
        return _contract(before) == _contract(after)
    except RecursionError:
        return False


def _contract(definition: Definition) -> bytes:
    contract = _without_prose(definition)
    if not contract.get("annotations"):
        contract.pop("annotations", None)
    return encode_canonically(contract)


def _without_prose(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_prose(item) for item in value]
    if not isinstance(value, dict):
        return value
    kept: dict[str, Any] = {}
    for key, item in value.items():
        if key in _NAMED and isinstance(item, dict):
            kept[key] = {name: _without_prose(schema) for name, schema in item.items()}
        elif key == "required" and isinstance(item, list):
            kept[key] = sorted(item, key=str)
        elif key not in _PROSE:
            kept[key] = item if key in _DATA else _without_prose(item)
    return kept
