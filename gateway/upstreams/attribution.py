"""Whose call a server's question belongs to, on a connection that does not say.

Such a connection serves one caller, or declares no capabilities. Even among one caller's calls nothing is guessed:
the call that asked cannot finish until it is answered, so a question waits until the others have.
"""

import asyncio
from dataclasses import dataclass, field

from gateway.ports import Call
from gateway.protocol.capabilities import LIST_ROOTS
from gateway.protocol.errors import INTERNAL_ERROR, RpcError
from gateway.protocol.rawjson import Object


@dataclass(eq=False)
class _Question:
    candidates: list[Call]
    narrowed: asyncio.Event = field(default_factory=asyncio.Event)
    asking: "asyncio.Task[Object] | None" = None


class Attribution:
    def __init__(self) -> None:
        # Calls that the server is working on. A dict, for its order.
        self.running: dict[Call, None] = {}
        # Calls that wait for the connection to open. They can carry a question about roots.
        self.waiting: dict[Call, None] = {}
        self._questions: list[_Question] = []
        self._arrived = asyncio.Event()

    def enter(self, call: Call, among: dict[Call, None]) -> None:
        among[call] = None
        self._arrived.set()

    def leave(self, call: Call) -> None:
        del self.running[call]
        for question in self._questions:
            if call in question.candidates:
                question.candidates.remove(call)
                question.narrowed.set()
                if question.asking and not question.candidates:
                    question.asking.cancel()

    def sole_audience(self) -> Call | None:
        """A running call, if all of them lead to one host."""
        return next(iter(self.running)) if _lead_to_one_host(list(self.running)) else None

    async def ask(self, method: str, params: Object, origin: Call | None) -> Object:
        if method == LIST_ROOTS and origin is None:
            return await self._ask_roots(params)
        unoccupied = [call for call in self.running if not call.is_paused]
        question = _Question([origin] if origin else unoccupied or list(self.running))
        self._questions.append(question)
        try:
            await self._narrow(question)
            return await self._put(question, method, params)
        finally:
            self._questions.remove(question)

    async def _ask_roots(self, params: Object) -> Object:
        """Roots belong to the host, not to a call, so any call will carry the question."""
        while (call := next(iter(self.running or self.waiting), None)) is None:
            self._arrived.clear()
            await self._arrived.wait()
        return await call.ask(LIST_ROOTS, params)

    async def _narrow(self, question: _Question) -> None:
        while not _lead_to_one_host(question.candidates):
            rivals = [
                other
                for other in self._questions[: self._questions.index(question) + 1]
                if other.asking is None and set(other.candidates) <= set(question.candidates)
            ]
            # With as many open questions as calls, every call may be waiting, and none will finish.
            if len(rivals) >= len(question.candidates):
                problem = "no call is in flight" if not question.candidates else "several calls are asking at once"
                raise RpcError(INTERNAL_ERROR, f"The gateway cannot tell whom to ask: {problem}")
            question.narrowed.clear()
            await question.narrowed.wait()

    async def _put(self, question: _Question, method: str, params: Object) -> Object:
        calls = list(question.candidates)
        question.asking = asyncio.ensure_future(calls[-1].ask(method, params))
        for call in calls:
            call.pause()
        try:
            return await question.asking
        except asyncio.CancelledError:
            if question.candidates:
                raise
            raise RpcError(INTERNAL_ERROR, "The call that this question belongs to has ended") from None
        finally:
            for call in calls:
                call.resume()


def _lead_to_one_host(calls: list[Call]) -> bool:
    if len(calls) < 2:
        return bool(calls)
    session = calls[0].host.session
    return session is not None and all(call.host.session == session for call in calls)
