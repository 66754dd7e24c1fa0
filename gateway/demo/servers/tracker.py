"""An issue tracker on SQLite."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated, Literal

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel, Field

from gateway.demo.servers import DESTRUCTIVE, READ, WRITE, data_folder

# AUTOINCREMENT, so that a deleted issue's number never comes to mean another issue.
SCHEMA = """
CREATE TABLE issues (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    title TEXT NOT NULL,
    body TEXT NOT NULL,
    status TEXT NOT NULL DEFAULT 'open'
)
"""
SEED = [
    ("Checkout times out under load", "Payment requests take over 30 s once the connection pool is full.", "open"),
    ("Search ignores accents", "A search for 'cafe' does not find 'café'.", "open"),
    ("Rotate the staging certificate", "Renewed, and renewal now runs on a schedule.", "closed"),
]

Status = Literal["open", "closed"]
# The upper bound is the largest integer that every JSON reader holds exactly.
Number = Annotated[int, Field(ge=1, lt=2**53, description="The issue's number")]


class Issue(BaseModel):
    number: int
    title: str
    body: str
    status: Status


@contextmanager
def transaction(database: Path) -> Iterator[sqlite3.Connection]:
    """Connect anew for each call, since the SDK runs tools on any of its threads."""
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.row_factory = sqlite3.Row
        yield connection


def seed(database: Path) -> None:
    with transaction(database) as connection:
        # Take the write lock before looking: several processes may start at once.
        connection.execute("BEGIN IMMEDIATE")
        if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'issues'").fetchone():
            connection.execute(SCHEMA)
            connection.executemany("INSERT INTO issues (title, body, status) VALUES (?, ?, ?)", SEED)


def build(folder: Path) -> MCPServer:
    database = folder / "tracker.db"
    seed(database)
    server = MCPServer(
        "tracker",
        version="1.0.0",
        instructions="An issue tracker. Search before you create an issue, and close rather than delete.",
        log_level="WARNING",
    )

    def run(statement: str, *values: object) -> list[Issue]:
        with transaction(database) as connection:
            return [Issue(**row) for row in connection.execute(statement, values)]

    def run_on(number: int, statement: str) -> Issue:
        if issues := run(statement, number):
            return issues[0]
        raise ToolError(f"There is no issue {number}.")

    @server.tool(annotations=READ)
    def search(query: str = "", status: Status | None = None) -> list[Issue]:
        """Find the issues whose title or body contains the query. An empty query finds all."""
        return run(
            "SELECT * FROM issues WHERE instr(lower(title || char(10) || body), lower(?))"
            " AND status = coalesce(?, status) ORDER BY number",
            query,
            status,
        )

    @server.tool(annotations=READ)
    def get_issue(number: Number) -> Issue:
        """Read one issue."""
        return run_on(number, "SELECT * FROM issues WHERE number = ?")

    @server.tool(annotations=WRITE)
    def create_issue(title: Annotated[str, Field(min_length=1, max_length=200)], body: str = "") -> Issue:
        """Open a new issue."""
        return run("INSERT INTO issues (title, body) VALUES (?, ?) RETURNING *", title, body)[0]

    @server.tool(annotations=WRITE)
    def close_issue(number: Number) -> Issue:
        """Mark an issue as closed. Its text is kept."""
        return run_on(number, "UPDATE issues SET status = 'closed' WHERE number = ? RETURNING *")

    @server.tool(annotations=DESTRUCTIVE)
    def delete_issue(number: Number) -> Issue:
        """Delete an issue for good, and return what it held."""
        return run_on(number, "DELETE FROM issues WHERE number = ? RETURNING *")

    @server.resource("tracker://issues/open", mime_type="text/markdown")
    def open_issues() -> str:
        """The open issues, oldest first."""
        return "".join(f"- #{issue.number} {issue.title}\n" for issue in search(status="open"))

    return server


if __name__ == "__main__":
    build(data_folder(__doc__)).run()
