"""Lets a handler ask the client for input in one way, whatever the era of the request."""

import asyncio
import json

import mcp_types as types
from mcp.shared.exceptions import MCPError
from mcp.shared.message import ServerMessageMetadata
from pydantic import ValidationError

from .eras import is_stateless

# For each kind of question: the capability that it needs, and the type of its answer.
KINDS = {
    "elicitation/create": ("elicitation", types.ElicitResult),
    "sampling/createMessage": ("sampling", types.CreateMessageResult),
    "roots/list": ("roots", types.ListRootsResult),
}


def form(message, properties, required=None):
    schema = {"type": "object", "properties": properties} | ({"required": required} if required else {})
    return types.ElicitRequest(params=types.ElicitRequestFormParams(message=message, requested_schema=schema))


def field(message, name, kind="string"):
    return form(message, {name: {"type": kind}}, [name])


def sample(prompt, max_tokens=100):
    message = types.SamplingMessage(role="user", content=types.TextContent(text=prompt))
    return types.CreateMessageRequest(
        params=types.CreateMessageRequestParams(messages=[message], max_tokens=max_tokens)
    )


def roots():
    return types.ListRootsRequest()


def filled(answer, name):
    """One field of a form, or what the user did instead of filling it in."""
    return (answer.content or {}).get(name, f"<{answer.action}>")


def parse_answer(key, question, raw):
    try:
        return KINDS[question.method][1].model_validate(raw)
    except ValidationError:
        raise MCPError(types.INVALID_PARAMS, f"{key} is not an answer to {question.method}") from None


class _RoundEnded(Exception):
    def __init__(self, result):
        self.result = result


class Call:
    """One request. A stateless handler starts again in every round, and `ask` replays the answers so far."""

    def __init__(self, ctx, params):
        self.ctx = ctx
        self.stateless = is_stateless(ctx)
        declared = ctx.session.client_capabilities
        self.capabilities = declared.model_dump(exclude_none=True) if declared else {}
        self._has_state = params.request_state is not None
        # The SDK has unsealed the state by now, so its answers outrank the client's.
        self._known = {**((ctx.params or {}).get("inputResponses") or {}), **json.loads(params.request_state or "{}")}
        self._used = {}

    async def run(self, handler, arguments):
        try:
            return await handler(self, **arguments)
        except _RoundEnded as end:
            return end.result

    def can_ask(self, question):
        return KINDS[question.method][0] in self.capabilities

    def require(self, *questions):
        if missing := {KINDS[question.method][0]: {} for question in questions if not self.can_ask(question)}:
            raise self.lacks(missing)

    def lacks(self, capabilities):
        message = f"The client did not declare {json.dumps(capabilities)}"
        if self.stateless:
            return MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, message, {"requiredCapabilities": capabilities})
        return MCPError(types.INTERNAL_ERROR, message)

    async def ask(self, *, stateful=False, **questions):
        """Ask all the questions at once and return the answers in order.

        A stateless round carries `requestState` if there are earlier answers to keep, or if `stateful` is set;
        then answers only count when the state comes back with them.
        """
        self.require(*questions.values())
        if not self.stateless:
            return await asyncio.gather(*map(self._ask_live, questions.values()))
        known = self._known if self._has_state or not stateful else {}
        answers = [parse_answer(key, question, known[key]) for key, question in questions.items() if key in known]
        self._used |= {key: known[key] for key in questions if key in known}
        if unanswered := {key: question for key, question in questions.items() if key not in known}:
            state = json.dumps(self._used) if stateful or self._used else None
            raise _RoundEnded(types.InputRequiredResult(input_requests=unanswered, request_state=state))
        return answers

    async def _ask_live(self, question):
        # On the call's own stream, so that an intermediary can tell whose question it is.
        related = ServerMessageMetadata(related_request_id=self.ctx.request_id)
        return await self.ctx.session.send_request(question, KINDS[question.method][1], metadata=related)
