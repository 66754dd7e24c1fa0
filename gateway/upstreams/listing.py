"""Reading a server's lists to their last page."""

from collections.abc import Awaitable, Callable
from decimal import InvalidOperation
from typing import Any

import msgspec

from gateway.protocol.errors import METHOD_NOT_FOUND, RpcError
from gateway.protocol.offer import KINDS, LIST_OF, LISTING, NAME_FIELD, Definition, Offer
from gateway.protocol.rawjson import Object, as_utf8, decode_exactly, elements, text_of
from gateway.protocol.skills import in_order
from gateway.sanitising.masking import cut
from gateway.upstreams.failures import UpstreamFailure

Ask = Callable[[str, Object], Awaitable[tuple[Object, int]]]

_MAX_PAGES = 10_000


async def all_pages(ask: Ask, method: str, field: str, size_limit: int) -> tuple[list[Any], Object]:
    """Every item, still raw, and the last page. A server without the method has no items."""
    items: list[Any] = []
    cursor, size = None, 0
    for _ in range(_MAX_PAGES):
        try:
            page, page_size = await ask(method, {} if cursor is None else {"cursor": cursor})
        except RpcError as error:
            if error.code == METHOD_NOT_FOUND and cursor is None:
                return [], {}
            raise
        previous, cursor = cursor, text_of(page.get("nextCursor"))
        # An empty cursor means more pages, but some servers send it on their last one, and then repeat that page.
        if cursor == "" == previous:
            return items, page
        items += elements(page.get(field))
        size += page_size
        if cursor is None:
            return items, page
        if cursor == previous or size > size_limit:
            break
    raise UpstreamFailure(f"its {method} does not end")


async def with_lists(ask: Ask, offer: Offer, size_limit: int) -> Offer:
    lists: dict[str, list[Definition]] = {}
    for kind in KINDS:
        if kind == "skills" and not offer.declares_skills:
            continue
        # Some servers have tools and forget to say so.
        if kind != "tools" and LIST_OF[kind] not in offer.capabilities:
            continue
        try:
            items, _ = await all_pages(ask, *LISTING[kind], size_limit)
            definitions = [decode_exactly(as_utf8(bytes(item))) for item in items]
        except InvalidOperation:
            raise UpstreamFailure(f"a number in its {kind} is out of range") from None
        except (RpcError, ValueError, RecursionError, msgspec.DecodeError) as error:
            if isinstance(error, RpcError) and LIST_OF[kind] not in offer.capabilities:
                continue
            raise UpstreamFailure(f"it could not list its {kind}", cut(str(error), 500)) from None
        named: dict[str, Definition] = {}
        for definition in definitions:
            if isinstance(definition, dict) and isinstance(name := definition.get(NAME_FIELD[kind]), str):
                named.setdefault(name, in_order(definition) if kind == "skills" else definition)
        lists[kind] = [named[name] for name in sorted(named)]
    return msgspec.structs.replace(offer, **lists)
