"""Moving one process's keys and databases into a cluster's database. It can be done again after any failure."""

from contextlib import closing
from pathlib import Path

import sqlalchemy as sql
from sqlalchemy.dialects.postgresql import insert

from gateway.config.problems import SetupError
from gateway.store import control, index
from gateway.store.control_database import ControlDatabase
from gateway.store.database import Database
from gateway.store.presence import running
from gateway.store.shared_keys import shared_keys
from gateway.store.state import KEY_NAMES, StateDirectory
from gateway.store.witness import witness_path

_ROWS_AT_ONCE = 1000
_COUNTED = {"block": control.blocks, "approval": control.approvals, "grant": control.grants, "token": control.tokens}


class _Destination(StateDirectory):
    def unmoved(self) -> list[Path]:
        return []


def move_to_cluster(state: StateDirectory) -> dict[str, int] | None:
    """How many there were of each thing, or None if nothing was left to move."""
    if not state.unmoved():
        return None
    source, destination = StateDirectory(state.root), _Destination(state.root, cluster=state.cluster)
    if running(source):
        raise SetupError(f"A gateway is running on {state.root}. Stop it first.")
    own = {name: source.key(name) for name in KEY_NAMES if source.holds(name)}
    if not own.items() <= shared_keys(destination, own).items():
        raise SetupError(
            "This database has been used by a cluster with other keys, under which this journal would not verify and "
            "these tokens would not open. Migrate into an empty database, before any replica starts."
        )
    with closing(ControlDatabase(source)) as old, closing(ControlDatabase(destination)) as new:
        tables = (table for table in control.SCHEMA.tables.sorted_tables if table is not control.stamp)
        counts = {table: _copy(table, old, new) for table in tables}
    with closing(index.open_index(source)) as old, closing(index.open_index(destination)) as new:
        # The rest of the index is made again from the journal.
        _copy(index.marks, old, new)
    state.mark_clustered()
    witness_path(source).unlink(missing_ok=True)
    for path in sorted(state.unmoved(), key=lambda path: path.suffix != ".db"):
        for part in path.parent.glob(f"{path.name}*"):
            part.replace(state.folder("moved") / part.name)
    return {noun: counts[table] for noun, table in _COUNTED.items()}


def _copy(table: sql.Table, old: Database, new: Database) -> int:
    def copy(reading: sql.Connection) -> int:
        count = 0
        for rows in reading.execute(sql.select(table)).mappings().partitions(_ROWS_AT_ONCE):
            new.write(sql.Connection.execute, insert(table).on_conflict_do_nothing(), [dict(row) for row in rows])
            count += len(rows)
        return count

    return old.read(copy)
