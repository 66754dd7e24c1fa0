"""Carrying a call from one round to the next, for a host without a session."""

import time
from collections import OrderedDict

from gateway.pipeline.context import Context
from gateway.pipeline.conversation import Unanswered
from gateway.pipeline.forwarded_values import bound_to
from gateway.pipeline.refusal import OUTCOME_UNKNOWN, Refusal
from gateway.pipeline.seals import RoundState, Seals
from gateway.protocol.rawjson import Object, dig, members

_MAX_REMEMBERED = 50_000


class Rounds:
    def __init__(self, seals: Seals, process: str) -> None:
        self._process = process
        self._seals = seals
        self._issued: OrderedDict[tuple[str, int], None] = OrderedDict()

    def resume(self, context: Context, params: Object) -> None:
        """Moves the earlier round's state and the host's answers from `params` to `context`."""
        answers = members(params.pop("inputResponses", None))
        params.pop("requestState", None)
        if context.host.session is not None:
            return
        given = context.optional("inputResponses", dict) or {}
        for key in given:
            context.required(key, dict, given)
        context.answers = {key: members(answer) for key, answer in answers.items()}
        if (token := context.optional("requestState", str)) is None:
            return
        context.state = state = self._seals.unseal(token, _binding(context))
        context.record.fields.call, context.record.fields.round = state.call, state.round
        if state.parked and state.owner != self._process:
            problem = "The gateway process that held this call has stopped, and the call with it."
            raise Refusal("unknown", f"{problem} {OUTCOME_UNKNOWN}")
        # A round that is sent a second time counts as a new call.
        context.is_charged = self._issued.pop((state.call, state.round), True) is True
        if state.is_link_refusal and any(dig(given, key, "action") != "accept" for key in state.asked):
            raise Refusal("declined", "The link that the server needs opened was declined. The call did not run.")

    def input_required(self, context: Context, unanswered: Unanswered) -> Object:
        fields = context.record.fields
        state = RoundState(
            _binding(context),
            time.time() + context.policy.config.limits.answer,
            fields.call,
            fields.round + 1,
            self._process,
            unanswered.asked,
            unanswered.upstream_state,
            unanswered.parked,
            unanswered.is_link_refusal,
            context.consent,
        )
        self._issued[state.call, state.round] = None
        if len(self._issued) > _MAX_REMEMBERED:
            self._issued.popitem(last=False)
        questions = {"inputRequests": unanswered.questions} if unanswered.questions else {}
        return {
            **unanswered.other_fields,
            "resultType": "input_required",
            **questions,
            "requestState": self._seals.seal(state),
        }


def _binding(context: Context) -> list[str | None]:
    fields, params = context.record.fields, context.request.params
    target = params.get("uri") if fields.method == "resources/read" else params.get("name")
    owner = bound_to(context.host.caller.id, context.record.forwarded)
    return [owner, fields.endpoint, fields.method, fields.server, target, fields.args_digest]
