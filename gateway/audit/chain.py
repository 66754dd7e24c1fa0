"""The journal's format: JSON lines, each ending in a keyed hash of itself and the line before."""

import hashlib
import os
import re
from typing import Final, NamedTuple

import msgspec

from gateway.config.problems import SetupError
from gateway.config.schema import Audit
from gateway.store.state import StateDirectory

FORMAT: Final = 1
FIRST_PREVIOUS: Final = b"0" * 32
KEY_FILE: Final = "audit.key"
# Seals the last record that retention removed, so that a head cannot pass for it.
EXPIRED: Final = b"expired"

_MAC_FIELD = b',"mac":"'
_SUFFIX_LENGTH = len(_MAC_FIELD) + 32 + len(b'"}\n')
_FILE_NAME = re.compile(r"((\d{8}T\d{6}Z-[0-9a-f]{8})-\d{6,}\.jsonl)(?:\.gz)?")


class AuditKey:
    def __init__(self, secret: bytes) -> None:
        key = hashlib.sha256(secret).digest()
        self._for_records = hashlib.blake2b(key=key, digest_size=16, person=b"wicket-record")
        self._for_values = hashlib.blake2b(key=key, digest_size=16, person=b"wicket-value")
        self.id = self.digest(b"key id")[:8]

    def seal(self, previous: bytes, body: bytes) -> tuple[bytes, bytes]:
        """The line for `body` (a JSON object less its closing brace), and that line's hash."""
        hasher = self._for_records.copy()
        hasher.update(previous + body)
        mac = hasher.hexdigest().encode()
        return b'%b,"mac":"%b"}\n' % (body, mac), mac

    def is_intact(self, previous: bytes, line: bytes) -> bool:
        return self.seal(previous, line[:-_SUFFIX_LENGTH])[0] == line

    def digest(self, value: bytes) -> str:
        """Shows that two values were equal without letting a reader guess them."""
        hasher = self._for_values.copy()
        hasher.update(value)
        return hasher.hexdigest()


def load_key(settings: Audit, state: StateDirectory, *, create: bool) -> AuditKey:
    if settings.key is not None:
        return AuditKey(settings.key.encode())
    if not create and not state.holds(KEY_FILE):
        raise SetupError(f"There is no {state.root / KEY_FILE}. Restore it, or set `audit.key` to the journal's key.")
    return AuditKey(state.key(KEY_FILE))


class Head(NamedTuple):
    """How far a chain had got when it was last synced. Kept outside the journal, to show up truncation."""

    seq: int
    last: str

    def to_line(self, chain: str, key: AuditKey, purpose: bytes = b"head") -> bytes:
        fields = {"v": FORMAT, "chain": chain, "seq": self.seq, "last": self.last}
        return key.seal(purpose, msgspec.json.encode(fields)[:-1])[0]

    @classmethod
    def from_line(cls, line: bytes, chain: str, key: AuditKey, purpose: bytes = b"head") -> "Head | None":
        fields = msgspec.json.decode(line) if key.is_intact(purpose, line) else {}
        return cls(fields["seq"], fields["last"]) if fields.get("chain") == chain else None


def file_name(chain: str, part: int) -> str:
    return f"{chain}-{part:06}.jsonl"


def files_in(state: StateDirectory) -> dict[str, str]:
    """Each file's name before compression, in order, with its chain."""
    try:
        names = sorted(os.listdir(state.root / "audit"))
    except FileNotFoundError:
        return {}
    return {match[1]: match[2] for name in names if (match := _FILE_NAME.fullmatch(name))}


def process_of(chain: str) -> str:
    """Begins the id of each of its calls, and in a cluster is its replica's id."""
    return chain[-8:]
