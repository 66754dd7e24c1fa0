"""What `wicket lock` records of a server's recipe, and how it shows that for review."""

from collections.abc import Iterator
from typing import Any

from packaging.version import InvalidVersion, Version

from gateway.catalog.classes import RANK, class_given, class_of
from gateway.catalog.lock import Lock
from gateway.config.loading import Setup
from gateway.config.servers import Server
from gateway.config.supply import Spec
from gateway.packages.changes import changes_in
from gateway.policy.decision import Policy
from gateway.protocol.offer import Definition
from gateway.recipes.applying import AppliedRecipe, grouped, names_folder, recipe_for
from gateway.recipes.format import RecipeSettings, ReviewedRecipe, recipe_named
from gateway.recipes.matching import started_as
from gateway.store.state import open_state
from gateway.upstreams.processes import LastingFolders

# These decide what a server lists and which packages it has, so they are accepted or declined along with those.
_SHAPING = ("args", "env", "constraints")


def proposed_recipes(setup: Setup, lock: Lock) -> dict[str, ReviewedRecipe]:
    """What each server's recipe would give it. Classes are added by `with_classes`, once its tools are known."""
    proposed = {}
    for name, server in setup.config.enabled_servers.items():
        if recipe := recipe_for(server, lock.recipes.get(name)):
            settings = _fitted(recipe, has_no_data=name not in lock.servers and _takes_folders(setup, name))
            proposed[name] = ReviewedRecipe(recipe.name, settings.model_dump(mode="json", exclude_defaults=True))
    return proposed


def with_classes(proposed: ReviewedRecipe, server: Server, tools: list[Definition]) -> ReviewedRecipe:
    """Each tool is named, so that a glob never lowers the class of one that nobody has seen."""
    globs = recipe_named(proposed.name).settings.classify
    classes = {
        tool["name"]: given
        for tool in tools
        if (given := class_of(tool, globs)) != class_of(tool, {}) and not class_given(tool, server.classify)
    }
    classify = {"classify": dict(sorted(classes.items()))} if classes else {}
    return ReviewedRecipe(proposed.name, proposed.settings | classify)


def starts_differently(old: ReviewedRecipe | None, new: ReviewedRecipe | None) -> bool:
    before, after = (recipe.settings if recipe else {} for recipe in (old, new))
    return new is not None and any(before.get(name) != after.get(name) for name in _SHAPING)


def recipe_lines(old: ReviewedRecipe | None, new: ReviewedRecipe | None) -> Iterator[str]:
    """How the record would change. Each class is shown with its tool, or by `class_lines`."""
    if old and (new is None or new.name != old.name):
        yield f"- recipe {old.name}"
    if new and new != old:
        yield f"{'~' if old and old.name == new.name else '+'} recipe {new.name}"
    before, after = (list(_described(recipe.parsed())) if recipe else [] for recipe in (old, new))
    for line in before:
        if line not in after:
            yield f"    - {line}"
            if names_folder(line):
                yield "    ! The server no longer looks there. To keep its data, write this setting in its entry."
    yield from (f"    + {line}" for line in after if line not in before)


def class_lines(server: str, before: Policy, after: Policy) -> Iterator[str]:
    """Who gains what by a recipe, among the tools and prompts that are locked already."""
    known = {(entry.kind, entry.name): entry for entry in before.catalog.by_server.get(server, ())}
    for new in after.catalog.by_server[server]:
        old = known.get((new.kind, new.name))
        if old and old.definition == new.definition:
            gains = ", ".join(name for name in after.users_of(new) if name not in before.users_of(old))
            if gains or RANK[new.tool_class] < RANK[old.tool_class]:
                classes = f": {old.tool_class} -> {new.tool_class}" if old.tool_class != new.tool_class else ""
                yield f"    ! {new.kind[:-1]} {new.name}{classes}{f', gained by {gains}' if gains else ''}"


def advice_on_failure(proposed: ReviewedRecipe | None) -> str:
    """For a server that could not be locked, as the cause may be nowhere in the operator's file."""
    added = [name for name in _SHAPING if proposed and name in proposed.settings]
    if not proposed or not added:
        return ""
    return f"\n    The recipe {proposed.name} adds to its {' and '.join(added)}. To try without, set `recipe: none`."


def _fitted(recipe: AppliedRecipe, *, has_no_data: bool) -> RecipeSettings:
    """The recipe, less what would not suit this version of the server or would have no effect on it."""
    server, shipped = recipe.server, recipe.shipped
    newer_by = _compared_with_tested(server, recipe.name)
    # A folder is chosen once. Another would leave behind what the server keeps in the first.
    folders = shipped if has_no_data else recipe.reviewed
    # An older version may not know an option, and a newer one may need what a constraint rules out.
    takes_args = newer_by is not None and newer_by >= 0
    args = [group for group in grouped(shipped.args) if takes_args and not names_folder(*group)]
    args += [group for group in grouped(folders.args) if (takes_args or not has_no_data) and names_folder(*group)]
    env = {name: value for name, value in shipped.env.items() if not names_folder(value)}
    env |= {name: value for name, value in folders.env.items() if names_folder(value)}
    wanted = shipped.model_copy(
        update={
            "args": tuple(word for group in sorted(args, key=lambda group: group[0].startswith("-")) for word in group),
            "env": env,
            "constraints": shipped.constraints if newer_by is not None and newer_by <= 0 else (),
        }
    )
    changed = AppliedRecipe(recipe.name, server, wanted, wanted).for_starting()
    in_effect: dict[str, Any] = {
        "classify": {},
        "args": changed.get("args", ())[len(server.args) :],
        "env": {name: value for name, value in changed.get("env", {}).items() if name not in server.env},
        "constraints": changed.get("constraints", ()),
        "isolation": changed.get("isolation"),
        "concurrent_writes": changed.get("concurrent_writes"),
        "audit_args": () if "audit_args" in server.model_fields_set else shipped.audit_args,
    }
    return wanted.model_copy(update=in_effect)


def _takes_folders(setup: Setup, name: str) -> bool:
    """A `command` may have data wherever it is installed. A package may have it in its tree, or in a caller's copy."""
    if Spec.of(setup.config.servers[name]) is None:
        return False
    state = open_state(setup.config)
    homes = (state.packages / name, *LastingFolders.all_for_packages(state, name))
    trees = (tree for home in homes for tree in home.glob("*/") if not tree.name.startswith("draft"))
    return not any(map(changes_in, trees))


def _compared_with_tested(server: Server, recipe: str) -> int | None:
    """1 if the server's version is the newer, -1 if the older, 0 if they are one, and None if there is no telling."""
    started = started_as(server, recipe)
    spec = started.spec if started else None
    tested = spec and Spec.parse(spec.registry, recipe_named(recipe).tested)
    if not spec or not tested or not spec.is_exact:
        return None
    try:
        ours, theirs = (Version(package.wanted.lstrip("@= ")) for package in (spec, tested))
    except InvalidVersion:
        return None
    return (ours > theirs) - (ours < theirs)


def _described(settings: RecipeSettings) -> Iterator[str]:
    yield from (f"args: {' '.join(group)}" for group in grouped(settings.args))
    yield from (f"env: {name}={value}" for name, value in settings.env.items())
    lists = {
        "constraints": settings.constraints,
        "deny": settings.deny,
        "prompts.deny": settings.prompts.deny,
        "audit_args": settings.audit_args,
    }
    yield from (f"{name}: {', '.join(items)}" for name, items in lists.items() if items)
    if settings.classify:
        yield f"classify: {len(settings.classify)} of its tools"
    for rule in settings.rules:
        yield f"rule for {', '.join(rule.tools)}: {rule.then} when {' '.join(rule.when.split())}"
    if settings.isolation:
        yield f"isolation: {settings.isolation}"
    if settings.concurrent_writes:
        yield f"concurrent_writes: {settings.concurrent_writes}"
