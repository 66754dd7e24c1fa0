"""Allow and deny lists of globs."""

import fnmatch
import re
from collections.abc import Iterable
from functools import cache
from typing import Literal

from gateway.catalog.uris import is_web_address, split_uri
from gateway.config.problems import Location
from gateway.config.section import Filter
from gateway.policy.uri_readings import is_ambiguous, keeping_tag, locations, loose_forms, loose_readings

# What a URI was found in. A record is any other object with a URI and a text, such as a post.
FoundIn = Literal["resource", "link", "record"]

# This bounds the work of reading one. It is twice what web servers take, and only `data:` URIs are longer.
_LONGEST_URI = 16_384
_DATA_HEAD = 256
_WEB_ORIGIN = re.compile(r"(?:https?|wss?|ftp)://[^/]*(?=/)", re.IGNORECASE)
# In a glob, these stand for themselves and not for wildcards.
_ENCODED_WILDCARD = re.compile("%(2a|3f|5b)", re.IGNORECASE)


def compile_globs(globs: Iterable[str], *, any_case: bool = True) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)", re.IGNORECASE if any_case else 0)


class NameFilter:
    def __init__(self, lists: Filter, location: Location) -> None:
        self._location = location
        self._allow = None if lists.allow is None else compile_globs(lists.allow)
        self._deny = compile_globs(lists.deny)

    def objection(self, *spellings: str) -> Location | None:
        """The list that rules out a thing known by any of these names, if one does."""
        if any(map(self._deny.match, spellings)):
            return (*self._location, "deny")
        if self._allow and not any(map(self._allow.match, spellings)):
            return (*self._location, "allow")
        return None


class UriFilter:
    """Lists for URIs. One is denied if any reading of it is, and allowed only if each place it may lead to is."""

    def __init__(self, lists: Filter, location: Location) -> None:
        self.is_empty = lists.allow is None and not lists.deny
        self._location = location
        self._allow = None if lists.allow is None else [_AllowedUris(glob) for glob in lists.allow]
        self._allows_by_web_address = any(map(_names_web_addresses, lists.allow or ()))
        denied = {form for glob in lists.deny for form in _denied_forms(glob)}
        self._deny = compile_globs(denied) if denied else None

    def objection(self, *spellings: str, found_in: FoundIn = "resource") -> Location | None:
        """The list that rules out a URI, which may be given both with its server's tag and without."""
        own = min(spellings, key=len)
        allow = self._allow if self._is_allow_meant_for(own, found_in) else None
        if allow is None and not self._deny:
            return None
        if len(own) > _LONGEST_URI and own.startswith("data:"):
            # It holds its own content, so only its type says anything about it.
            return self.objection(*(uri[: len(uri) - len(own) + _DATA_HEAD] for uri in spellings), found_in=found_in)
        if len(own) > _LONGEST_URI or is_ambiguous(own):
            return (*self._location, "deny" if self._deny else "allow")
        if self._deny and _is_denied(spellings, self._deny):
            return (*self._location, "deny")
        if allow is not None and not _is_allowed(spellings, allow):
            return (*self._location, "allow")
        return None

    def _is_allow_meant_for(self, uri: str, found_in: FoundIn) -> bool:
        """A host opens a web link itself, so a list that names no web address says nothing about one."""
        if found_in == "link":
            return self._allows_by_web_address or not is_web_address(uri)
        return found_in == "resource"


class _AllowedUris:
    """One glob of an `allow` list. Two paths that differ in case can be two files, so it is exact."""

    def __init__(self, glob: str) -> None:
        self.written = compile_globs([glob], any_case=False)
        # A question mark is a wildcard, unless a parameter follows it.
        located = [glob] if re.search(r"\?(?![^/]*=)", glob) else [glob, *keeping_tag(_escaped(glob), locations)]
        self._located = compile_globs(map(_unescaped, located), any_case=False)
        origins = [origin[0] for one in located if (origin := _origin_of(one))]
        self._origin = compile_globs(origins) if origins else None

    def covers(self, location: str) -> bool:
        # Or `https://*.example.com/*` would cover `https://elsewhere.org/.example.com/`.
        if self._origin and not ((origin := _origin_of(f"{location}/")) and self._origin.match(origin[0])):
            return False
        return self._located.match(location) is not None


def _is_denied(spellings: tuple[str, ...], deny: re.Pattern[str]) -> bool:
    if any(map(deny.match, spellings)):
        return True
    # The spellings differ only in their tags, so the work is done once.
    read = cache(loose_readings)
    try:
        return any(deny.match(reading) for uri in spellings for reading in keeping_tag(uri, read))
    except ValueError:
        return True


def _is_allowed(spellings: tuple[str, ...], allow: list[_AllowedUris]) -> bool:
    if not any(glob.written.match(uri) for glob in allow for uri in spellings):
        return False
    readings = zip(*(keeping_tag(uri, locations) for uri in spellings), strict=True)
    return all(any(glob.covers(location) for glob in allow for location in reading) for reading in readings)


def _names_web_addresses(glob: str) -> bool:
    scheme, colon, _ = (split_uri(glob) or ("", glob))[1].lower().partition(":")
    return bool(colon and fnmatch.filter(("http", "https"), scheme))


def _denied_forms(glob: str) -> list[str]:
    try:
        return [glob, *map(_unescaped, keeping_tag(_escaped(glob), loose_forms))]
    except ValueError:
        # Every URI that is spelled so is denied anyway.
        return [glob]


def _origin_of(uri: str) -> re.Match[str] | None:
    return _WEB_ORIGIN.match((split_uri(uri) or ("", uri))[1])


def _escaped(glob: str) -> str:
    """Moves encoded wildcards to private code points, so that decoding the glob does not bring them to life."""
    return _ENCODED_WILDCARD.sub(lambda code: chr(0xF700 + int(code[1], 16)), glob)


def _unescaped(glob: str) -> str:
    return glob.translate({0xF700 + ord(char): f"[{char}]" for char in "*?["})
