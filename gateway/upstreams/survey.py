"""Asking a server for everything that it offers, in order to lock it."""

import asyncio
from collections.abc import Awaitable, Callable

from gateway.environment import operator_name
from gateway.ports import Call, Caller, Verdict
from gateway.protocol.capabilities import EVERYTHING, LIST_ROOTS
from gateway.protocol.errors import method_not_found
from gateway.protocol.offer import Offer
from gateway.protocol.rawjson import Object
from gateway.upstreams import handshake
from gateway.upstreams.connection import Connection
from gateway.upstreams.failures import NeedsLogin, Unavailable
from gateway.upstreams.listing import SETTLING_SECONDS, with_lists
from gateway.upstreams.server import Upstream

_MAX_RELISTS = 3


class _Surveyor:
    """A client that declares everything and is asked nothing that matters."""

    def __init__(self, upstream: Upstream) -> None:
        self.has_changed = False
        self._roots = upstream.fixed_roots or []

    def notified(self, method: str, params: Object, call: Call | None) -> None:
        self.has_changed |= method.endswith("/list_changed")

    async def asked(self, method: str, params: Object, call: Call | None) -> Object:
        if method not in ("ping", LIST_ROOTS):
            raise method_not_found(method)
        return {"roots": self._roots} if method == LIST_ROOTS else {}

    def missed(self) -> None:
        pass

    def ending(self) -> None:
        pass

    def lost(self, reason: str) -> None:
        pass


async def survey(
    upstream: Upstream,
    expects_more: Callable[[Offer], bool],
    look_closer: Callable[[Connection, Offer], Awaitable[None]] | None = None,
) -> Offer:
    """`expects_more` says whether the server should be given time to register more tools, and be listed again.

    `look_closer` may use the connection before it closes, and keeps its own time limit.
    """
    surveyor, connection, limit = _Surveyor(upstream), None, upstream.limits.reply_size
    credentials = upstream.credentials
    try:
        identity = credentials.identity_for_locking(Caller(operator_name(), "")) if credentials else None
        await upstream.installed()
        async with asyncio.timeout(upstream.settings.start_timeout) as deadline:
            link, offer = await handshake.connect(
                lambda sse: upstream.new_link(surveyor, "local:lock", sse, identity),
                upstream.settings,
                upstream.dialect,
                EVERYTHING,
            )
            connection = Connection(link, offer, limit, lambda *_: Verdict(), surveyor.missed)
            # Some servers add tools just after the handshake, once they know what the client can do.
            for _ in range(_MAX_RELISTS):
                surveyor.has_changed = False
                offer = await with_lists(connection.ask, offer, limit)
                if not surveyor.has_changed:
                    break
            if expects_more(offer):
                deadline.reschedule((deadline.when() or 0) + SETTLING_SECONDS)
                await asyncio.sleep(SETTLING_SECONDS)
                offer = await with_lists(connection.ask, offer, limit)
            if offer.unread and link.lost_because:
                raise Unavailable(link.lost_because)
        if look_closer:
            await look_closer(connection, offer)
        return offer
    except NeedsLogin as failure:
        raise Unavailable(f"{failure.summary}. Run `{upstream.login_command()}`, then lock again") from None
    except TimeoutError:
        raise Unavailable(
            f"it did not answer within {upstream.settings.start_timeout:g} s", "see `start_timeout`"
        ) from None
    finally:
        if connection:
            await connection.close()
        await upstream.close()
