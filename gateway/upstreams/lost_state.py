"""Who has changed what a server holds in memory, and who has yet to be told that it is gone."""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from gateway.ports import HostHeaders
from gateway.protocol.capabilities import Capabilities
from gateway.upstreams.connection import Connection

T = TypeVar("T")

# For the notes that wait, and for the writers on one connection. The oldest are forgotten.
_MAX_WRITERS = 10_000


class Writer(NamedTuple):
    """A caller on a server. The other parts tell apart hosts of theirs that have a connection each."""

    caller: str
    server: str
    session: str = ""
    capabilities: Capabilities | None = None
    headers: HostHeaders = ()


class LostState:
    """Follows each call that is not a read from its connection to the note that says that the connection has ended."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        """`on_change` is called when `at_stake` or `untold` may have changed."""
        # Why each writer's state is gone, until they have been told.
        self.untold: dict[Writer, str] = {}
        # Called once for each loss, with its cause.
        self.on_loss: Callable[[Writer, str], None] = lambda *_: None
        self._on_change = on_change
        self._written: dict[Connection, dict[Writer, None]] = {}
        self._underway: Counter[Writer] = Counter()

    def at_stake(self) -> set[Writer]:
        """Those who would lose something if this process stopped now."""
        return {*self._underway, *(writer for writers in self._written.values() for writer in writers)}

    def expect(self, writer: Writer, connection: Connection | None) -> bool:
        """Counts a first write before it is sent, so that it is on file in time. If True, pair it with `settle`."""
        if connection and (not connection.holds_state or writer in self._written.get(connection, ())):
            return False
        self._underway[writer] += 1
        self._on_change()
        return True

    def settle(self, writer: Writer) -> None:
        self._underway -= Counter([writer])
        self._on_change()

    def wrote(self, writer: Writer, connection: Connection, *, is_answered: bool) -> None:
        """For a write that may have run."""
        if not connection.holds_state:
            return
        if connection.ended_because is None:
            if writer not in (writers := self._written.setdefault(connection, {})):
                _put(writers, writer, None)
                self._on_change()
        elif is_answered:
            # Without an answer, its caller is told that the outcome is unknown.
            self.lost(writer, connection.ended_because)

    def ended(self, connection: Connection, cause: str) -> None:
        """No new call will reach the connection. The first cause that is given stands."""
        if connection.ended_because is None:
            connection.ended_because = cause
            for writer in self._written.pop(connection, ()):
                self.lost(writer, cause)

    def lost(self, writer: Writer, cause: str) -> None:
        if writer not in self.untold:
            _put(self.untold, writer, cause)
            self.on_loss(writer, cause)
            self._on_change()

    def take_cause(self, writer: Writer, session: str) -> str | None:
        """Why this writer's state is gone, if they have not been told. `session` is their host's."""
        hosts = writer, Writer(writer.caller, writer.server, session), Writer(writer.caller, writer.server)
        causes = [cause for key in hosts if (cause := self.untold.pop(key, None))]
        if causes:
            self._on_change()
        return causes[0] if causes else None

    def widen(self, server: str) -> None:
        """For a server whose connections are now divided in another way, so that its notes still find a host."""
        self.untold = {
            writer._replace(capabilities=None, headers=()) if writer.server == server else writer: cause
            for writer, cause in self.untold.items()
        }

    def forget(self, is_gone: Callable[[Writer], bool]) -> None:
        """For writers who will not call here again."""
        tables: list[dict[Writer, Any]] = [self.untold, *self._written.values()]
        for table in tables:
            for writer in list(filter(is_gone, table)):
                del table[writer]
                self._on_change()


def _put(table: dict[Writer, T], writer: Writer, value: T) -> None:
    table[writer] = value
    if len(table) > _MAX_WRITERS:
        del table[next(iter(table))]
