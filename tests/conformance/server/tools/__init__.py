"""The fixture's tools. Importing a module registers those in it."""

from . import asking, background, changes, content, schemas, streaming  # noqa: F401
from .registry import call_tool, input_schema, list_tools

__all__ = ["call_tool", "input_schema", "list_tools"]
