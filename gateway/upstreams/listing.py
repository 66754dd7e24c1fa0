"""Reading a server's lists as far as they can be read."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from decimal import InvalidOperation
from typing import Any, NamedTuple

import msgspec

from gateway.protocol.errors import METHOD_NOT_FOUND, RpcError
from gateway.protocol.offer import KINDS, LIST_OF, LISTING, NAME_FIELD, Definition, Kind, Offer
from gateway.protocol.rawjson import Object, as_utf8, decode_exactly, elements, text_of
from gateway.protocol.skills import in_order
from gateway.sanitising.masking import cut
from gateway.upstreams.failures import Forbidden, Rejected, Unavailable, UpstreamFailure

log = logging.getLogger(__name__)

Ask = Callable[[str, Object], Awaitable[tuple[Object, int]]]

# How long after the handshake a server may still be registering its tools.
SETTLING_SECONDS = 2.5

_MAX_PAGES = 10_000
# For each list but that of tools, so that none holds up the tools for good.
_SIDE_LIST_SECONDS = 10


class Pages(NamedTuple):
    """What was read of one list."""

    # Still raw, and each only once.
    items: list[Any]
    last: Object
    # Why there may be more.
    problem: str | None = None


async def all_pages(ask: Ask, method: str, field: str, size_limit: int) -> Pages:
    """A failure on the first page is raised. A server without the method has no items."""
    items: dict[bytes, Any] = {}
    cursors: set[str] = set()
    page: Object = {}
    cursor, size = None, 0
    for _ in range(_MAX_PAGES):
        try:
            page, page_size = await ask(method, {} if cursor is None else {"cursor": cursor})
        except (RpcError, UpstreamFailure) as error:
            if cursor is None and isinstance(error, RpcError) and error.code == METHOD_NOT_FOUND:
                return Pages([], {})
            if cursor is None or not _concerns_one_list(error):
                raise
            return Pages(list(items.values()), page, f"a later page failed: {cut(str(error), 500)}")
        count, cursor = len(items), text_of(page.get("nextCursor"))
        items |= {bytes(item): item for item in elements(page.get(field))}
        size += page_size
        is_going_round = cursor in cursors and len(items) == count
        # An empty cursor means more pages, but some servers send it on their last one, and then repeat that page.
        if cursor is None or (is_going_round and cursor == ""):
            return Pages(list(items.values()), page)
        if is_going_round or size > size_limit:
            break
        cursors.add(cursor)
    return Pages(list(items.values()), page, f"its {method} does not end")


async def with_lists(ask: Ask, offer: Offer, size_limit: int) -> Offer:
    """A list that fails costs only itself, unless nothing at all could be read."""
    lists: dict[str, list[Definition]] = {}
    unread: dict[Kind, str] = {}
    for kind in KINDS:
        if kind == "skills" and not offer.declares_skills:
            continue
        is_declared = LIST_OF[kind] in offer.capabilities
        # Some servers have tools and forget to say so.
        if kind != "tools" and not is_declared:
            continue
        try:
            async with asyncio.timeout(None if kind == "tools" else _SIDE_LIST_SECONDS):
                items, _, problem = await all_pages(ask, *LISTING[kind], size_limit)
        except TimeoutError:
            items, problem = [], f"it did not answer within {_SIDE_LIST_SECONDS} s"
        except (RpcError, UpstreamFailure) as error:
            if not _concerns_one_list(error):
                raise
            items, problem = [], cut(str(error), 500) if is_declared or not isinstance(error, RpcError) else None
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            items, problem = [], cut(str(error), 500)
        lists[kind] = _definitions(offer.name, kind, items)
        if problem:
            unread[kind] = problem
    if unread and not any(lists.values()):
        kind, problem = next(iter(unread.items()))
        raise UpstreamFailure(f"it could not list its {kind}", problem)
    return msgspec.structs.replace(offer, unread=unread or msgspec.UNSET, **lists)


def filled_from(earlier: Offer, offer: Offer) -> Offer:
    """What is missing from a list that was not read to its end may still be there, so it stays as it was."""
    for kind in offer.unread or ():
        offer = offer.adding(kind, earlier.named(kind))
    return offer


def _definitions(server: str, kind: Kind, items: list[Any]) -> list[Definition]:
    """One that cannot be read costs only itself. If it is locked, it then counts as not offered."""
    named: dict[str, Definition] = {}
    for item in items:
        try:
            definition = decode_exactly(as_utf8(bytes(item)))
        except InvalidOperation:
            problem = "a number in it is out of range"
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            problem = f"it cannot be read ({cut(str(error), 200)})"
        else:
            if isinstance(definition, dict) and isinstance(name := definition.get(NAME_FIELD[kind]), str):
                named.setdefault(name, in_order(definition) if kind == "skills" else definition)
                continue
            problem = f"it has no {NAME_FIELD[kind]}"
        start = cut(bytes(item).decode(errors="replace"), 100)
        log.warning("One of the %s of %s is left out, as %s: %s", kind, server, problem, start)
    return [named[name] for name in sorted(named)]


def _concerns_one_list(error: Exception) -> bool:
    """False if the server cannot be reached or wants other credentials, which no other list would get past."""
    if isinstance(error, Rejected):
        return error.status != 401
    return isinstance(error, Forbidden) or not isinstance(error, Unavailable)
