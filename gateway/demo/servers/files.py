"""A server of the text files in one folder."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel, Field

from gateway.demo.servers import DESTRUCTIVE, READ, data_folder

SEED = {
    "README.md": "# Team files\n\nRunbooks are in `runbooks`.\n",
    "runbooks/checkout.md": "# Checkout is slow\n\n1. Check the connection pool.\n2. Roll back the last deployment.\n",
    "runbooks/rollback.md": "# Rolling back\n\n1. Find the last good image.\n2. Check the policy, then deploy it.\n",
}

RelativePath = Annotated[str, Field(description="A path relative to the served folder")]


class Match(BaseModel):
    path: str
    line: int
    text: str


@contextmanager
def confined(root: Path, path: str) -> Iterator[Path]:
    """Yield where `path` really leads, if that is in `root`. Errors never reveal where `root` is."""
    try:
        target = Path(os.path.realpath(root / path))
        # A link loop makes realpath give up and leave the links after it unresolved.
        if not target.is_relative_to(root) or any(part.is_symlink() for part in (target, *target.parents)):
            raise ToolError(f"{path} is outside the served folder.")
        yield target
    except OSError as error:
        raise ToolError(f"{path}: {error.strerror}.") from error
    except ValueError as error:
        raise ToolError(f"{path} does not name a UTF-8 text file.") from error


def walk(root: Path) -> list[str]:
    """List regular files only: a link may lead outside, and one that stays inside adds no file."""
    paths = (Path(folder, name) for folder, _, names in os.walk(root) for name in names)
    return sorted(path.relative_to(root).as_posix() for path in paths if path.is_file() and not path.is_symlink())


def store(target: Path, content: str) -> None:
    """Replace the file in one step, so that another process never reads half of it."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".draft-{secrets.token_hex(8)}")
    try:
        draft.write_bytes(content.encode())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def build(root: Path) -> MCPServer:
    if not any(root.iterdir()):
        for name, text in SEED.items():
            store(root / name, text)
    server = MCPServer(
        "files",
        version="1.0.0",
        instructions="Text files in one folder. Paths are relative to it, and nothing outside it can be reached.",
        log_level="WARNING",
    )

    @server.tool(annotations=READ)
    def list_files() -> list[str]:
        """List the path of every file."""
        return walk(root)

    @server.tool(annotations=READ)
    def read_file(path: RelativePath) -> str:
        """Read a text file."""
        with confined(root, path) as target:
            return target.read_bytes().decode()

    @server.tool(annotations=READ)
    def search(query: Annotated[str, Field(min_length=1)]) -> list[Match]:
        """Find the lines that contain the query, in any letter case."""
        return [
            Match(path=path, line=number, text=line)
            for path in walk(root)
            for number, line in enumerate((root / path).read_text("utf-8", "replace").splitlines(), 1)
            if query.casefold() in line.casefold()
        ]

    @server.tool(annotations=DESTRUCTIVE)
    def write_file(path: RelativePath, content: str) -> str:
        """Write a text file, replacing any file of that name."""
        with confined(root, path) as target:
            if target.is_dir():
                raise ToolError(f"{path} is a folder.")
            store(target, content)
        return f"Wrote {path}."

    return server


if __name__ == "__main__":
    build(data_folder(__doc__)).run()
