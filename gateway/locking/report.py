"""What changed in a server's offer and who gains by it, as lines for a person to review."""

import difflib
from collections.abc import Iterator, Sequence

from gateway.catalog.drift import Change
from gateway.locking.skill_texts import SkillTexts
from gateway.policy.decision import Policy
from gateway.protocol.offer import Definition, Offer
from gateway.protocol.rawjson import indented_lines

_SUMMARY_LENGTH = 100


class Report:
    def __init__(self, server: str, before: Policy, after: Policy, texts: SkillTexts, *, in_full: bool = False) -> None:
        """`in_full` is for new descriptions, which are otherwise cut to a line, and for a skill's other files."""
        self._texts = texts
        self._before, self._after, self._in_full = before, after, in_full
        self._locked: Offer | None = before.catalog.offers.get(server)
        self._live = after.catalog.offers[server]
        self._old, self._new = (
            {(entry.kind, entry.name): entry for entry in policy.catalog.by_server.get(server, ())}
            for policy in (before, after)
        )

    def lines(self, changes: Sequence[Change]) -> Iterator[str]:
        for change in changes:
            if change.kind is not None:
                yield from self._entry_lines(change)
                if change.kind == "skills" and (skill := self._new.get((change.kind, change.name))):
                    yield from self._file_lines(skill.definition)
            elif change.what == "version":
                yield f"~ version {self._locked.version if self._locked else ''} -> {self._live.version}"
            else:
                yield "~ instructions" if self._locked else "+ instructions"
                old, new = (self._locked and self._locked.instructions) or "", self._live.instructions or ""
                yield from _diff(old.splitlines(), new.splitlines())

    def _entry_lines(self, change: Change) -> Iterator[str]:
        assert change.kind
        old, new = self._old.get((change.kind, change.name)), self._new.get((change.kind, change.name))
        title = f"{change.kind[:-1]} {change.name}"
        if new is None:
            yield f"- {title} is no longer listed"
            return
        gains = [name for name in self._after.users_of(new) if old is None or name not in self._before.users_of(old)]
        if old is None:
            tool_class = f" [{new.tool_class}{', by recipe' if new.classed_by else ''}]" if new.kind == "tools" else ""
            yield f"+ {title}{tool_class} for {', '.join(gains) or 'no persona'}"
            description = str(new.definition.get("description") or "")
            if new.kind == "skills":
                yield from (f"    {line}" for line in indented_lines(new.definition))
            elif self._in_full:
                yield from (f"    | {line}" for line in description.strip().splitlines())
            elif summary := " ".join(description.split()):
                yield f"    {summary[:_SUMMARY_LENGTH]}{'...' if len(summary) > _SUMMARY_LENGTH else ''}"
            return
        yield f"~ {change}"
        if old.tool_class != new.tool_class:
            yield f"  ! its class changes from {old.tool_class} to {new.tool_class}"
        if gains:
            yield f"  ! gained by {', '.join(gains)}"
        yield from _diff(indented_lines(old.definition), indented_lines(new.definition))

    def _file_lines(self, skill: Definition) -> Iterator[str]:
        for uri, file in self._texts.unreviewed(skill).items():
            if (text := self._texts.text_of(file)) is None:
                yield f"  ! {uri} is not shown: {self._texts.problem_with(file)}"
            elif self._in_full or uri == skill["uri"]:
                yield f"    {uri} says:"
                yield from (f"    | {line}" for line in text.replace("\t", "    ").splitlines())
            else:
                yield f"    {uri} is shown with --full"


def _diff(old: list[str], new: list[str]) -> Iterator[str]:
    for line in list(difflib.unified_diff(old, new, n=1, lineterm=""))[2:]:
        if not line.startswith("@@"):
            yield f"    {line[0]} {line[1:]}"
