"""Finding out which era and transport a server speaks, without any call that has side effects."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from decimal import InvalidOperation
from typing import Any

from gateway.config.servers import Server
from gateway.protocol import capabilities as declared
from gateway.protocol.capabilities import Capabilities
from gateway.protocol.eras import IDENTITY
from gateway.protocol.errors import INTERNAL_ERROR, METHOD_NOT_FOUND, RpcError
from gateway.protocol.offer import Offer
from gateway.protocol.rawjson import Object, decode_exactly, dig, encode
from gateway.protocol.revisions import (
    CLIENT_CAPABILITIES,
    CLIENT_INFO,
    LATEST_SESSION,
    OLDEST,
    PROTOCOL_VERSION,
    SERVER_INFO,
    SESSION_REVISIONS,
    STATELESS,
)
from gateway.sanitising.masking import cut
from gateway.upstreams.failures import Forbidden, Interrupted, Rejected, Unavailable, UpstreamFailure
from gateway.upstreams.link import Link

# Some servers ignore a method that they do not know.
_PROBE_SECONDS = 5
# A server that has answered `initialize` is awake, so an earlier request gets only this much longer.
_GRACE_SECONDS = 0.5
_WRONG_TRANSPORT = (400, 404, 405)


@dataclass
class Dialect:
    """What a server spoke last, and so what to try first. A connection that finds otherwise corrects it."""

    stateless: bool
    sse: bool
    # Whether a stateless server may hold sessions as well. Only trying tells, as `server/discover` does not say.
    has_sessions: bool = True
    # Whether it has answered `server/discover` late, so that its silence says nothing of its era.
    is_slow: bool = field(default=False, compare=False)


class _NotThatEra(Exception):
    def __init__(self, cause: Exception) -> None:
        self.cause = cause


async def connect(
    new_link: Callable[[bool], Link],
    settings: Server,
    dialect: Dialect,
    capabilities: Capabilities,
    *,
    wants_session: bool = False,
) -> tuple[Link, Offer]:
    """An open link, and the server's offer less its lists. `new_link` is told whether to use HTTP+SSE.

    With `wants_session`, a server of both eras is spoken to in a session.
    """
    is_trial = wants_session and dialect.stateless and dialect.has_sessions
    # A process that is slow to start misses the first attempt, yet is bound to its era by it, and refuses the second.
    by_dialect = [False, True, False] if is_trial else [True, False, True] if dialect.stateless else [False, True]
    order = {"session": [False], "stateless": [True]}.get(settings.era, by_dialect)
    attempts = [(stateless, False) for stateless in order] if settings.transport != "sse" else []
    if settings.url and settings.transport != "http" and settings.era != "stateless":
        attempts.insert(0 if dialect.sse else len(attempts), (False, True))

    link, link_is_sse, causes = None, False, list[Exception]()
    discovery: asyncio.Task[Offer] | None = None
    began = time.monotonic()
    try:
        for number, (stateless, sse) in enumerate(attempts, 1):
            if sse and causes and not all(map(_suggests_sse, causes[-2:])):
                break
            if link and (link.lost_because or link.revision or sse != link_is_sse):
                await link.close()
                link = None
            # This attempt is made again if the other era fails too, so little is lost by giving up on it.
            is_probe = (stateless, sse) in attempts[number:]
            try:
                if link is None:
                    link, link_is_sse = new_link(sse), sse
                    await link.transport.open(link)
                patience = min(_PROBE_SECONDS, settings.start_timeout / 2) if is_probe else None
                if not stateless:
                    greeting: Awaitable[Offer] = _initialize(link, capabilities)
                elif is_probe and not dialect.is_slow:
                    # It is left running while a session is tried, as the server may only be slow to start.
                    discovery = asyncio.create_task(_discover_despite_a_fault(link))
                    greeting = asyncio.shield(discovery)
                else:
                    greeting, patience = _discover_despite_a_fault(link), None
                offer = await _greet(link, greeting, patience, stateless=stateless)
                has_time_to_restart = time.monotonic() - began < settings.start_timeout / 3
                if discovery and not (stateless or sse) and has_time_to_restart and await _succeeds(discovery):
                    dialect.is_slow = True
                    raise _NotThatEra(Unavailable("it was slow to start"))
                if is_probe and not stateless and not link.transport.holds_state:
                    # With no session id, an answer could not find its way back to the call that asked.
                    raise _NotThatEra(Unavailable("it keeps no sessions"))
            except (RpcError, _NotThatEra, UpstreamFailure) as error:
                cause = error.cause if isinstance(error, _NotThatEra) else error
                may_go_on = _says_wrong_dialect(error, link, settings) or (is_probe and _may_be_the_method(error))
                # Replicas with no affinity forget a session at once, yet serve stateless requests.
                may_go_on |= is_trial and number == 1 and link is not None and link.lost_because is not None
                if not may_go_on or (number > 1 and link and link.lost_because):
                    raise _refused(cause) from None
                causes.append(cause)
            else:
                # A session that was asked for says nothing against the stateless era, unless that was refused.
                if not (is_trial and (is_probe or (not stateless and isinstance(causes[0], Interrupted)))):
                    dialect.stateless, dialect.sse = stateless, sse
                if stateless and not order[0] and not _may_be_the_method(causes[-1]):
                    dialect.has_sessions = False
                connected, link = link, None
                return connected, offer
        errors = [cause for cause in reversed(causes) if isinstance(cause, RpcError)]
        # That it lacks the other era's handshake is the least telling of its answers.
        raise _refused(min(errors, key=lambda error: error.code == METHOD_NOT_FOUND, default=causes[0]))
    finally:
        if discovery and not discovery.cancel() and not discovery.cancelled():
            discovery.exception()
        if link:
            await asyncio.shield(link.close())


def stateless_meta(capabilities: Capabilities) -> Object:
    return {PROTOCOL_VERSION: STATELESS, CLIENT_CAPABILITIES: capabilities.for_request, CLIENT_INFO: IDENTITY}


def stateless_headers(method: str) -> dict[str, str]:
    return {"MCP-Protocol-Version": STATELESS, "Mcp-Method": method}


async def discover(link: Link) -> Offer:
    params = {"_meta": stateless_meta(declared.EVERYTHING)}
    result, _ = await link.request("server/discover", params, headers=stateless_headers("server/discover"))
    versions = dig(result, "supportedVersions")
    if not isinstance(versions, list) or STATELESS not in versions:
        raise Unavailable(f"it does not speak MCP {STATELESS}")
    return _offer(STATELESS, dig(result, "_meta", SERVER_INFO) or dig(result, "serverInfo"), result)


async def _discover_despite_a_fault(link: Link) -> Offer:
    """One passing fault, such as a proxy's 502, must not decide a server's era."""
    try:
        return await discover(link)
    except Interrupted:
        if link.lost_because:
            raise
        return await discover(link)


async def _succeeds(discovery: asyncio.Task[Offer]) -> bool:
    await asyncio.wait([discovery], timeout=_GRACE_SECONDS)
    return discovery.done() and discovery.exception() is None


async def _greet(link: Link, greeting: Awaitable[Offer], patience: float | None, *, stateless: bool) -> Offer:
    try:
        async with asyncio.timeout(patience):
            offer = await greeting
    except TimeoutError:
        raise _NotThatEra(Interrupted("it did not answer the handshake")) from None
    except Unavailable as error:
        raise _NotThatEra(error) if stateless and type(error) is Unavailable else error from None
    link.revision = offer.protocol
    return offer


async def _initialize(link: Link, capabilities: Capabilities) -> Offer:
    params = {"protocolVersion": LATEST_SESSION, "capabilities": capabilities.for_session(), "clientInfo": IDENTITY}
    result, _ = await link.request("initialize", params)
    revision = dig(result, "protocolVersion")
    if revision not in SESSION_REVISIONS:
        raise _NotThatEra(Unavailable("it speaks no revision of MCP that Wicket knows", f"it chose {revision!r:.40}"))
    link.revision = revision
    await link.transport.begin_session(revision)
    await link.notify("notifications/initialized")
    offer = _offer(revision, dig(result, "serverInfo"), result)
    if revision == OLDEST and ("prompts" in offer.capabilities or "resources" in offer.capabilities):
        # That revision has completions, but no flag for them.
        offer.capabilities.setdefault("completions", {})
    return offer


def _offer(revision: str, info: Any, result: Object) -> Offer:
    try:
        capabilities = decode_exactly(encode(result.get("capabilities")))
    except (InvalidOperation, ValueError):
        raise UpstreamFailure("a value in its capabilities is out of range") from None
    instructions = dig(result, "instructions")
    return Offer(
        name=str(dig(info, "name") or ""),
        version=str(dig(info, "version") or ""),
        protocol=revision,
        instructions=instructions if isinstance(instructions, str) else None,
        capabilities=capabilities if isinstance(capabilities, dict) else {},
    )


def _says_wrong_dialect(error: Exception, link: Link | None, settings: Server) -> bool:
    """Outages and refused credentials say nothing about a server's era."""
    if isinstance(error, Rejected):
        return error.status not in (401, 403, 429)
    if isinstance(error, RpcError | _NotThatEra) or type(error) is UpstreamFailure:
        return True
    # A probe can kill a process that expects `initialize` first.
    return settings.url is None and link is not None and link.lost_because is not None


def _may_be_the_method(error: Exception) -> bool:
    """A fault or a 403 may be how a server, or its firewall, meets a method that it does not know. Or it may pass."""
    if isinstance(error, RpcError):
        return error.code == INTERNAL_ERROR
    return isinstance(error, Interrupted | Forbidden) or (isinstance(error, Rejected) and error.status == 403)


def _suggests_sse(cause: Exception) -> bool:
    return isinstance(cause, Rejected) and cause.status in _WRONG_TRANSPORT


def _refused(cause: Exception) -> UpstreamFailure:
    if isinstance(cause, UpstreamFailure):
        return cause
    return Unavailable("it refused the handshake", cut(str(cause), 500))
