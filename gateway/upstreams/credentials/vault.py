"""Credentials at rest: encrypted, and bound to their caller and server."""

from collections.abc import Sequence

import msgspec
from mcp.server.request_state import AESGCMRequestStateCodec, InvalidRequestState
from sqlalchemy import Connection

from gateway.store import tokens
from gateway.store.control_database import ControlDatabase
from gateway.store.state import StateDirectory
from gateway.store.tokens import Place

_KEY_FILE = "tokens.key"


class Vault:
    def __init__(self, state: StateDirectory, keys: Sequence[str]) -> None:
        """The first key encrypts. The state directory's own comes last, so that an operator can move off it."""
        ring = [key.encode() for key in keys]
        if not ring or state.holds(_KEY_FILE):
            ring.append(state.key(_KEY_FILE))
        self._codec = AESGCMRequestStateCodec(list(dict.fromkeys(ring)))
        self._database = ControlDatabase(state)

    async def get(self, place: Place) -> str | None:
        return await self._database.read_off_loop(self._value_at, place)

    async def put(self, place: Place, value: str | None, lifetime: float | None = None) -> None:
        sealed = self._seal(place, value)
        await self._database.write_off_loop(tokens.put, place, sealed, lifetime)

    async def swap(self, place: Place, expected: str | None, value: str | None, lifetime: float | None) -> bool:
        def swap(connection: Connection) -> bool:
            if is_as_expected := self._value_at(connection, place) == expected:
                tokens.put(connection, place, self._seal(place, value), lifetime)
            return is_as_expected

        return await self._database.write_off_loop(swap)

    async def forget(self, caller: str, server: str) -> None:
        await self._database.write_off_loop(tokens.forget_login, caller, server)

    def rekey(self) -> tuple[int, int]:
        """Counts the values now under the first key, and those that no key opens."""
        return self._database.write(tokens.reseal, self._seal_again)

    def close(self) -> None:
        self._database.close()

    def _seal(self, place: Place, value: str | None) -> str | None:
        return None if value is None else self._codec.seal(msgspec.json.encode([place, value]))

    def _seal_again(self, sealed: str) -> str | None:
        plain = self._open(sealed)
        return None if plain is None else self._codec.seal(plain)

    def _open(self, sealed: str) -> bytes | None:
        try:
            return self._codec.unseal(sealed)
        except InvalidRequestState:
            return None

    def _value_at(self, connection: Connection, place: Place) -> str | None:
        """What no key opens, or was copied from another row, counts as absent: its owner connects again."""
        if (plain := self._open(tokens.sealed_at(connection, place) or "")) is None:
            return None
        sealed_for, value = msgspec.json.decode(plain, type=tuple[Place, str])
        return value if sealed_for == place else None
