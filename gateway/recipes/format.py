"""A recipe's file, `data/NAME.yaml`, and what the lock records of it."""

from functools import cache
from pathlib import Path
from typing import Any, Literal

import msgspec
from pydantic import Field, PositiveInt

from gateway.config.document import read_document
from gateway.config.guards import Rule
from gateway.config.section import Section, ToolClass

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


class Prompts(Section):
    """A recipe can deny prompts, and cannot allow any."""

    deny: tuple[str, ...] = ()


class RecipeSettings(Section):
    """Those of a server's settings that a recipe may give. Each means what it does under `servers:`."""

    classify: dict[str, ToolClass] = Field(default_factory=dict)
    deny: tuple[str, ...] = ()
    prompts: Prompts = Prompts()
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
    no_args_with: tuple[str, ...] = ()
    """Options that do not go with its `args`. If the operator gives one of them, it adds none."""
    settings: RecipeSettings = RecipeSettings()


class ReviewedRecipe(msgspec.Struct, forbid_unknown_fields=True):
    """What a recipe gave one server when a person last reviewed it. Its classes name each tool exactly."""

    name: str
    settings: dict[str, Any]

    def __post_init__(self) -> None:
        self.parsed()

    def parsed(self) -> RecipeSettings:
        return RecipeSettings.model_validate(self.settings)


def recipes() -> dict[str, Recipe]:
    """Every recipe, by name."""
    return {name: recipe_named(name) for name in matches()}


@cache
def matches() -> dict[str, Match]:
    """Read apart from the rest, so that only the rules of recipes in use are compiled."""
    return {name: Match.model_validate(data["match"]) for name, data in _files().items()}


@cache
def recipe_named(name: str) -> Recipe:
    return Recipe.model_validate(_files()[name])


@cache
def _files() -> dict[str, Any]:
    files = {}
    for path in sorted(_DATA.glob("*.yaml")):
        document = read_document(path.read_bytes())
        if document.problems:
            raise ValueError(f"{path}:{document.problems[0].line}: {document.problems[0].message}")
        files[path.stem] = document.data
    return files
