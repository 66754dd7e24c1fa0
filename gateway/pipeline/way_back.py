"""What a server sends towards the host during a call: progress, logs and questions."""

import asyncio
import itertools
from contextlib import suppress
from dataclasses import dataclass

from gateway.pipeline.context import Context
from gateway.pipeline.refusal import Refusal
from gateway.pipeline.relay import Relay
from gateway.pipeline.task_ids import TaskIds
from gateway.ports import Host
from gateway.protocol.capabilities import ELICIT, LIST_ROOTS, SAMPLE
from gateway.protocol.eras import question_for
from gateway.protocol.errors import INTERNAL_ERROR, MISSING_CAPABILITY, RpcError
from gateway.protocol.rawjson import Object, text_of, value_of
from gateway.protocol.revisions import LOG_LEVELS
from gateway.upstreams.failures import UpstreamFailure

SETTING_FOR = {ELICIT: "elicitation", SAMPLE: "sampling", LIST_ROOTS: "roots"}


@dataclass(eq=False)
class OpenQuestion:
    method: str
    params: Object
    answer: "asyncio.Future[Object]"


class WayBack:
    """The `Call` that a connection sees. For a parked call, `context` is the round in progress, if one is."""

    __slots__ = (
        "_asking", "_keys", "_last_progress", "_progress_base", "_tag", "_task_ids", "asked", "context", "host",
        "open_questions", "relay",
    )  # fmt: skip

    def __init__(self, context: Context, relay: Relay, task_ids: TaskIds) -> None:
        self.context: Context | None = context
        self.host: Host = context.host
        self.relay = relay
        # For a host that cannot be asked: the questions that wait for its next round, and a signal for the first.
        self.open_questions: dict[str, OpenQuestion] | None = None
        self.asked: asyncio.Future[None] | None = None
        self._task_ids = task_ids
        self._tag = context.view.tag_of(relay.upstream.name)
        self._keys = itertools.count(1)
        self._asking = 0
        self._last_progress = 0.0
        self._progress_base: float | None = 0.0

    @property
    def is_paused(self) -> bool:
        return self.relay.deadline.is_paused

    def pause(self) -> None:
        self.relay.deadline.pause()

    def resume(self) -> None:
        self.relay.deadline.resume()

    def notify(self, method: str, params: Object) -> None:
        context = self.context
        if context is None:
            return
        if method == "notifications/progress":
            if (token := context.request.meta.get("progressToken")) is not None:
                context.clean(params)
                context.channel.notify(method, {**self._rising(params), "progressToken": token})
        elif wants_log(context.host, params) and self._task_ids.expose_related(
            context.host, self.relay.upstream.name, params
        ):
            context.clean(params)
            context.channel.notify(method, params)

    def begin_round(self) -> None:
        """A stateless server counts progress anew in each round, and a session host must see it only rise."""
        self._progress_base = None

    async def ask(self, method: str, params: Object) -> Object:
        params = self.prepare(method, params)
        self._asking += 1
        self.pause()
        self.relay.give_turn()
        try:
            async with asyncio.timeout(self.relay.upstream.limits.answer):
                answer = await self._put(method, params)
        except TimeoutError:
            raise RpcError(INTERNAL_ERROR, "Nobody answered the server's question in time") from None
        finally:
            self._asking -= 1
            try:
                # A refusal sets the server going again just as an answer does.
                if not self._asking:
                    with suppress(UpstreamFailure):
                        await self.relay.take_turn()
            finally:
                self.resume()
        return answer

    def prepare(self, method: str, params: Object) -> Object:
        """The question as this host is to get it, or an error if the server may not ask it."""
        server = self.relay.upstream.name
        if method not in SETTING_FOR:
            raise Refusal("upstream_error", f"The server {server} asked for {method[:100]}, which cannot be relayed.")
        if not self.may_ask(SETTING_FOR[method]):
            raise self.forbidden(SETTING_FOR[method])
        if missing := self.host.capabilities.lacks(method, params):
            problem = f"The server {server} needs {SETTING_FOR[method]}, which this host has not declared"
            raise RpcError(MISSING_CAPABILITY, problem, {"requiredCapabilities": missing})
        params = question_for(self.host.revision, method, params)
        if not self._task_ids.expose_related(self.host, server, params):
            raise Refusal("refused_question", f"The server {server} asked about a task that this caller may not use.")
        if method == ELICIT and self._tag:
            # The host can only say that the gateway asks.
            params["message"] = f"[{server}] {text_of(params.get('message')) or ''}"
        return params

    def may_ask(self, setting: str) -> bool:
        settings = self.relay.upstream.settings
        return settings.roots == "host" if setting == "roots" else bool(getattr(settings, setting))

    def forbidden(self, setting: str) -> Refusal:
        server = self.relay.upstream.name
        problem = f"The server {server} asked the host for {setting}, which the gateway does not allow it."
        return Refusal("refused_question", f"{problem} An operator can set `servers.{server}.{setting}`.")

    async def _put(self, method: str, params: Object) -> Object:
        if self.host.session is not None and self.context:
            self.context.clean(params)
            return await self.context.channel.ask(method, params)
        if self.open_questions is None:
            raise RpcError(INTERNAL_ERROR, "The host cannot be asked during this request")
        key = f"{SETTING_FOR[method]}-{next(self._keys)}"
        self.open_questions[key] = question = OpenQuestion(method, params, asyncio.get_running_loop().create_future())
        if self.asked and not self.asked.done():
            self.asked.set_result(None)
        try:
            return await question.answer
        finally:
            self.open_questions.pop(key, None)

    def _rising(self, params: Object) -> Object:
        progress = value_of(params.get("progress"))
        if not isinstance(progress, int | float):
            return params
        if self._progress_base is None:
            self._progress_base = (
                0 if progress > self._last_progress else self._last_progress + (0 if progress > 0 else 1)
            )
        self._last_progress = progress + self._progress_base
        if not self._progress_base:
            return params
        total = value_of(params.get("total"))
        shifted = {"total": total + self._progress_base} if isinstance(total, int | float) else {}
        return {**params, "progress": self._last_progress, **shifted}


def wants_log(host: Host, params: Object) -> bool:
    if host.log_level is None:
        return host.session is not None
    return LOG_LEVELS.get(text_of(params.get("level")) or "", 0) >= LOG_LEVELS[host.log_level]
