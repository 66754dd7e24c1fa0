"""What a server sends of its own accord, and where each thing goes."""

import asyncio
from typing import TYPE_CHECKING

from gateway.ports import Call
from gateway.protocol.capabilities import ELICIT, LIST_ROOTS, NONE, SAMPLE
from gateway.protocol.errors import method_not_found
from gateway.protocol.rawjson import Object
from gateway.upstreams import question_tasks
from gateway.upstreams.attribution import Attribution
from gateway.upstreams.listening import Listening

if TYPE_CHECKING:
    from gateway.upstreams.slot import Slot

_CHANGES_TO_THE_OFFER = {f"notifications/{name}/list_changed": name for name in ("tools", "prompts")}


class Inbound:
    def __init__(self, slot: "Slot") -> None:
        self.attribution = Attribution()
        self.listening: Listening | None = None
        # Set when the server says that a person has finished what a link asked of them.
        self.link_followed = asyncio.Event()
        self._slot = slot
        self._question_tasks = question_tasks.QuestionTasks()
        self._changed_while_connecting = False
        self._announced: set[str] = set()

    def notified(self, method: str, params: Object, call: Call | None) -> None:
        slot = self._slot
        if method == "notifications/message":
            # On a connection that callers share, only a call's own stream says whose log this is.
            if call := call or (self.attribution.sole_audience() if slot.key.caller else None):
                return call.notify(method, params)
        elif method == "notifications/subscriptions/acknowledged":
            return self.listening.acknowledged() if self.listening else None
        elif method == "notifications/elicitation/complete":
            self.link_followed.set()
        elif method in _CHANGES_TO_THE_OFFER:
            self._announced.add(_CHANGES_TO_THE_OFFER[method])
            return self._refresh()
        elif method == "notifications/resources/list_changed" and self._has_locked_resources():
            self._refresh()
        return slot.observer.notified(slot, method, params)

    async def asked(self, method: str, params: Object, call: Call | None) -> Object:
        slot = self._slot
        if method == "ping":
            return {}
        if method in question_tasks.METHODS:
            return await self._question_tasks.answer(method, params)
        capabilities = slot.key.capabilities or NONE
        if method == LIST_ROOTS and slot.upstream.fixed_roots is not None:
            return {"roots": slot.upstream.fixed_roots}
        is_attributable = call is not None or slot.key.caller != ""
        if method not in (ELICIT, SAMPLE, LIST_ROOTS) or capabilities.lacks(method, params) or not is_attributable:
            raise method_not_found(method)
        if params.pop("task", None) is not None:
            return self._question_tasks.start(self.attribution.ask(method, params, call))
        if call is None and not self.attribution.running:
            answer = await slot.observer.asked_outside_call(slot, method, params)
            if answer is not None:
                return answer
        return await self.attribution.ask(method, params, call)

    def missed(self) -> None:
        self._refresh()
        self._slot.observer.missed(self._slot)

    def ending(self) -> None:
        self._slot.ending()

    def lost(self, reason: str) -> None:
        self._slot.lost(reason)

    def take_missed_change(self) -> bool:
        changed, self._changed_while_connecting = self._changed_while_connecting, False
        return changed

    def take_announced(self) -> set[str]:
        """The lists that the server has said it changed, since this was last asked."""
        announced, self._announced = self._announced, set()
        return announced

    def reset(self) -> None:
        self._question_tasks.cancel()

    def _has_locked_resources(self) -> bool:
        connection = self._slot.connection
        return connection is not None and bool(connection.offer.templates or connection.offer.declares_skills)

    def _refresh(self) -> None:
        if self._slot.connection:
            self._slot.connection.refresh(hold_calls=True)
        else:
            self._changed_while_connecting = True
