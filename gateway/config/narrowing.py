"""Judging a file that is not applied whole: what it takes away still counts, and what it adds does not."""

import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, TypeVar, get_args

from pydantic import ValidationError

from gateway.config.document import read_document
from gateway.config.loading import Setup, lines_of_section, read_sections
from gateway.config.oidc import Issuer
from gateway.config.people import KeyHolder
from gateway.config.problems import Location
from gateway.config.schema import Config
from gateway.config.section import ToolClass
from gateway.config.variables import Expander

M = TypeVar("M", KeyHolder, Issuer)

_COMMENT = re.compile(r"(^|\s)#.*", re.MULTILINE)
_MAPPING_KEY = re.compile(r"""(?<![^\s"'{,])([\w.@+-]+)["']? *:""")
# Leaving any of these out lets nobody do more. A step of `*` is any one name or position.
_SAFE_TO_OMIT = (
    "callers", "callers/*", "callers/*/roles", "callers/*/roles/*",
    "oidc", "oidc/[0-9]*", "oidc/roles", "oidc/roles/*", "oidc/personas", "oidc/personas/*",
    "oidc/[0-9]*/roles", "oidc/[0-9]*/roles/*", "oidc/[0-9]*/personas", "oidc/[0-9]*/personas/*",
    "personas", "personas/*", "personas/*/access", "personas/*/allow/*", "personas/*/servers/*",
    "personas/*/catalog", "personas/*/listed", "personas/*/listed/*", "personas/*/approved_by",
    "servers", "servers/*", "servers/*/allow/*", "servers/*/owner", "servers/*/timeout", "servers/*/start_timeout",
    "servers/*/sampling", "servers/*/on_drift", "mcpServers", "mcpServers/*",
    "tests", "tests/*", "webhooks", "webhooks/*", "allowed_hosts", "allowed_hosts/*", "allowed_origins",
    "allowed_origins/*", "public_url", "listen", "metrics",
)  # fmt: skip


class Admitted(NamedTuple):
    """Who may still call while a file is refused."""

    config: Config
    # Callers who are refused though their name is still in the file. They have not left, so they keep their ids.
    suspended: frozenset[str]


def widening_cut(old: Setup, new: Setup) -> Location | None:
    """If the new file is only the start of the old one: the first thing that it lacks and that may restrict access."""
    if not _is_only_the_start(new.content, old.content):
        return None
    lacking = _differences(old.document.data, new.document.data, ())
    return next((at for at in lacking if not any(_matches(at, pattern) for pattern in _SAFE_TO_OMIT)), None)


def still_admitted(applied: Setup, admitted: Config, content: bytes) -> Admitted | None:
    """The applied configuration, less the keys, roles and issuers that `content` no longer has.

    `admitted` is what is left of it so far. None means that `content` is too broken to say anything.
    """
    data, text = read_document(content).data, _without_comments(content)
    if not isinstance(data, dict):
        is_a_version = "callers" in text or "oidc" in text or ("servers" in text and "personas" in text)
        if not is_a_version or _is_only_the_start(content, applied.content):
            return None
        data = read_sections(content, ("callers", "oidc", "personas"))
    if not data and not text.strip():
        return None
    expander = Expander(applied.directory)
    callers, issuers = dict(_callers(applied, admitted, data, text, expander)), _issuers(applied, data, text, expander)
    if not isinstance(named := data.get("callers"), dict):
        named = _MAPPING_KEY.findall(_without_comments(lines_of_section(content, "callers")))
    suspended = frozenset(applied.config.callers.keys() - callers.keys()).intersection(named)
    return Admitted(applied.config.model_copy(update={"callers": callers, "oidc": tuple(issuers)}), suspended)


def _without_comments(content: bytes) -> str:
    return _COMMENT.sub("", content.decode("utf-8-sig", errors="replace"))


def _callers(
    applied: Setup, admitted: Config, data: dict[str, Any], text: str, expander: Expander
) -> Iterator[tuple[str, KeyHolder]]:
    entries, taken = data.get("callers"), {holder.digest for holder in applied.config.callers.values()}
    for name, old in applied.config.callers.items():
        if not isinstance(entries, dict):
            # The section cannot be read, so a caller stays while their key is still written somewhere in the file.
            entry = applied.document.data["callers"][name]
            written = entry.get("key") or entry["key_sha256"]
            is_there = written in text and expander.expand(written).lower() == (old.key or old.digest).lower()
            kept = admitted.callers.get(name)
            if kept and (kept.digest in text or (is_there and kept.digest == old.digest)):
                yield name, kept
            continue
        new = _valid(KeyHolder, entries.get(name), expander, applied)
        if new is None or new.id != old.id or "${" in (new.key or new.digest) or not _may_stay(applied, data, old, new):
            continue
        if new.digest != old.digest:
            # A name that has been away may have come back as someone else's.
            if name not in admitted.callers or new.digest in taken:
                continue
            taken.add(new.digest)
        ends = min(filter(None, (old.expires, new.expires)), default=None) if new.digest == old.digest else new.expires
        roles = tuple(role for role in old.roles if role in new.roles)
        yield name, old.model_copy(update={"key": None, "key_sha256": new.digest, "roles": roles, "expires": ends})


def _may_stay(applied: Setup, data: dict[str, Any], old: KeyHolder, new: KeyHolder) -> bool:
    """Someone who is promoted waits with the persona that they had. Any other move may be meant to take something."""
    if new.persona == old.persona:
        return True
    ranks = get_args(ToolClass)
    with suppress(LookupError, TypeError, AttributeError, ValueError):
        access = data["personas"][new.persona].get("access", "read").lower()
        return ranks.index(access) > ranks.index(applied.config.personas[old.persona].access)
    return False


def _issuers(applied: Setup, data: dict[str, Any], text: str, expander: Expander) -> Iterator[Issuer]:
    written = data.get("oidc") or []
    entries = [_valid(Issuer, entry, expander, applied) for entry in (written if type(written) is list else [written])]
    # A slip in this section must not lock out everyone who signs in.
    is_unreadable = None in entries or (not entries and "issuer" in text)
    for old in applied.config.oidc:
        new = next((entry for entry in entries if entry and entry.issuer == old.issuer), None)
        if new is None:
            yield from [old] if is_unreadable and (old.issuer in text or "${" in text) else []
        elif audience := tuple(name for name in old.audience if name in new.audience):
            personas = {value: persona for value, persona in old.personas.items() if new.personas.get(value) == persona}
            roles = {value: tuple(set(had) & set(new.roles.get(value, ()))) for value, had in old.roles.items()}
            kept = {"audience": audience, "personas": personas, "roles": roles}
            yield old.model_copy(update=kept | {"allow_id_tokens": old.allow_id_tokens and new.allow_id_tokens})


def _valid(model: type[M], entry: Any, expander: Expander, applied: Setup) -> M | None:
    with suppress(ValidationError):
        if isinstance(entry, dict):
            given = {key: value for key, value in entry.items() if value is not None}
            return model.model_validate(expander.expand(given), context={"directory": applied.directory})
    return None


def _is_only_the_start(content: bytes, whole: bytes) -> bool:
    return len(content.rstrip()) < len(whole.rstrip()) and whole.startswith(content.rstrip())


def _differences(old: Any, new: Any, at: Location) -> Iterator[Location]:
    if isinstance(old, list) and isinstance(new, list):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(kept := {} if new is None else new, dict):
        for key, value in old.items():
            yield from _differences(value, kept[key], (*at, key)) if key in kept else [(*at, key)]
    elif old != new:
        # A value that is cut short is another value, which no pattern allows.
        yield at if new is None else (*at, "")


def _matches(at: Location, pattern: str) -> bool:
    steps = pattern.split("/")
    return len(steps) == len(at) and at[-1] != "" and all(map(fnmatchcase, map(str, at), steps))
