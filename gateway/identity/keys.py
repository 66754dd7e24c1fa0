"""Bearer keys. Only their hashes are compared, so the time taken says nothing about a key."""

import hashlib
import math
import secrets
from collections.abc import Callable

from gateway.config.people import KeyHolder
from gateway.ports import Caller


def mint_key() -> str:
    return "wkt_" + secrets.token_urlsafe(32)


class KeyRing:
    """The callers who have keys."""

    def __init__(self, holders: dict[str, KeyHolder]) -> None:
        self._by_hash: dict[bytes, Caller] = {}
        for name, holder in holders.items():
            digest = bytes.fromhex(holder.digest)
            self._by_hash[digest] = Caller(
                name,
                holder.persona,
                frozenset(holder.roles),
                digest,
                expires=holder.expires.timestamp() if holder.expires else math.inf,
            )

    def update_each(self, change: Callable[[Caller], Caller]) -> None:
        self._by_hash = {digest: change(caller) for digest, caller in self._by_hash.items()}

    def identify(self, key: bytes) -> Caller | None:
        return self._by_hash.get(hashlib.sha256(key).digest())

    def current(self, name: str, digest: bytes) -> Caller | None:
        caller = self._by_hash.get(digest)
        return caller if caller and caller.name == name else None
