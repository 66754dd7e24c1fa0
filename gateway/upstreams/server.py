"""One configured server: how to reach it, and how it has been doing."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from pathlib import Path

from gateway.background import Background
from gateway.config.loading import Setup
from gateway.config.problems import Problem, SetupError
from gateway.packages.changes import ChangedTrees, marked_copies
from gateway.packages.copies import own_copy
from gateway.packages.installation import Installation
from gateway.packages.installers import PackageError, WrongHash
from gateway.ports import Caller, HostHeaders
from gateway.protocol.offer import Tree
from gateway.protocol.rawjson import Object
from gateway.recipes.matching import keeps_state
from gateway.store.state import StateDirectory
from gateway.upstreams.credentials.client import IdentifiedClient
from gateway.upstreams.credentials.identity import Identity
from gateway.upstreams.credentials.registry import Credentials
from gateway.upstreams.failures import Unavailable
from gateway.upstreams.handshake import Dialect
from gateway.upstreams.holder import Holder
from gateway.upstreams.host_headers import with_host_headers
from gateway.upstreams.http_client import HttpClient
from gateway.upstreams.http_cookies import CookieClient
from gateway.upstreams.http_sse import SseTransport
from gateway.upstreams.link import Handler, Link
from gateway.upstreams.mounts import no_sandbox
from gateway.upstreams.packaged import PackagedTransport
from gateway.upstreams.processes import LastingFolders, Launch, plan_launch
from gateway.upstreams.route import Route
from gateway.upstreams.sandbox import confine
from gateway.upstreams.stdio import StdioTransport
from gateway.upstreams.streamable import StreamableTransport
from gateway.upstreams.transport import Transport
from gateway.upstreams.write_turns import WriteTurns

log = logging.getLogger(__name__)

_STDERR_LINES = 50
_POLICY_ONLY = {
    "allow", "deny", "prompts", "skills", "resources", "classify", "rules", "tools", "prefix", "owner", "version",
    "on_drift", "audit_args", "timeout", "start_timeout", "rate_limit", "concurrency", "recipe",
}  # fmt: skip


class Upstream:
    def __init__(
        self,
        name: str,
        setup: Setup,
        state: StateDirectory,
        *,
        stateless: bool,
        tree: Tree | None = None,
        holder: Holder | None = None,
        record_event: Callable[..., None] | None = None,
    ) -> None:
        """`stateless` is the era to try first. `tree` is what an `npm` or `pypi` server runs.

        `record_event` writes to the journal, where there is one.
        """
        self.name = name
        self.settings = settings = setup.config.servers[name]
        self.limits = setup.config.limits
        stateless = {"session": False, "stateless": True}.get(settings.era, stateless) and settings.transport != "sse"
        self.dialect = Dialect(stateless, sse=settings.transport == "sse", has_sessions=settings.era != "stateless")
        # The kinds and names of catalog entries that have failed in a session for want of the stateless era.
        self.stateless_entries: set[tuple[str, str]] = set()
        self.stderr: deque[str] = deque(maxlen=_STDERR_LINES)
        # Why the last attempt to reach it failed, if it did.
        self.failure: str | None = None
        self.restarts = 0
        self.holder = holder
        own_turns = None if settings.url else WriteTurns(state, name, settings.concurrent_writes)
        self.write_turns = holder.turns if holder else own_turns
        roots = settings.roots
        self.fixed_roots = None if isinstance(roots, str) else [_root(root, setup, name) for root in roots]
        self._setup = setup
        self._tree = tree
        self._record_event = record_event
        self.changed_trees = changed = ChangedTrees(name, self._record_change)
        self._installation = Installation(name, settings, tree, state, changed) if tree and not holder else None
        self._installing: asyncio.Task[Unavailable | None] | None = None
        self._program: Path | None = None
        self._tasks = Background()
        self._state = state
        self._route = route = Route(settings.tls, settings.proxy)
        fixed = {
            name: value for name, value in settings.headers.items() if name.lower() not in settings.forward_headers
        }
        self._http = HttpClient(settings.url, fixed, self.limits.reply_size, route) if settings.url else None
        http = self._http and with_host_headers(self._http, settings, ())
        has_credentials = settings.auth or settings.caller_header
        self.credentials = Credentials(name, setup, state, http) if http and has_credentials else None
        self.is_remote_for_all = http is not None and not settings.is_personal

    @property
    def keeps_state(self) -> bool:
        return keeps_state(self.settings)

    def take_over(self, fresh: "Upstream") -> bool:
        """Takes the settings of a reloaded configuration, if its connections would be made just as they are now."""
        is_same = self.settings.model_dump(exclude=_POLICY_ONLY) == fresh.settings.model_dump(exclude=_POLICY_ONLY)
        # A sandbox hides the files that held secrets when it was made.
        is_same &= self.settings.sandbox is None or self._setup.files == fresh._setup.files
        is_same &= self._route.files_changed == fresh._route.files_changed
        is_same &= self.settings.auth is None or self._setup.config.token_keys == fresh._setup.config.token_keys
        if not is_same or (self._tree, self.limits.reply_size) != (fresh._tree, fresh.limits.reply_size):
            return False
        self.settings, self.limits, self._setup = fresh.settings, fresh.limits, fresh._setup
        return True

    def try_credentials(self) -> None:
        """Loads the certificates and the signing key, as the first call would. Raises `Unavailable`."""
        _ = self._route.tls
        if self.settings.caller_header:
            Identity(self.settings, nobody := Caller("", ""), None).headers(None, nobody)

    def install_soon(self) -> None:
        """Spares the first call the wait, and shows a failure before anyone calls."""

        async def install() -> None:
            try:
                await self.installed()
            except Unavailable as failure:
                log.error("%s cannot start: %s", self.name, failure)

        self._tasks.start(install())

    async def installed(self) -> None:
        """To be awaited before `new_link`. Each time, a tree that is missing or has changed is installed again."""
        if self._installation and not self._installing:
            self._installing = self._tasks.start(self._install(self._installation))
        if installing := self._installing:
            # Not awaited directly: one caller giving up must not end it for the others.
            await asyncio.wait([installing])
            if failure := Unavailable("the gateway is stopping") if installing.cancelled() else installing.result():
                raise failure

    def new_link(
        self, handler: Handler, caller: str, sse: bool, identity: Identity | None, headers: HostHeaders = ()
    ) -> Link:
        transport: Transport
        if self._http:
            http = with_host_headers(self._http, self.settings, headers)
            http = IdentifiedClient(http, identity) if identity else http
            http = CookieClient(http, is_shared=not caller)
            transport = SseTransport(http) if sse else StreamableTransport(http)
        else:
            transport = self.holder.transport(caller) if self.holder else self.new_process(caller)
        return Link(self.name, transport, handler, self.limits.reply_size)

    def new_process(self, caller: str) -> Transport:
        folders = LastingFolders(self._state, self.name, caller)
        installation, program = self._installation, self._program
        if not (installation and program) or self.settings.sandbox or not installation.is_writable:
            # There is no tree, or none that the server could write to.
            return self._stdio(program, folders)
        tree = installation.folder
        # Data in the installed tree was every caller's, so only a process that is every caller's is given it.
        inherited = None if caller else installation.set_aside()
        return PackagedTransport(
            lambda: own_copy(tree, folders.for_packages(), inherited),
            lambda copy: self._stdio(copy / program.relative_to(tree), folders),
            self.changed_trees,
        )

    async def close(self) -> None:
        await self._tasks.stop()
        if self._http:
            await self._http.close()
        if self.credentials:
            self.credentials.close()

    def login_command(self) -> str:
        return f"{self._setup.command('login')} {self.name}"

    async def _install(self, installation: Installation) -> Unavailable | None:
        try:
            if self._program is None:
                homes = await asyncio.to_thread(LastingFolders.all_for_packages, self._state, self.name)
                for copy in await asyncio.to_thread(marked_copies, homes):
                    await self.changed_trees.check(copy)
            self._program = await installation.program()
        except PackageError as error:
            summary = "a package does not match the lock" if isinstance(error, WrongHash) else "it is not installed"
            failure = Unavailable(summary, str(error))
            self.failure = str(failure)
            return failure
        finally:
            self._installing = None
        return None

    def _record_change(self, tree: Path, files: list[str]) -> None:
        if self._record_event:
            named = list(map(self._setup.secrets.mask, files))
            self._record_event("package_changed", server=self.name, folder=str(tree), files=named)

    def _stdio(self, program: Path | None, folders: LastingFolders) -> Transport:
        return StdioTransport(self.name, self._launch(program, folders), self.limits.reply_size, self.stderr)

    def _launch(self, program: Path | None, folders: LastingFolders) -> Launch:
        try:
            launch = plan_launch(self.settings, program, self._setup.directory, folders)
        except (OSError, SetupError) as error:
            raise Unavailable("its folder could not be made ready", str(error)) from None
        if self.settings.sandbox is None:
            return launch
        # Made now, because what is not there cannot be hidden.
        self._state.folder()
        own = self._installation.folder if self._installation else None
        try:
            return confine(launch, self.settings.sandbox, self._setup, own, folders)
        except (OSError, RuntimeError) as error:
            raise no_sandbox(f"{error}. Check the paths in `sandbox`") from None


def _root(root: str, setup: Setup, server: str) -> Object:
    try:
        return {"uri": root if "://" in root else (setup.directory / Path(root).expanduser()).resolve().as_uri()}
    except (RuntimeError, OSError, ValueError) as error:
        step = "For a folder in your home, write ~/ before it." if root.startswith("~") else "Correct the path."
        problem = Problem(("servers", server, "roots"), f"cannot use {root!r}: {str(error).rstrip('.')}. {step}")
        raise SetupError(setup.describe(problem)) from None
