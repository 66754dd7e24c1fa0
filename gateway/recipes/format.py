"""A recipe's file, `data/NAME.yaml`."""

from functools import cache
from pathlib import Path
from typing import Literal

from pydantic import Field, PositiveInt

from gateway.config.document import read_document
from gateway.config.guards import Rule
from gateway.config.section import Filter, Section, ToolClass

_DATA = Path(__file__).with_name("data")


class Match(Section):
    """The servers that a recipe is for."""

    npm: tuple[str, ...] = ()
    """Names of packages, without versions."""
    pypi: tuple[str, ...] = ()
    url: tuple[str, ...] = ()
    """Globs, such as `https://mcp.example.com/*`."""
    command: tuple[str, ...] = ()
    """Names of programs, without folder or extension."""


class RecipeSettings(Section):
    """Those of a server's settings that a recipe may give. Each means what it does under `servers:`."""

    classify: dict[str, ToolClass] = Field(default_factory=dict)
    deny: tuple[str, ...] = ()
    prompts: Filter = Filter()
    rules: tuple[Rule, ...] = ()
    env: dict[str, str] = Field(default_factory=dict)
    args: tuple[str, ...] = ()
    """Added after the operator's own."""
    audit_args: tuple[str, ...] = ()
    isolation: Literal["caller", "session", "shared"] | None = None
    concurrent_writes: PositiveInt | None = None
    constraints: tuple[str, ...] = ()


class Recipe(Section):
    """What is known about one server. A model gave its classes, after reading each tool's definition."""

    match: Match
    tested: str
    """The package and version that the tests run it against."""
    keeps_state: bool = True
    """False if the server holds nothing in memory that a caller would miss after a restart."""
    settings: RecipeSettings = RecipeSettings()


@cache
def recipes() -> dict[str, Recipe]:
    """Every recipe, by name."""
    return {path.stem: _read(path) for path in sorted(_DATA.glob("*.yaml"))}


def _read(path: Path) -> Recipe:
    document = read_document(path.read_bytes())
    if document.problems:
        raise ValueError(f"{path}:{document.problems[0].line}: {document.problems[0].message}")
    return Recipe.model_validate(document.data)
