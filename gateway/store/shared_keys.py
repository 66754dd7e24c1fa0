"""The keys that every replica uses. They are kept in the database, encrypted under the one key that is not."""

import secrets
from collections.abc import Mapping
from contextlib import closing

import sqlalchemy as sql
from mcp.server.request_state import AESGCMRequestStateCodec, InvalidRequestState

from gateway.config.problems import SetupError
from gateway.store.postgres import Postgres
from gateway.store.shared import SCHEMA, keys
from gateway.store.state import KEY_NAMES, StateDirectory

_KEY_FILE = "cluster.key"
_WAY_ON = (
    "Set `cluster.key` to that one, or put its file back: if none was set, "
    f"it was made in the first replica's state directory, as {_KEY_FILE}."
)


def shared_keys(state: StateDirectory, brought: Mapping[str, bytes] = {}) -> dict[str, bytes]:
    """Those that the cluster lacks are taken from `brought`, or else made."""
    assert state.cluster
    given = state.cluster.key
    if given and "${" in given:
        raise SetupError("This needs `cluster.key`, and a variable in it is not set. Set it.")

    def load(connection: sql.Connection) -> dict[str, bytes]:
        rows = connection.execute(sql.select(keys)).all()
        # A new key could open nothing that is already there.
        if rows and not given and not (state.root / _KEY_FILE).exists():
            raise SetupError(f"There is no {state.root / _KEY_FILE}, and the cluster already has a key. {_WAY_ON}")
        codec = AESGCMRequestStateCodec([given.strip().encode() if given else state.own_key(_KEY_FILE)])
        found = {name: codec.unseal(sealed) for name, sealed in rows}
        for name in sorted({*KEY_NAMES} - found.keys()):
            found[name] = brought.get(name) or secrets.token_hex(32).encode()
            connection.execute(keys.insert().values(name=name, sealed=codec.seal(found[name])))
        return found

    try:
        with closing(Postgres(state, SCHEMA)) as database:
            return database.write(load)
    except InvalidRequestState:
        raise SetupError(f"This is not the key that the cluster was started with. {_WAY_ON}") from None
