"""A time limit on the current task that can be stopped while a person thinks."""

import asyncio


class Deadline:
    __slots__ = ("_due", "_has_expired", "_loop", "_pauses", "_remaining", "_task", "_timer")

    def __init__(self, seconds: float) -> None:
        self._remaining = seconds
        self._pauses = 0
        self._has_expired = False
        self._timer: asyncio.TimerHandle | None = None
        self._task: asyncio.Task[object] | None = None

    def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._task = asyncio.current_task()
        if not self._pauses:
            self._arm()

    def stop(self) -> None:
        self._disarm()
        self._task = None

    @property
    def is_paused(self) -> bool:
        return self._pauses > 0

    def pause(self) -> None:
        self._pauses += 1
        self._disarm()

    def resume(self) -> None:
        self._pauses -= 1
        if not self._pauses and self._task:
            self._arm()

    def caused_cancellation(self) -> bool:
        """To be asked once, on `CancelledError`. False if anything else has cancelled the task too."""
        return self._has_expired and self._task is not None and self._task.uncancel() == 0

    def _arm(self) -> None:
        if not self._has_expired:
            self._due = self._loop.time() + self._remaining
            self._timer = self._loop.call_later(max(self._remaining, 0), self._expire)

    def _disarm(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer, self._remaining = None, self._due - self._loop.time()

    def _expire(self) -> None:
        self._timer, self._has_expired = None, True
        if self._task:
            self._task.cancel()
