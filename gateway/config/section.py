"""What every section of the configuration is built from."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from gateway.config.units import (
    Strings,
)

ToolClass = Literal["read", "write", "destructive"]


def written(default: str) -> Any:
    """A default as an operator would write it, which is how the reference shows it."""
    return Field(default=default, validate_default=True)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


class Filter(Section):
    allow: Strings | None = None
    """Globs. When given, nothing else is allowed."""
    deny: Strings = ()
    """Globs. Deny wins over allow."""
