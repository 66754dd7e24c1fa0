"""Which call each task came from, so that what applies to its tool applies to the task. The oldest are forgotten."""

from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple

from gateway.catalog.entries import Entry
from gateway.pipeline.record import CallFields
from gateway.protocol.capabilities import Capabilities
from gateway.upstreams.slot import Slot

_MAX_TASKS = 10_000


class StartedTask(NamedTuple):
    call: CallFields
    entry: Entry | None
    slot: Slot
    upstream_id: object


class StartedTasks:
    def __init__(self) -> None:
        self._by_id: OrderedDict[str, StartedTask] = OrderedDict()

    def add(self, task_id: str, task: StartedTask) -> None:
        self._by_id[task_id] = task
        if len(self._by_id) > _MAX_TASKS:
            self._by_id.popitem(last=False)

    def entry_of(self, task_id: str) -> Entry | None:
        task = self._by_id.get(task_id)
        return task.entry if task else None

    def cancel(self, is_affected: Callable[[CallFields], bool]) -> None:
        for call, _, slot, upstream_id in self._by_id.values():
            if slot.connection and is_affected(call):
                slot.request_later(slot.connection, "tasks/cancel", {"taskId": upstream_id}, Capabilities(tasks=True))
