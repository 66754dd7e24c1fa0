"""The servers behind `wicket demo`. Each runs on stdio as `python -m gateway.demo.servers.NAME`."""

import argparse
from pathlib import Path

from mcp_types import ToolAnnotations

READ = ToolAnnotations(read_only_hint=True, open_world_hint=False)
WRITE = ToolAnnotations(read_only_hint=False, destructive_hint=False, open_world_hint=False)
DESTRUCTIVE = ToolAnnotations(read_only_hint=False, destructive_hint=True, open_world_hint=False)


def data_folder(description: str | None) -> Path:
    """Return the folder named on the command line, creating it if need be."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", metavar="DIR", type=Path, help="where the server keeps its data")
    folder: Path = parser.parse_args().folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    return folder
