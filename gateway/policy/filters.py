"""Allow and deny lists of globs."""

import fnmatch
import itertools
import posixpath
import re
from collections.abc import Iterable
from urllib.parse import unquote

from gateway.config.problems import Location
from gateway.config.section import Filter

_URI_PARTS = re.compile(r"([^:/?#]*:(?://[^/?#]*)?)?([^?#]*)", re.DOTALL)


def compile_globs(globs: Iterable[str], *, any_case: bool = True) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)", re.IGNORECASE if any_case else 0)


class NameFilter:
    def __init__(self, lists: Filter, location: Location, *, any_case: bool = True) -> None:
        self._location = location
        self._allow = None if lists.allow is None else compile_globs(lists.allow, any_case=any_case)
        self._deny = compile_globs(lists.deny)
        self._is_empty = lists.allow is None and not lists.deny

    def objection(self, *spellings: str) -> Location | None:
        """The list that rules out a thing known by any of these names, if one does."""
        if any(map(self._deny.match, spellings)):
            return (*self._location, "deny")
        if self._allow and not any(map(self._allow.match, spellings)):
            return (*self._location, "allow")
        return None


class UriFilter(NameFilter):
    def __init__(self, lists: Filter, location: Location) -> None:
        # Two paths that differ in case can be two files, so `allow` is exact. `deny` errs towards denying.
        super().__init__(lists, location, any_case=False)

    def objection(self, *spellings: str) -> Location | None:
        """A URI must pass both as it is written and as its server may read it."""
        if self._is_empty:
            return None
        # To a server with a template such as `note://{path}`, the authority is the path's first step.
        as_paths = (_resolved(uri.replace("://", ":///", 1)).replace(":///", "://", 1) for uri in spellings)
        readings = spellings, map(_resolved, spellings), spellings if ":///" in spellings[0] else as_paths
        return next(filter(None, itertools.starmap(super().objection, readings)), None)


def _resolved(uri: str) -> str:
    parts = _URI_PARTS.match(unquote(uri.strip()).replace("\\", "/").translate({9: None, 10: None, 13: None}))
    assert parts is not None
    start, path = (parts[1] or "").replace("file://localhost", "file://"), parts[2]
    if start.endswith("file:"):
        start += "//"
    if not path:
        return start
    return start + posixpath.normpath(re.sub("/+", "/", path)) + ("/" if path.endswith("/") and path != "/" else "")
