"""Taking a person through what their servers offer now."""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import click
from msgspec import Raw

from gateway.catalog.drift import Change, compare
from gateway.catalog.entries import Catalog
from gateway.catalog.lock import FORMAT, Lock, read_lock, write_lock
from gateway.catalog.names import qualified
from gateway.cli.common import counted, one_of, print_json, run, say
from gateway.config.loading import Setup
from gateway.config.problems import SetupError
from gateway.locking.merging import accept
from gateway.locking.recipes import (
    advice_on_failure,
    class_lines,
    proposed_recipes,
    recipe_lines,
    starts_differently,
    with_classes,
)
from gateway.locking.report import Report
from gateway.locking.skill_texts import SkillTexts
from gateway.locking.suggestions import audit_args_to_add, likely_reads
from gateway.locking.surveys import Resolving, survey_servers
from gateway.locking.trees import tree_changes
from gateway.locking.unlisted import completed, notes_on
from gateway.locking.wording import findings
from gateway.policy.decision import Policy
from gateway.policy.review import clashes, idle_patterns, unusable_tools
from gateway.protocol.offer import Offer
from gateway.protocol.rawjson import encode
from gateway.protocol.text import printable
from gateway.recipes.applying import with_recipes
from gateway.recipes.format import ReviewedRecipe
from gateway.sanitising.masking import mask, mask_json
from gateway.store.drift import DriftFile

_COLOURS = {"+": "green", "-": "red", "!": "yellow"}


@dataclass(frozen=True)
class Choices:
    tools: tuple[str, ...]
    yes: bool
    accept_new: bool
    check: bool
    as_json: bool
    upgrade: bool = False
    full: bool = False


class LockReview:
    def __init__(self, setup: Setup, choices: Choices) -> None:
        self._setup = setup
        self._choices = choices
        self._lock = read_lock(setup.lock_path)
        self._offers = dict(self._lock.servers)
        self._recipes = dict(self._lock.recipes)
        self._proposed = proposed_recipes(setup, self._lock)
        if choices.check or choices.tools:
            # These look at a locked server just as the gateway runs it.
            unlocked = {name: recipe for name, recipe in self._proposed.items() if name not in self._offers}
            self._proposed = self._recipes | unlocked
        self._texts = {name: SkillTexts(self._offers.get(name)) for name in setup.config.enabled_servers}
        self._summary: dict[str, Any] = {}
        self._is_settled = True

    def run(self, named: Sequence[str]) -> bool:
        """False if a server failed, drifted under `--check`, or had a change that nobody decided on."""
        setup = self._setup
        names = [one_of("enabled server", name, setup.config.enabled_servers) for name in named]
        surveyed = self._survey(names or list(setup.config.enabled_servers))
        live = {name: offer for name, offer in surveyed.items() if isinstance(offer, Offer)}
        self._require_tools(live)
        proposed = self._proposed | {name: one for name in live if (one := self._recipe_with(name, live[name]))}
        before, after = self._policy(self._offers, self._recipes), self._policy(self._offers | live, proposed)
        for name, offer in surveyed.items():
            if isinstance(offer, SetupError):
                click.echo(f"{offer}{advice_on_failure(self._proposed.get(name))}", err=True)
                self._summary[name], self._is_settled = {"error": str(offer)}, False
            else:
                self._review(name, offer, before, after)
        for name in () if named else sorted(self._offers.keys() - setup.config.servers.keys()):
            self._show(f"- {name} is no longer configured")
            del self._offers[name]
            self._recipes.pop(name, None)
        if not self._choices.check:
            self._write()
            self._clear_drift(live)
        elif self._is_settled:
            say("The lock is up to date.")
        else:
            say(f"The lock is not up to date. Review it with `{setup.command('lock')}`.")
        if self._choices.as_json:
            print_json({"ok": self._is_settled, "servers": Raw(mask_json(encode(self._summary)))})
        return self._is_settled

    def _survey(self, names: list[str]) -> dict[str, Offer | SetupError]:
        setup, choices = with_recipes(self._setup, self._proposed), self._choices
        resolving: Resolving = "none" if choices.check else "all" if choices.upgrade else "changed"
        is_patient = choices.accept_new or sys.stdin.isatty()
        surveyed = run(survey_servers(setup, self._lock, names, resolving, is_patient=is_patient, texts=self._texts))
        sightings = DriftFile(setup.config.state_dir).read()
        for name, offer in surveyed.items():
            if isinstance(offer, Offer):
                seen = sightings[name].differences if name in sightings else ()
                surveyed[name] = offer = completed(
                    offer, self._lock.servers.get(name), seen, partial(self._is_named, name)
                )
                for note in notes_on(offer):
                    say(printable(mask(f"warning: {name}: {note}.")))
        return surveyed

    def _review(self, name: str, live: Offer, before: Policy, after: Policy) -> None:
        locked = self._lock.servers.get(name)
        base = locked or Offer(name=live.name, version=live.version, protocol=live.protocol)
        changes = [change for change in compare(base, live) if self._is_chosen(name, change)]
        packages = list(tree_changes(base.tree, live.tree))
        warnings = findings(live, _tools_of_others(name, after), known=locked, files=self._texts[name].located(live))
        settings, has_recipe = self._setup.config.servers[name], after.catalog.recipes[name] is not None
        audit_args, reads = (
            ([], []) if has_recipe else (audit_args_to_add(live, settings), likely_reads(live, settings))
        )
        # A new tool's class is reviewed with the tool.
        recorded, proposed = self._recipes.get(name), self._recipe_with(name, live, only=locked or live)
        recipe = [*recipe_lines(recorded, proposed), *class_lines(name, before, after)]
        self._summary[name] = {
            "version": live.version,
            "new": locked is None,
            "changes": list(map(str, changes)),
            "packages": [line.strip() for line in packages],
            "warnings": list(map(asdict, warnings)),
            "recipe": [line.strip() for line in recipe],
            "suggested_audit_args": audit_args,
            "suggested_classify": dict.fromkeys(reads, "read"),
        }
        count = len(changes) + bool(packages) + bool(recipe)
        state = "not locked yet" if locked is None else counted(count, "change") if count else "unchanged"
        self._show(
            f"{name} ({' '.join(filter(None, (live.name, live.version)))}, MCP {live.protocol}): {state}", bold=True
        )
        report = Report(name, before, after, self._texts[name], in_full=self._choices.full)
        for line in (*packages, *recipe, *report.lines(changes), *(f"! {warning}" for warning in warnings)):
            self._show(f"  {line}")
        if audit_args and changes:
            self._show(f"  To record identifiers, add `audit_args: [{', '.join([*settings.audit_args, *audit_args])}]`")
        if reads and changes:
            self._show("  These are named like reads, and the server does not say. Check each, then add to `classify`:")
            for tool in reads:
                self._show(f"    {json.dumps(tool)}: read")
        if self._choices.check:
            self._is_settled &= locked is not None and not packages and not any(change.is_drift for change in changes)
        elif locked is None:
            # Nothing that was reviewed is overwritten, so a script need not say --yes.
            if (changes or not self._choices.tools) and (
                not sys.stdin.isatty() or self._agrees(f"Lock {name}?", "--yes")
            ):
                self._offers[name] = accept(base, live, changes)
                self._record_recipe(name, live)
        else:
            # What a recipe adds to a server's start shapes all that was just seen of it.
            is_needed = starts_differently(recorded, proposed)
            if not recipe or self._takes_recipe(name, is_optional=not (is_needed and (changes or packages))):
                if self._review_changes(name, locked, live, changes, has_new_packages=bool(packages)):
                    self._record_recipe(name, live)
            elif not is_needed:
                self._review_changes(name, locked, live, changes, has_new_packages=bool(packages))
            elif changes or packages:
                say(f"{name} was started as its recipe says, so it stays as it was. To do without, set `recipe: none`.")

    def _takes_recipe(self, name: str, *, is_optional: bool) -> bool:
        """A script that passed before a recipe was written for its server still passes."""
        was_settled = self._is_settled
        agrees = self._agrees(f"Accept the recipe of {name}?", "--yes")
        self._is_settled |= was_settled and is_optional
        return agrees

    def _recipe_with(self, name: str, live: Offer, only: Offer | None = None) -> ReviewedRecipe | None:
        """What would be recorded of the server's recipe, with the classes of those live tools that `only` has too."""
        proposed = self._proposed.get(name)
        if proposed is None or proposed is self._lock.recipes.get(name):
            return proposed
        names = (only or live).named("tools")
        tools = [tool for tool in live.tools if tool["name"] in names]
        return with_classes(proposed, self._setup.config.servers[name], tools)

    def _record_recipe(self, name: str, live: Offer) -> None:
        if recipe := self._recipe_with(name, live, only=self._offers[name]):
            self._recipes[name] = recipe
        else:
            self._recipes.pop(name, None)

    def _review_changes(
        self, name: str, locked: Offer, live: Offer, changes: list[Change], *, has_new_packages: bool
    ) -> bool:
        """False if the server keeps packages other than those that were just seen."""
        if has_new_packages:
            self._review_new_code(name, locked, live, changes)
            return self._offers[name] is not locked
        if accepted := self._accepted(name, changes):
            self._offers[name] = accept(locked, live, accepted)
        elif not changes and not self._choices.tools:
            self._offers[name] = accept(locked, live, ())
        return True

    def _review_new_code(self, name: str, locked: Offer, live: Offer, changes: list[Change]) -> None:
        """The definitions come from the new packages, so none is accepted without them."""
        if self._choices.tools:
            say(f"The packages of {name} changed, so it stays as it was. Lock it without --tool.")
            self._is_settled = False
        elif self._agrees(f"Accept the packages of {name}?", "--yes"):
            self._offers[name] = accept(locked, live, self._accepted(name, changes))

    def _accepted(self, name: str, changes: list[Change]) -> list[Change]:
        added = [change for change in changes if change.what == "added" and change.kind == "tools"]
        others = [change for change in changes if change not in added]
        accepted = others if others and self._agrees(f"Accept the changes to {name}?", "--yes") else []
        if not added:
            return accepted
        if self._choices.accept_new or (self._choices.yes and self._choices.tools):
            return accepted + added
        if self._choices.yes:
            say(f"Left out {counted(len(added), 'new tool')} of {name}. Add --accept-new to lock them.")
            return accepted
        return accepted + [item for item in added if self._agrees(f"Add the new tool {item.name}?", "--accept-new")]

    def _agrees(self, question: str, option: str) -> bool:
        try:
            return self._choices.yes or click.confirm(printable(mask(question)), err=True)
        except click.Abort:
            if sys.stdin.isatty():
                raise
            say(f"Nobody answered, so this stays as it was. Add {option} to accept it.")
            self._is_settled = False
            return False

    def _is_chosen(self, server: str, change: Change) -> bool:
        return not self._choices.tools or (change.kind == "tools" and self._is_named(server, change.name))

    def _is_named(self, server: str, tool: str) -> bool:
        return not {tool, qualified(self._setup.config.prefix_of(server), tool)}.isdisjoint(self._choices.tools)

    def _require_tools(self, live: dict[str, Offer]) -> None:
        known = [
            spelling
            for server, offer in live.items()
            for name in offer.named("tools") | self._offers.get(server, offer).named("tools")
            for spelling in (name, qualified(self._setup.config.prefix_of(server), name))
        ]
        for tool in self._choices.tools:
            one_of("tool", tool, known)

    def _write(self) -> None:
        setup, policy = self._setup, self._policy(self._offers, self._recipes)
        if problems := list(clashes(policy)):
            raise SetupError("\n".join([*map(setup.describe, problems), "The lock was not written."]))
        for problem in (*unusable_tools(policy), *idle_patterns(policy)):
            say(f"warning: {mask(setup.describe(problem))}")
        failed = ", ".join(name for name, summary in self._summary.items() if "error" in summary)
        if failed:
            say(f"Could not lock {failed}.")
        is_same = (self._offers, self._recipes) == (self._lock.servers, self._lock.recipes)
        if failed and is_same:
            say(f"{setup.lock_path} {'is unchanged' if setup.lock_path.exists() else 'was not written'}.")
        elif not is_same or not setup.lock_path.exists():
            write_lock(setup.lock_path, Lock(FORMAT, self._offers, self._recipes))
            say(f"Wrote {setup.lock_path}. Review it, and keep it in version control.")
        else:
            say(f"{setup.lock_path} is unchanged.")

    def _clear_drift(self, live: dict[str, Offer]) -> None:
        """A server that has gone back to what is locked changes nothing in the lock, so gateways are told here."""
        matching = [
            name
            for name, offer in live.items()
            if name in self._offers and not any(change.is_drift for change in compare(self._offers[name], offer))
        ]
        DriftFile(self._setup.config.state_dir).clear(matching)

    def _policy(self, offers: dict[str, Offer], recipes: dict[str, ReviewedRecipe]) -> Policy:
        return Policy(self._setup.config, Catalog(self._setup.config, offers, recipes))

    def _show(self, line: str, *, bold: bool = False) -> None:
        click.secho(printable(mask(line)), fg=_COLOURS.get(line.lstrip()[:1]), bold=bold, err=self._choices.as_json)


def _tools_of_others(server: str, policy: Policy) -> set[str]:
    others = (entries for name, entries in policy.catalog.by_server.items() if name != server)
    return {name for entries in others for e in entries if e.kind == "tools" for name in (e.name, e.exposed)}
