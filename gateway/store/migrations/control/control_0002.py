"""Who has held each caller's name, and the stamp that shows whether this database has been swapped."""

import sqlalchemy as sql
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "principals",
        sql.Column("id", sql.Text, primary_key=True),
        *(sql.Column(name, sql.Text) for name in ("name", "key_sha256", "declared_id", "listed_in")),
        *(sql.Column(name, sql.Double) for name in ("since", "ended")),
    )
    op.create_table("stamp", sql.Column("store", sql.Text, primary_key=True), sql.Column("changes", sql.BigInteger))
