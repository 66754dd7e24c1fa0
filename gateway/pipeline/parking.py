"""Holding a session server's call open between the rounds of a host that has no session.

The call is sent once. Its handle works once, so a round that is replayed can never run it again.
"""

import asyncio
import secrets
from collections import Counter
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from gateway.audit.journal import Journal
from gateway.pipeline.context import Context
from gateway.pipeline.conversation import Unanswered
from gateway.pipeline.record import CallFields
from gateway.pipeline.refusal import Refusal
from gateway.pipeline.seals import invalid_state
from gateway.pipeline.way_back import WayBack
from gateway.protocol.rawjson import Object

MAX_PARKED_PER_CALLER = 256
# Questions that a server sends together are asked in one round.
_GATHER_SECONDS = 0.025

Work = asyncio.Task[Object | Unanswered]


@dataclass
class _Parked:
    way_back: WayBack
    work: Work
    fields: CallFields
    expiry: asyncio.TimerHandle


class Parking:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._parked: dict[str, _Parked] = {}
        self._by_caller: Counter[str] = Counter()

    def __len__(self) -> int:
        return len(self._parked)

    async def begin(
        self, context: Context, way_back: WayBack, work: Coroutine[Any, Any, Object | Unanswered]
    ) -> Object | Unanswered:
        way_back.open_questions = {}
        return await self._attend(context, way_back, asyncio.create_task(work))

    async def resume(self, context: Context, handle: str, answers: Object) -> Object | Unanswered:
        if handle not in self._parked:
            raise invalid_state()
        parked = self._take(handle)
        way_back = parked.way_back
        way_back.context, way_back.relay.record = context, context.record
        for key, answer in answers.items():
            question = (way_back.open_questions or {}).pop(key, None)
            # One that was withdrawn, as when its server died, stays listed until its task next runs.
            if question and not question.answer.done():
                question.answer.set_result(answer)
        result = await self._attend(context, way_back, parked.work)
        if not isinstance(result, Unanswered):
            context.connection = way_back.relay.connection
        return result

    def abandon(self, is_affected: Callable[[CallFields], bool]) -> None:
        for handle in [handle for handle, parked in self._parked.items() if is_affected(parked.fields)]:
            self._abandon(handle)

    async def _attend(self, context: Context, way_back: WayBack, work: Work) -> Object | Unanswered:
        try:
            while not work.done() and not way_back.open_questions:
                way_back.asked = asked = asyncio.get_running_loop().create_future()
                work.add_done_callback(lambda _, asked=asked: asked.done() or asked.set_result(None))  # type: ignore[misc]
                await asked
                if not work.done():
                    await asyncio.sleep(_GATHER_SECONDS)
            if work.done():
                return work.result()
            return self._park(context, way_back, work)
        except BaseException:
            _give_up(work)
            raise

    def _park(self, context: Context, way_back: WayBack, work: Work) -> Unanswered:
        caller = context.host.caller.name
        if self._by_caller[caller] >= MAX_PARKED_PER_CALLER:
            problem = f"{MAX_PARKED_PER_CALLER} calls already wait for this caller's answers. Answer those first."
            raise Refusal("overloaded", problem)
        handle = secrets.token_urlsafe(16)
        expiry = asyncio.get_running_loop().call_later(way_back.relay.upstream.limits.answer, self._abandon, handle)
        self._parked[handle] = _Parked(way_back, work, context.record.fields, expiry)
        self._by_caller[caller] += 1
        way_back.context = way_back.relay.record = None
        waiting = way_back.open_questions or {}
        questions = {key: {"method": item.method, "params": item.params} for key, item in waiting.items()}
        return Unanswered(questions, {key: item.method for key, item in waiting.items()}, parked=handle)

    def _take(self, handle: str) -> _Parked:
        parked = self._parked.pop(handle)
        parked.expiry.cancel()
        self._by_caller -= Counter([parked.way_back.host.caller.name])
        return parked

    def _abandon(self, handle: str) -> None:
        parked = self._take(handle)
        way_back = parked.way_back
        self._journal.event(
            "call_abandoned",
            call=parked.fields.call,
            caller=way_back.host.caller.name,
            server=way_back.relay.upstream.name,
        )
        _give_up(parked.work)


def _give_up(work: Work) -> None:
    work.cancel()
    work.add_done_callback(lambda done: done.cancelled() or done.exception())
