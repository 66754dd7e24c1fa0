"""Every replica's journal, byte for byte, in the cluster's database."""

import io
import time
import zlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import IO, Any

import msgspec
import sqlalchemy as sql
from sqlalchemy.dialects.postgresql import insert

from gateway.audit.chain import process_of
from gateway.audit.files import InPieces
from gateway.store.postgres import Postgres
from gateway.store.shared import NOW, SCHEMA, journal_files, journal_heads, journal_pieces, replicas
from gateway.store.state import StateDirectory

_KEPT = sql.select(journal_files).where(~journal_files.c.is_expired).order_by(journal_files.c.name)
# A replica ships twice a second. One that has not done so for this long is not waited for.
_SHIPPING_SECONDS = 5
_POLL_SECONDS = 0.1
_RECEIPT = ".shipped"


class Receipt(msgspec.Struct):
    """How much of a chain the database has. It is kept beside the chain's head."""

    # By the database's clock: all that was written before then. None once its process has ended and all is shipped.
    until: float | None
    v: int = 1

    def as_head(self, chain: str) -> dict[str, bytes]:
        return {chain + _RECEIPT: msgspec.json.encode(self)}


class SharedShelf:
    def __init__(self, state: StateDirectory) -> None:
        self._database = Postgres(state, SCHEMA, writers="journal")

    def files(self) -> dict[str, str]:
        return {row.name: row.chain for row in self._rows(_KEPT)}

    def sizes(self, closed: Collection[str] = ()) -> dict[str, int | None]:
        return {row.name: row.size for row in self._rows(_KEPT)}

    def open(self, name: str) -> IO[bytes]:
        if not (found := self._rows(_KEPT.filter_by(name=name))):
            raise FileNotFoundError("it is not in the database")

        def piece_at(position: int) -> tuple[int, bytes]:
            earlier = sql.select(journal_pieces).filter_by(name=name).where(journal_pieces.c.position <= position)
            for _, start, lines in self._rows(earlier.order_by(journal_pieces.c.position.desc()).limit(1)):
                if position < start + len(piece := zlib.decompress(lines)):
                    return start, piece
            raise OSError(f"the database lacks its part from byte {position}")

        return io.BufferedReader(InPieces(found[0].size, piece_at))

    def remove(self, name: str) -> None:
        def remove(connection: sql.Connection) -> None:
            connection.execute(journal_pieces.delete().filter_by(name=name))
            connection.execute(journal_files.update().filter_by(name=name).values(is_expired=True))

        self._database.write(remove)

    def is_abandoned(self, name: str, chain: str, since: float) -> bool:
        is_running = sql.select(replicas).filter_by(id=process_of(chain)).exists()
        return bool(self._rows(_KEPT.filter_by(name=name).where(journal_files.c.shipped < since, ~is_running)))

    def heads(self) -> dict[str, bytes]:
        rows = self._rows(sql.select(journal_heads).where(journal_heads.c.name.endswith(".json")))
        return {name.removesuffix(".json"): line for name, line in rows}

    def expiry_of(self, chain: str) -> bytes | None:
        return self.heads_named([f"{chain}.expired"]).get(f"{chain}.expired")

    def set_expiry(self, chain: str, line: bytes) -> None:
        self.put_heads({f"{chain}.expired": line})

    def strays(self) -> list[str]:
        return []

    def unconfirmed(self) -> set[str]:
        """A chain with no receipt was written by a version that left none, so nothing could ever confirm it."""
        began, chains = self.now(), set(self.heads())
        while True:
            receipts = self._receipts()
            behind = {chain: until for chain in chains if (until := receipts.get(chain)) is not None and until < began}
            if not behind or max(behind.values()) < self.now() - _SHIPPING_SECONDS:
                return set(behind)
            time.sleep(_POLL_SECONDS)

    def now(self) -> float:
        return float(self._rows(sql.select(NOW))[0][0])

    def received(self, names: Collection[str]) -> dict[str, int]:
        """How much of each file has been shipped, expired or not."""
        sizes = sql.select(journal_files.c.name, journal_files.c.size).where(journal_files.c.name.in_(names))
        return dict(self._rows(sizes))

    def append(self, name: str, chain: str, position: int, pieces: list[bytes], heads: Mapping[str, bytes]) -> bool:
        """False, with nothing done, unless the file ends at `position`: that is what makes shipping exactly once."""
        rows, end = [], position
        for lines in pieces:
            rows.append({"name": name, "position": end, "lines": zlib.compress(lines, 1)})
            end += len(lines)

        def append(connection: sql.Connection) -> bool:
            if (connection.scalar(sql.select(journal_files.c.size).filter_by(name=name)) or 0) != position:
                return False
            connection.execute(journal_pieces.insert(), rows)
            grown = {"size": end, "shipped": NOW, "is_expired": False}
            adding = insert(journal_files).values(name=name, chain=chain, **grown)
            connection.execute(adding.on_conflict_do_update(index_elements=["name"], set_=grown))
            _put_heads(connection, heads)
            # Without any receipt, a chain that is only partly here would pass for one of an earlier version.
            for receipt, line in Receipt(0).as_head(chain).items():
                connection.execute(insert(journal_heads).values(name=receipt, line=line).on_conflict_do_nothing())
            return True

        return self._database.write(append)

    def heads_named(self, names: Collection[str]) -> dict[str, bytes]:
        return dict(self._rows(sql.select(journal_heads).where(journal_heads.c.name.in_(names))))

    def put_heads(self, lines: Mapping[str, bytes]) -> None:
        self._database.write(_put_heads, lines)

    def _receipts(self) -> dict[str, float | None]:
        receipts = {}
        for name, line in self._rows(sql.select(journal_heads).where(journal_heads.c.name.endswith(_RECEIPT))):
            with suppress(msgspec.DecodeError):
                receipts[name.removesuffix(_RECEIPT)] = msgspec.json.decode(line, type=Receipt).until
        return receipts

    def _rows(self, query: sql.Select[Any]) -> list[Any]:
        return self._database.read(lambda connection: list(connection.execute(query)))


def _put_heads(connection: sql.Connection, lines: Mapping[str, bytes]) -> None:
    for name, line in lines.items():
        adding = insert(journal_heads).values(name=name, line=line)
        connection.execute(adding.on_conflict_do_update(index_elements=["name"], set_={"line": line}))
