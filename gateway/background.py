"""Tasks that run beside a request, owned by something that ends them, and waits that can always be ended."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable, Coroutine
from time import monotonic
from typing import Any, TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")

# A loop that has run this long since it was restarted is working again.
_STEADY_SECONDS = 5
# No periodic step should take anywhere near this long.
STUCK_SECONDS = 60


async def wait_for(work: Awaitable[T], seconds: float) -> T:
    """Python 3.11's own drops a cancellation that comes just as the work ends."""
    async with asyncio.timeout(seconds):
        return await work


class Background:
    def __init__(self, on_failure: Callable[[], None] = lambda: None) -> None:
        """`on_failure` is for an owner that cannot work without its tasks. It is called when one of them raises."""
        self._tasks: set[asyncio.Task[Any]] = set()
        self._on_failure = on_failure

    def __len__(self) -> int:
        return len(self._tasks)

    def start(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        """An exception that `work` lets out is a bug, and is logged."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def wait(self, timeout: float | None = None) -> None:
        if others := self._tasks - {asyncio.current_task()}:
            await asyncio.wait(others, timeout=timeout)

    async def stop(self) -> None:
        self.cancel()
        await self.wait()

    def _finished(self, task: "asyncio.Task[Any]") -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("A background task failed", exc_info=error)
            self._on_failure()


class Supervisor:
    """Keeps the loops that a gateway depends on running, and knows which of them fail."""

    def __init__(self) -> None:
        self._errors: dict[str, str] = {}
        # When each step or loop that is under way began.
        self._began: dict[str, float] = {}
        self._endless: set[str] = set()

    @property
    def failures(self) -> dict[str, str]:
        """What is wrong, by the name of the loop."""
        now, failures = monotonic(), dict(self._errors)
        for name, began in self._began.items():
            if name in self._endless:
                if now - began > _STEADY_SECONDS:
                    failures.pop(name, None)
            elif now - began > STUCK_SECONDS:
                failures[name] = f"it has been stuck for over {STUCK_SECONDS} s"
        return failures

    async def repeat(self, name: str, seconds: float, step: Callable[[], object]) -> None:
        """Runs `step`, which may be async, with so many seconds before each run."""
        while True:
            await asyncio.sleep(seconds)
            await self._attempt(name, step)

    async def keep_running(self, name: str, loop: Callable[[], Awaitable[None]]) -> None:
        """For a loop that sets its own pace. It is started again a second after it fails."""
        self._endless.add(name)
        while True:
            await self._attempt(name, loop)
            await asyncio.sleep(1)

    async def _attempt(self, name: str, step: Callable[[], object]) -> None:
        self._began[name] = monotonic()
        try:
            if inspect.isawaitable(work := step()):
                await work
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            # A cancellation that was meant for something that the step awaited must not end the loop.
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            # Only the type is shown, as the text could hold a secret. The log is masked.
            failure = f"it failed with {type(error).__name__}; see the log"
            if self.failures.get(name) != failure:
                log.error("The loop for %s failed, and is being retried", name, exc_info=error)
            self._errors[name] = failure
        else:
            if self._errors.pop(name, None):
                log.warning("The loop for %s works again", name)
        finally:
            del self._began[name]
