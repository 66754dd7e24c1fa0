"""What a recipe makes of a server.

The operator's own settings come first. Then the stricter of two versions holds: the recipe as it ships now, and as the
lock recorded it. So a new Wicket can restrict a server by itself, and can widen nothing.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from gateway.config.guards import Rule
from gateway.config.loading import Setup
from gateway.config.problems import Location, Problem, SetupError, choose_from
from gateway.config.servers import Server
from gateway.protocol.offer import Kind
from gateway.recipes.format import RecipeSettings, ReviewedRecipe, matches, recipe_named
from gateway.recipes.matching import recipe_of, started_as

_STRICTEST_FIRST = ("session", "caller", "shared")


@dataclass(frozen=True)
class AppliedRecipe:
    """One server's recipe, in both versions. `reviewed` is empty until `wicket lock` has recorded it."""

    name: str
    server: Server
    shipped: RecipeSettings
    reviewed: RecipeSettings

    @cached_property
    def rules(self) -> tuple[Rule, ...]:
        known = {(rule.tools, rule.when, rule.then) for rule in self.shipped.rules}
        earlier = (rule for rule in self.reviewed.rules if (rule.tools, rule.when, rule.then) not in known)
        return (*self.shipped.rules, *earlier)

    @cached_property
    def audit_args(self) -> tuple[str, ...]:
        if "audit_args" in self.server.model_fields_set:
            return self.server.audit_args
        return tuple(dict.fromkeys((*self.shipped.audit_args, *self.reviewed.audit_args)))

    def place(self, server: str, *steps: str | int) -> Location:
        """Such as `servers.files.recipe.filesystem.deny`, which is how records name it."""
        return ("servers", server, "recipe", self.name, *steps)

    def denies(self, kind: Kind, name: str) -> bool:
        """The operator lifts a denial by giving the whole name in `allow`."""
        if kind == "tools":
            allowed, denied = self.server.allow, (*self.shipped.deny, *self.reviewed.deny)
        elif kind == "prompts":
            allowed, denied = self.server.prompts.allow, (*self.shipped.prompts.deny, *self.reviewed.prompts.deny)
        else:
            return False
        return name not in (allowed or ()) and any(fnmatchcase(name.lower(), glob.lower()) for glob in denied)

    def for_starting(self) -> dict[str, Any]:
        """The settings of the server that it changes, with their new values."""
        server, versions = self.server, (self.shipped, self.reviewed)
        started = started_as(server, self.name)
        own_args = started.args if started else None
        is_remote = server.url is not None or (started is not None and started.kind == "url")
        isolation = self._isolation()
        changed: dict[str, Any] = {"isolation": isolation}
        if own_args is not None and not _options_in(own_args) & _options_in(recipe_named(self.name).no_args_with):
            added = _args_to_add(self.reviewed.args, own_args)
            changed["args"] = (*server.args, *(_in_own_folder(word, isolation) for word in added))
        if not is_remote:
            env = {name: _in_own_folder(value, isolation) for name, value in self.reviewed.env.items()}
            changed["env"] = env | server.env
        if server.npm or server.pypi:
            changed["constraints"] = self.reviewed.constraints
        if server.url is None:
            changed["concurrent_writes"] = min(version.concurrent_writes or 1 for version in versions)
        for name in server.model_fields_set - {"args", "env"}:
            changed.pop(name, None)
        return {name: value for name, value in changed.items() if value != getattr(server, name)}

    def _isolation(self) -> str:
        wanted = min((one.isolation or "caller" for one in (self.shipped, self.reviewed)), key=_STRICTEST_FIRST.index)
        if "isolation" in self.server.model_fields_set or (wanted == "shared" and not _can_be_shared(self.server)):
            return self.server.isolation
        return wanted


def recipe_for(server: Server, reviewed: ReviewedRecipe | None) -> AppliedRecipe | None:
    if (name := recipe_of(server)) is None:
        return None
    recorded = reviewed.parsed() if reviewed and reviewed.name == name else RecipeSettings()
    return AppliedRecipe(name, server, recipe_named(name).settings, recorded)


def with_recipes(setup: Setup, reviewed: Mapping[str, ReviewedRecipe]) -> Setup:
    """The setup, with each server started as its recipe says. Classes, denials and rules come with the catalogue."""
    servers = dict(setup.config.servers)
    for name, server in setup.config.servers.items():
        if server.recipe not in (choices := ("auto", "none", *matches())):
            problem = f"there is no recipe {server.recipe!r}. {choose_from(server.recipe, choices)}"
            raise SetupError(setup.describe(Problem(("servers", name, "recipe"), problem)))
        if recipe := recipe_for(server, reviewed.get(name)):
            servers[name] = server.model_copy(update=recipe.for_starting())
    return replace(setup, config=setup.config.model_copy(update={"servers": servers}))


def recipe_at(location: Location) -> str | None:
    """The recipe, if this is a place in one."""
    return str(location[3]) if location[0] == "servers" and location[2:3] == ("recipe",) else None


def names_folder(*words: str) -> bool:
    return any(folder in word for word in words for folder in ("${caller_dir}", "${server_dir}"))


def grouped(args: tuple[str, ...]) -> list[tuple[str, ...]]:
    """Each option with its values. Plain words before the first option are a group too."""
    groups: list[tuple[str, ...]] = []
    for word in args:
        if word.startswith("-") or not groups:
            groups.append(())
        groups[-1] += (word,)
    return groups


def _args_to_add(args: tuple[str, ...], own: tuple[str, ...]) -> Iterator[str]:
    """An option that the operator did not give, and plain words only if they gave no arguments at all."""
    for group in grouped(args):
        options = _options_in(group)
        if options.isdisjoint(_options_in(own)) if options else not own:
            yield from group


def _options_in(args: tuple[str, ...]) -> set[str]:
    """`--output-dir`, `--outputDir=a` and `--no-output-dir` are one option."""
    names = (word.partition("=")[0].lstrip("-").removeprefix("no-") for word in args if word.startswith("-"))
    return {name.replace("-", "").replace("_", "").lower() for name in names}


def _can_be_shared(server: Server) -> bool:
    return not (server.is_personal or server.roots == "host" or server.names_caller_dir)


def _in_own_folder(text: str, isolation: str) -> str:
    """A shared server has no `${caller_dir}`, and callers who are kept apart must not meet in `${server_dir}`."""
    if isolation == "shared":
        return text.replace("${caller_dir}", "${server_dir}")
    return text.replace("${server_dir}", "${caller_dir}")
