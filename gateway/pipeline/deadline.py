"""A time limit on the current task that can be stopped while a person thinks."""

import asyncio
from time import monotonic

# Most calls end sooner than this, and so never pay for a timer of their own.
_UNTIMED_SECONDS = 0.05


class Clock:
    def __init__(self) -> None:
        self.untimed: set[Deadline] = set()
        self._is_set = False

    def add(self, deadline: "Deadline") -> None:
        self.untimed.add(deadline)
        if not self._is_set:
            self._is_set = True
            asyncio.get_running_loop().call_later(_UNTIMED_SECONDS, self._set_timers)

    def _set_timers(self) -> None:
        untimed, self.untimed, self._is_set = self.untimed, set(), False
        for deadline in untimed:
            deadline.set_timer()


_clock = Clock()


class Deadline:
    __slots__ = ("_due", "_has_expired", "_pauses", "_remaining", "_task", "_timer")

    def __init__(self, seconds: float) -> None:
        self._remaining = seconds
        self._pauses = 0
        self._has_expired = False
        # Set while the time runs.
        self._due: float | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._task: asyncio.Task[object] | None = None

    def start(self) -> None:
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

    def set_timer(self) -> None:
        assert self._due is not None
        self._timer = asyncio.get_running_loop().call_later(max(self._due - monotonic(), 0), self._expire)

    def _arm(self) -> None:
        if not self._has_expired:
            self._due = monotonic() + self._remaining
            _clock.add(self)

    def _disarm(self) -> None:
        if self._due is not None:
            self._remaining, self._due = self._due - monotonic(), None
            _clock.untimed.discard(self)
            if self._timer:
                self._timer.cancel()
                self._timer = None

    def _expire(self) -> None:
        self._timer, self._has_expired = None, True
        if self._task:
            self._task.cancel()
