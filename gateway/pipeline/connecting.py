"""Asking a caller, through their host, to connect an account, and going on with the call once they have."""

import asyncio
from contextlib import suppress

from gateway.config.problems import SetupError
from gateway.pipeline.context import Context
from gateway.pipeline.conversation import Unanswered
from gateway.pipeline.refusal import LoginRefusal
from gateway.protocol.capabilities import ELICIT
from gateway.protocol.eras import question_for
from gateway.protocol.rawjson import Object, dig
from gateway.upstreams.failures import CredentialFailure

_QUESTION = "wicket-connect"
# Hosts commonly give up on a request after a minute.
_WAIT_SECONDS = 50
_POLL_SECONDS = 0.25


async def offer_link(context: Context, server: str, refusal: LoginRefusal) -> Unanswered | None:
    """A question for a host without a session; None once a session's user has had time to connect."""
    host = context.host
    # A call that is past its first round cannot start afresh.
    if not (refusal.link and host.capabilities.urls) or context.state:
        raise refusal
    asked: Object = {
        "mode": "url",
        "message": f"Connect your account at {server} to go on.",
        "url": refusal.link,
        "elicitationId": context.record.fields.call,
    }
    question = question_for(host.revision, ELICIT, asked)
    if host.session is None:
        return Unanswered(
            {_QUESTION: {"method": ELICIT, "params": question}}, {_QUESTION: ELICIT}, is_link_refusal=True
        )
    if dig(await context.ask_user(question), "action") != "accept":
        raise refusal
    if await _connects(context):
        context.channel.notify("notifications/elicitation/complete", {"elicitationId": context.record.fields.call})
    return None


async def resume(context: Context) -> bool:
    """Whether this round answers the link. To the server, the call starts now."""
    if not (context.state and context.state.is_link_refusal and _QUESTION in context.state.asked):
        return False
    context.state = context.answers = None
    await _connects(context)
    return True


async def _connects(context: Context) -> bool:
    """The store is read, as the login may finish in another process."""
    if context.identity and (login := context.identity.login):
        with suppress(TimeoutError, CredentialFailure, SetupError):
            async with asyncio.timeout(_WAIT_SECONDS):
                while await login.state() != "connected":
                    await asyncio.sleep(_POLL_SECONDS)
            context.identity.doubt()
            return True
    return False
