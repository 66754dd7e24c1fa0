"""Loading the operator's hooks, and running them so that a faulty one fails safe."""

import asyncio
import importlib.metadata
import inspect
import logging
import pkgutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from msgspec import Raw

from gateway.background import Background
from gateway.config.loading import Setup
from gateway.config.problems import Problem, SetupError
from gateway.hooks import Denied, Hook, ToolCall
from gateway.policy.decision import Decision
from gateway.protocol.rawjson import Object, encode, value_of

log = logging.getLogger(__name__)

_GROUP = "wicket.hooks"
_SECONDS = 10
_MAX_PENDING = 1000


class Hooks:
    """The hooks of one configuration. Making this imports their code, in any thread; `construct` runs it."""

    hooks: list[Hook]

    def __init__(self, setup: Setup) -> None:
        if setup.config.hooks and str(setup.directory) not in sys.path:
            sys.path.append(str(setup.directory))
        self._setup = setup
        self._factories = [_factory_of(setup, index) for index in range(len(setup.config.hooks))]
        self._tasks = Background()

    def construct(self, earlier: "Hooks | None" = None) -> None:
        """Call this on the event loop. A hook whose entry is unchanged is taken over from `earlier`, with its state."""
        spare = list(zip(earlier._setup.config.hooks, earlier.hooks, strict=True)) if earlier else []
        hooks = []
        for index, entry in enumerate(self._setup.config.hooks):
            same = next((place for place, (was, _) in enumerate(spare) if was == entry), None)
            hooks.append(self._new_hook(index) if same is None else spare.pop(same)[1])
        self.hooks = hooks
        if earlier:
            self._tasks = earlier._tasks

    async def before(self, call: ToolCall) -> Decision | None:
        """A denial, if a hook gave one or failed."""
        for index, hook in enumerate(self.hooks):
            try:
                if await _run(hook, "before_call", call) is not None or not isinstance(call.arguments, dict):
                    raise TypeError("before_call must return nothing, and leave call.arguments a dict")
                # What it left there must still be JSON.
                encode(call.arguments)
            except Denied as denial:
                return Decision("deny", ("hooks", index), f"Refused: {denial}".encode(errors="replace").decode())
            except Exception as error:
                log.error("The hook %s failed, so call %s is denied: %r", type(hook).__name__, call.id, error)
                return Decision(
                    "deny", ("hooks", index), "Refused: a check of the gateway's failed. Tell its operator."
                )
        return None

    def after(self, call: ToolCall, outcome: str, result: Object | None) -> None:
        """Never raises. A member of the result that cannot be decoded at all is given as None."""
        try:
            decoded = result and {key: value_of(Raw(encode(value))) for key, value in result.items()}
        except Exception as error:
            log.error("The result of call %s cannot be decoded, so hooks get none: %r", call.id, error)
            decoded = None
        self.tell("after_call", call, outcome, decoded)

    def tell(self, event: str, *details: Any) -> None:
        for hook in self.hooks:
            if len(self._tasks) < _MAX_PENDING:
                self._tasks.start(_run_quietly(hook, event, *details))
            else:
                log.warning("The hook %s is behind, and misses one %s", type(hook).__name__, event)

    async def close(self) -> None:
        await self._tasks.wait(timeout=1)
        await self._tasks.stop()

    def _new_hook(self, index: int) -> Hook:
        with _loading(self._setup, index):
            hook = self._factories[index](**self._setup.config.hooks[index].options)
            if not isinstance(hook, Hook):
                raise TypeError("it is not a gateway.hooks.Hook")
            return hook


async def _run(hook: Hook, event: str, *details: Any) -> Any:
    try:
        async with asyncio.timeout(_SECONDS):
            returned = getattr(hook, event)(*details)
            return await returned if inspect.isawaitable(returned) else returned
    except (SystemExit, asyncio.CancelledError) as error:
        # A hook's own must neither stop the gateway nor pass for its host giving up.
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise RuntimeError(f"it raised {error!r}") from None


async def _run_quietly(hook: Hook, event: str, *details: Any) -> None:
    try:
        await _run(hook, event, *details)
    except Exception as error:
        log.error("The hook %s failed in %s: %r", type(hook).__name__, event, error)


def _factory_of(setup: Setup, index: int) -> Callable[..., object]:
    use = setup.config.hooks[index].use
    with _loading(setup, index):
        registered = importlib.metadata.entry_points(group=_GROUP, name=use)
        factory: Callable[..., object] = registered[use].load() if registered else pkgutil.resolve_name(use)
        return factory


@contextmanager
def _loading(setup: Setup, index: int) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        fix = f"Name a subclass of Hook as `module:Class`, or an entry point in {_GROUP}."
        cause = f"cannot load {setup.config.hooks[index].use}: {type(error).__name__}: {error}. {fix}"
        raise SetupError(setup.secrets.mask(setup.describe(Problem(("hooks", index), cause)))) from None
