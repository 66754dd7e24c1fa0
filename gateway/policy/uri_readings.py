"""What servers take a URI to mean. Each parses it in its own way, so policy judges every one of these readings."""

import posixpath
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from urllib.parse import unquote, unquote_plus

from pydantic_core import Url

from gateway.catalog.uris import expose_uri, split_uri
from gateway.config.paths import loosely_read, without_alias
from gateway.config.spelling import folded

# The scheme, user, host, path, query and fragment. Each but the host and path keeps its delimiter.
_PARTS = re.compile(r"([^:/?#]*:)?(?://([^/?#]*@)?([^/?#]*))?([^?#]*)(\?[^#]*)?(#.*)?", re.DOTALL)
# A label of a domain name has at most 63 characters.
_PUNYCODE = re.compile(r"(?<![^.])xn--([a-z0-9-]{1,59})(?![^.:])")
# Each parameter of a query makes more readings. Real URIs have a few dozen at most.
_MAX_PARAMETERS = 100
_CONTROLS = "".join(map(chr, range(33)))
_DRIVE = re.compile(r"/[A-Za-z][:|]/")
_FIRST_DRIVE = re.compile(r"^file:/*[a-z][:|]", re.IGNORECASE)
_DROPPED = str.maketrans("", "", "\t\n\r")
_IGNORED = str.maketrans("\\", "/", "\t\n\r")


def parsed(uri: str) -> str:
    """As the WHATWG URL standard has it, which both `new URL` in JavaScript and pydantic's `AnyUrl` follow."""
    try:
        return str(Url(uri))
    except ValueError:
        # Only a server that uses no such parser will serve it.
        return uri


def is_ambiguous(uri: str) -> bool:
    """Whether it holds a `..` that parsers would apply to different steps, so that it could lead anywhere."""
    try:
        loosely_read("/" + uri.partition(":")[2].translate(_DROPPED), is_file=False)
    except ValueError:
        return True
    # Some parsers never climb out of what looks like a drive, wherever it stands.
    decoded = _FIRST_DRIVE.sub("", _decoded(uri))
    return ".." in decoded and _DRIVE.search(decoded) is not None


def locations(uri: str) -> list[str]:
    """Where the URI leads for a server that parses it, and for each kind of server that only cuts it up."""
    decoded = _decoded(uri)
    # A server that cuts off the scheme and opens the rest sees no query or fragment.
    uncut = decoded.replace("?", "%3F").replace("#", "%23") if "/.." in decoded else decoded
    cut_up = _cut_up(decoded)
    return [_location(parsed(uri), unquote), *cut_up, *(cut_up if uncut == decoded else _cut_up(uncut))]


def loose_forms(uri: str) -> set[str]:
    """The whole URI, less the differences that some server ignores. Raises ValueError if it could lead anywhere."""
    return {folded(unquote(uri)), *("".join(_loose_parts(one)) for one in {uri, parsed(uri)})}


def loose_readings(uri: str) -> set[str]:
    """Those forms, and what is left of them for a server that ignores a part, such as the user or the query."""
    readings = {uri, *loose_forms(uri)}
    for one in {uri, parsed(uri), *locations(uri)}:
        scheme, user, host, path, query, fragment = _loose_parts(one)
        # Whoever opens `urlparse(uri).path` never looks at the host.
        starts = {scheme + user + host, scheme + host, *([scheme] if scheme == "file://" else [])}
        paths = {path, path.removesuffix("/")}
        if scheme == "file://":
            # On NTFS, what follows a colon names a stream of the same file or folder.
            paths |= {re.sub(r"(?<=[^/:]{2}):[^/]*", "", path), without_alias(path)}
        ends = {"", query, fragment, query + fragment, *(f"?{pair}" for pair in query[1:].split("&") if pair)}
        if len(ends) > _MAX_PARAMETERS:
            raise ValueError("the URI has too many parameters to judge")
        readings |= {folded(one), *(start + path + end for start in starts for path in paths for end in ends)}
    return readings


def keeping_tag(uri: str, read: Callable[[str], Iterable[str]]) -> list[str]:
    """A server never sees the tag that the gateway gives its URIs, so that takes no part in a reading."""
    tag, own = split_uri(uri) or ("", uri)
    return [expose_uri(tag, reading) for reading in read(own)]


def _cut_up(uri: str) -> tuple[str, str]:
    # To a server with a template such as `note://{path}`, the authority is the path's first step.
    as_path = uri if ":///" in uri else _location(uri.replace("://", ":///", 1)).replace(":///", "://", 1)
    return _location(uri), _location(as_path)


def _decoded(uri: str) -> str:
    return unquote(uri.strip().strip(_CONTROLS)).translate(_IGNORED)


def _location(uri: str, decode: Callable[[str], str] = str) -> str:
    scheme, _, host, path, _, _ = _split(uri)
    if path := decode(path).translate(_IGNORED):
        path = posixpath.normpath(re.sub("/+", "/", path)) + ("/" if path.endswith("/") and path.strip("/") else "")
    return scheme + decode(host) + path


def _loose_parts(uri: str) -> tuple[str, str, str, str, str, str]:
    scheme, user, host, path, query, fragment = _split(uri)
    scheme = scheme.lower()
    if path:
        loose = loosely_read(path, is_file=scheme == "file://")
        # Old file URIs write a drive as C|.
        loose = re.sub(r"^(/[a-z])\|", r"\1:", loose)
        path = loose[0 if path.startswith("/") else 1 : None if path.endswith("/") or loose == "/" else -1]
    user, host, fragment = (folded(unquote(part)) for part in (user, host, fragment))
    return scheme, user, host, path, folded(unquote_plus(query)), fragment


def _split(uri: str) -> tuple[str, str, str, str, str, str]:
    """The slashes before a host go with the scheme. The host loses an empty port and a last dot."""
    parts = _PARTS.fullmatch(uri)
    assert parts is not None
    scheme, user, host, path, query, fragment = parts.groups("")
    is_file = scheme.lower() == "file:"
    host = _PUNYCODE.sub(_in_unicode, re.sub(r"\.(?=:|\Z)", "", host.removesuffix(":")))
    scheme += "//" if is_file or parts[3] is not None else ""
    return scheme, user, "" if is_file and host.lower() == "localhost" else host, path, query, fragment


def _in_unicode(label: re.Match[str]) -> str:
    with suppress(UnicodeError):
        return label[1].encode().decode("punycode")
    return label[0]
