"""Bearer keys. Only their hashes are compared, so the time taken says nothing about a key."""

import hashlib
import hmac
import secrets

from gateway.config.people import KeyHolder
from gateway.ports import Caller


def mint_key() -> str:
    return "wkt_" + secrets.token_urlsafe(32)


def hash_key(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


class KeyRing:
    def __init__(self, holders: dict[str, KeyHolder]) -> None:
        self._by_hash: dict[bytes, Caller] = {}
        for name, holder in holders.items():
            digest = bytes.fromhex(holder.key_sha256 or hash_key(holder.key or ""))
            self._by_hash[digest] = Caller(name, holder.persona, frozenset(holder.roles), digest)

    def identify(self, key: bytes) -> Caller | None:
        digest = hashlib.sha256(key).digest()
        caller = self._by_hash.get(digest)
        return caller if caller and hmac.compare_digest(caller.key or b"", digest) else None

    def current(self, caller: Caller) -> Caller | None:
        """Someone who signed in earlier, as they stand now."""
        if caller.key is None:
            return caller
        now = self._by_hash.get(caller.key)
        return now if now and now.name == caller.name else None
