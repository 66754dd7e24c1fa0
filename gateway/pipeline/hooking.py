"""Loading the operator's hooks, and running them so that a faulty one fails safe."""

import asyncio
import importlib.metadata
import inspect
import logging
import pkgutil
import sys
from collections.abc import Iterator
from typing import Any

from gateway.background import Background
from gateway.config.loading import Setup
from gateway.config.problems import Problem, SetupError
from gateway.hooks import Denied, Hook, ToolCall
from gateway.policy.decision import Decision

log = logging.getLogger(__name__)

_GROUP = "wicket.hooks"
_SECONDS = 10
_MAX_PENDING = 1000


class Hooks:
    def __init__(self, setup: Setup) -> None:
        self.hooks = list(_load(setup))
        self._tasks = Background()

    async def before(self, call: ToolCall) -> Decision | None:
        """A denial, if a hook gave one or failed."""
        for index, hook in enumerate(self.hooks):
            try:
                if await _run(hook, "before_call", call) is not None or not isinstance(call.arguments, dict):
                    raise TypeError("before_call must return nothing, and leave call.arguments a dict")
            except Denied as denial:
                return Decision("deny", ("hooks", index), f"Refused: {denial}")
            except Exception as error:
                log.error("The hook %s failed, so call %s is denied: %r", type(hook).__name__, call.id, error)
                return Decision(
                    "deny", ("hooks", index), "Refused: a check of the gateway's failed. Tell its operator."
                )
        return None

    def tell(self, event: str, *details: Any) -> None:
        for hook in self.hooks:
            if len(self._tasks) < _MAX_PENDING:
                self._tasks.start(_run_quietly(hook, event, *details))
            else:
                log.warning("The hook %s is behind, and misses one %s", type(hook).__name__, event)

    async def close(self) -> None:
        await self._tasks.wait(timeout=1)
        await self._tasks.stop()


async def _run(hook: Hook, event: str, *details: Any) -> Any:
    async with asyncio.timeout(_SECONDS):
        returned = getattr(hook, event)(*details)
        return await returned if inspect.isawaitable(returned) else returned


async def _run_quietly(hook: Hook, event: str, *details: Any) -> None:
    try:
        await _run(hook, event, *details)
    except Exception as error:
        log.error("The hook %s failed in %s: %r", type(hook).__name__, event, error)


def _load(setup: Setup) -> Iterator[Hook]:
    if setup.config.hooks and str(setup.directory) not in sys.path:
        sys.path.append(str(setup.directory))
    for index, entry in enumerate(setup.config.hooks):
        try:
            registered = importlib.metadata.entry_points(group=_GROUP, name=entry.use)
            hook = (registered[entry.use].load() if registered else pkgutil.resolve_name(entry.use))(**entry.options)
            if not isinstance(hook, Hook):
                raise TypeError("it is not a gateway.hooks.Hook")
        except Exception as error:
            fix = f"Name a subclass of Hook as `module:Class`, or an entry point in {_GROUP}."
            problem = Problem(("hooks", index), f"cannot load {entry.use}: {type(error).__name__}: {error}. {fix}")
            raise SetupError(setup.secrets.mask(setup.describe(problem))) from None
        yield hook
