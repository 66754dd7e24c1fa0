"""Blocks, approvals, grants, used tickets and upstream tokens."""

import sqlalchemy as sql
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    def texts(*names: str) -> list[sql.Column[str]]:
        return [sql.Column(name, sql.Text) for name in names]

    def times(*names: str) -> list[sql.Column[float]]:
        return [sql.Column(name, sql.Double) for name in names]

    def keys(*names: str) -> list[sql.Column[str]]:
        return [sql.Column(name, sql.Text, primary_key=True) for name in names]

    op.create_table("blocks", *keys("kind", "name"), *texts("lasting_name", "blocked_by", "reason"), *times("created"))
    op.create_table(
        "approvals",
        *keys("id"),
        *texts("binding", "caller", "persona", "tool", "server", "tool_class", "arguments", "reason", "state"),
        *texts("approver", "note"),
        *times("created", "decided", "expires"),
    )
    op.create_index("approvals_by_caller", "approvals", ["caller", "state"])
    op.create_table("grants", *keys("caller", "tool"), *texts("approval", "approver"), *times("expires"))
    op.create_table("used_tickets", *keys("id"), *times("expires"))
    op.create_table("tokens", *keys("caller", "server", "name"), *texts("sealed"), *times("written", "expires"))
    op.create_index("tokens_by_expiry", "tokens", ["expires"])
