"""A call from its first request to its result, however many rounds, questions and tasks lie between."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from gateway.background import wait_for
from gateway.pipeline import polling
from gateway.pipeline.refusal import Refusal
from gateway.pipeline.seals import RoundState
from gateway.pipeline.way_back import SETTING_FOR, WayBack
from gateway.protocol import errors
from gateway.protocol.capabilities import ELICIT, LIST_ROOTS
from gateway.protocol.errors import RpcError
from gateway.protocol.rawjson import Object, dig, elements, members, text_of, value_of
from gateway.protocol.revisions import LATEST_SESSION, TASKS_EXTENSION

_MAX_ROUNDS = 32
_MAX_QUESTIONS = 64
# How long a repeated call waits for a person to finish what a link asked of them.
_LINK_SECONDS = 30


@dataclass
class Unanswered:
    """Questions that a host without a session must answer by repeating its call."""

    questions: Object
    # Includes questions that the gateway will answer itself.
    asked: dict[str, str]
    upstream_state: str | None = None
    parked: str | None = None
    is_link_refusal: bool = False
    other_fields: Object = field(default_factory=dict)


class Conversation:
    __slots__ = ("_answers", "_method", "_params", "_relay", "_state", "_way_back")

    def __init__(
        self, way_back: WayBack, method: str, params: Object, state: RoundState | None, answers: Object
    ) -> None:
        self._way_back = way_back
        self._relay = way_back.relay
        self._method = method
        self._params = params
        self._state = state
        self._answers = answers

    def hold(self) -> Awaitable[Object | Unanswered]:
        return self._with_stateless_server() if self._relay.connection.is_stateless else self._with_session_server()

    async def _with_session_server(self) -> Object | Unanswered:
        try:
            return await self._send_in_session()
        except RpcError as error:
            if error.code != errors.URL_ELICITATION_REQUIRED:
                raise
            return await self._after_link_refusal(error)

    def _send_in_session(self) -> Awaitable[Object]:
        relay, params = self._relay, self._params
        support = relay.entry and relay.entry.task_support
        if "task" in params:
            if relay.host.revision == LATEST_SESSION and "tasks" in relay.connection.offer.capabilities:
                return relay.send(self._method, params)
            del params["task"]
        if support == "required":
            return polling.run_session_task(relay, self._method, params)
        return relay.send(self._method, params)

    async def _after_link_refusal(self, refusal: RpcError) -> Object | Unanswered:
        """The server did not run the call, because a person must first follow a link."""
        relay = self._relay
        assert relay.slot
        if self._state and self._state.is_link_refusal:
            followed, self._state = relay.slot.inbound.link_followed, None
            self._way_back.pause()
            relay.give_turn()
            with suppress(TimeoutError):
                await wait_for(followed.wait(), _LINK_SECONDS)
            self._way_back.resume()
            await relay.take_turn()
            return await self.hold()
        relay.slot.inbound.link_followed.clear()
        links = [members(link) for link in elements(members(refusal.body.get("data")).get("elicitations"))]
        if not self._way_back.may_ask("elicitation"):
            raise self._way_back.forbidden("elicitation")
        if not relay.capabilities.urls or not links:
            steps = "".join(f" {text_of(link.get('message'))}: {text_of(link.get('url'))}" for link in links)
            raise Refusal(
                "needs_person", f"The server {relay.upstream.name} needs a person to open a link first.{steps}"
            )
        if relay.host.session is not None:
            raise refusal
        questions = {f"link-{n}": self._question(ELICIT, {**link, "mode": "url"}) for n, link in enumerate(links, 1)}
        return Unanswered(questions, dict.fromkeys(questions, ELICIT), is_link_refusal=True)

    async def _with_stateless_server(self) -> Object | Unanswered:
        relay, params = self._relay, self._params
        params.pop("task", None)
        if self._state:
            params = self._next_round(self._answers_to(self._state.asked), self._state.upstream_state)
        for number in range(_MAX_ROUNDS):
            try:
                result = await relay.send(self._method, params)
            except RpcError as error:
                await self._recover_from(error, is_first=number == 0)
                continue
            kind = value_of(result.get("resultType", "complete"))
            if kind == "complete":
                return result
            if kind == "task" and self._method == "tools/call" and relay.capabilities.tasks:
                if relay.host.session is None:
                    return result
                return await polling.poll_stateless_task(relay, result, self._ask_host)
            if kind != "input_required":
                raise Refusal("upstream_error", f"The server {relay.upstream.name} sent a result of an unknown type.")

            asked, state = members(result.pop("inputRequests", None)), text_of(result.pop("requestState", None))
            if relay.host.session is not None:
                if not asked:
                    await asyncio.sleep(min(0.05 * 2**number, 2))
                answers = await self._ask_host(asked)
            else:
                unanswered = self._for_next_round(asked, state, result)
                # Answers sent ahead count only where the server keeps no state, and so would have taken them itself.
                is_ahead = number == 0 and not self._state and state is None
                is_answered = not unanswered.questions or (
                    is_ahead and unanswered.questions.keys() <= self._answers.keys()
                )
                if not asked or not is_answered:
                    return unanswered
                answers = self._answers_to(unanswered.asked)
            params = self._next_round(answers, state)
            self._way_back.begin_round()
        raise Refusal("upstream_error", f"The server {relay.upstream.name} did not finish in {_MAX_ROUNDS} rounds.")

    async def _recover_from(self, error: RpcError, *, is_first: bool) -> None:
        """Returns if the request, which has not run, is worth sending again."""
        relay = self._relay
        assert relay.slot
        if error.code == errors.MISSING_CAPABILITY:
            required = dig(error.body, "data", "requiredCapabilities")
            needs_tasks = dig(required, "extensions", TASKS_EXTENSION) is not None
            if needs_tasks and relay.host.session is not None and not relay.capabilities.tasks:
                relay.capabilities = replace(relay.capabilities, tasks=True)
                return
            for setting in SETTING_FOR.values():
                if dig(required, setting) is not None and not self._way_back.may_ask(setting):
                    raise self._way_back.forbidden(setting)
        elif error.code in (errors.HEADER_MISMATCH, errors.UNSUPPORTED_VERSION):
            # The server no longer is what it was when last listed.
            if error.code == errors.HEADER_MISMATCH and is_first:
                await relay.refresh()
                return
            relay.slot.suspect()
            raise Refusal("upstream_error", f"The server {relay.upstream.name} refused the gateway's request: {error}")
        raise error

    def _next_round(self, answers: Object, state: str | None) -> Object:
        return (
            self._params
            | ({"inputResponses": answers} if answers else {})
            | ({} if state is None else {"requestState": state})
        )

    def _fixed_answer(self, method: str) -> Object | None:
        roots = self._relay.upstream.fixed_roots
        return {"roots": roots} if method == LIST_ROOTS and roots is not None else None

    def _answers_to(self, asked: dict[str, str]) -> Object:
        """Nothing that was not asked for gets through, and a host cannot override configured roots."""
        answers = {key: self._fixed_answer(method) or self._answers.get(key) for key, method in asked.items()}
        return {key: answer for key, answer in answers.items() if answer is not None}

    def _question(self, method: str, params: Object) -> Object:
        return {"method": method, "params": self._way_back.prepare(method, params)}

    def _read(self, asked: Object) -> dict[str, tuple[str, Object]]:
        if len(asked) > _MAX_QUESTIONS:
            raise Refusal("upstream_error", f"The server asked more than {_MAX_QUESTIONS} questions at once.")
        return {key: (str(dig(item, "method")), members(members(item).get("params"))) for key, item in asked.items()}

    def _for_next_round(self, asked: Object, state: str | None, other_fields: Object) -> Unanswered:
        read = self._read(asked)
        questions = {
            key: self._question(*question) for key, question in read.items() if not self._fixed_answer(question[0])
        }
        return Unanswered(
            questions, {key: method for key, (method, _) in read.items()}, state, other_fields=other_fields
        )

    async def _ask_host(self, asked: Object) -> Object:
        read = self._read(asked)
        # All are vetted before any is put, so that nobody answers for a call that is bound to fail.
        self._for_next_round(asked, None, {})
        try:
            async with asyncio.TaskGroup() as group:
                asking = {
                    key: group.create_task(self._way_back.ask(method, params))
                    for key, (method, params) in read.items()
                    if not self._fixed_answer(method)
                }
        except* RpcError as failures:
            problem = f"The host did not answer a question from {self._relay.upstream.name}: {failures.exceptions[0]}"
            raise Refusal("host_error", problem) from None
        return {key: asking[key].result() if key in asking else self._fixed_answer(read[key][0]) for key in read}
