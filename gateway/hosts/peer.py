"""What is open between the gateway and one connected host: its requests, and the questions put to it."""

import asyncio
import itertools
import secrets
from typing import Any

from gateway.hosts.outlet import Outlet
from gateway.ports import Host
from gateway.protocol import messages
from gateway.protocol.errors import INTERNAL_ERROR, RpcError
from gateway.protocol.from_host import Answer
from gateway.protocol.rawjson import Object

# A session can have questions open on two replicas, while one of them stops.
_question_ids = itertools.count(secrets.randbelow(2**30))


class Peer:
    __slots__ = ("_questions", "host", "running")

    def __init__(self, host: Host | None = None) -> None:
        # Set by `initialize`.
        self.host = host
        self.running: dict[asyncio.Task[Any], str | int | None] = {}
        self._questions: dict[str | int, asyncio.Future[Object]] = {}

    async def ask(self, outlet: Outlet, method: str, params: Object) -> Object:
        question_id = next(_question_ids)
        answer = self._questions[question_id] = asyncio.Future[Object]()
        outlet.put(messages.request(question_id, method, params))
        try:
            return await answer
        except asyncio.CancelledError:
            outlet.notify("notifications/cancelled", {"requestId": question_id})
            raise
        finally:
            del self._questions[question_id]

    def answered(self, answer: Answer) -> None:
        question = self._questions.get(answer.id)
        if question is None or question.done():
            return
        if isinstance(answer.outcome, RpcError):
            question.set_exception(answer.outcome)
        else:
            question.set_result(answer.outcome)

    def cancel(self, request_id: object) -> None:
        for task, running_id in self.running.items():
            if running_id is not None and running_id == request_id:
                task.cancel()

    def fail_questions(self) -> None:
        for question_id in self._questions:
            self.answered(Answer(question_id, RpcError(INTERNAL_ERROR, "The host has gone")))

    def cancel_all(self) -> None:
        self.fail_questions()
        for task in self.running:
            task.cancel()
