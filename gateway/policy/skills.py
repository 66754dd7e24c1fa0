"""Which of a server's resources are the files of its skills."""

from collections.abc import Iterable
from functools import lru_cache

from gateway.catalog.entries import Entry
from gateway.catalog.uris import is_web_address
from gateway.config.section import Filter
from gateway.policy.filters import FoundIn, UriFilter
from gateway.protocol.rawjson import Object
from gateway.protocol.skills import files_of, flaw_in, folder_of, is_dynamic

_WILDCARDS = str.maketrans({"*": "%2A", "?": "%3F", "[": "%5B"})
# A server need not list all its skills, so these are taken for skills' files even where no entry says so.
_IN_SCHEME = UriFilter(Filter(deny=("skill:*",)), ("skills",))
_IN_SCHEME_OR_SO_NAMED = UriFilter(Filter(deny=("skill:*", "*/SKILL.md")), ("skills",))


class SkillFiles:
    """The locked skills of one server that has the Skills extension."""

    def __init__(self, entries: Iterable[Entry], *, is_followed: bool) -> None:
        self._by_folder = {folder_of(entry.name): entry for entry in entries if entry.kind == "skills"}
        skills = self._by_folder.values()
        # Why nobody is given each of these skills.
        self.unusable = {skill: why for skill in skills if (why := _why_unusable(skill, is_followed))}
        self._files = {skill: files_of(skill.definition) for skill in skills if skill not in self.unusable}
        self._uris = frozenset(skill.name for skill in skills)

    def skill_of(self, uri: str) -> Entry | None:
        """The innermost skill that has this file. Only the manifest's own spelling counts."""
        end = len(uri)
        while (end := uri.rfind("/", 0, end)) > 0:
            if skill := self._by_folder.get(uri[: end + 1]):
                is_held = self._stays_in(skill, uri) if is_dynamic(skill.definition) else self._listed(skill, uri)
                return skill if is_held else None
        return None

    def locked_file(self, uri: str) -> Object | None:
        """The file's line in its skill's manifest."""
        skill = self.skill_of(uri)
        return self._listed(skill, uri) if skill else None

    def may_include(self, uri: str, found_in: FoundIn, *, by_name: bool) -> bool:
        """Whether the URI may lead to a file of any skill, locked or not, however the server reads it.

        With `by_name`, any `SKILL.md` counts, though it may be an ordinary file, as in a repository.
        """
        conventional = _IN_SCHEME_OR_SO_NAMED if by_name else _IN_SCHEME
        is_web_link = found_in != "resource" and is_web_address(uri)
        return (not is_web_link and conventional.objection(uri) is not None) or is_within(self._uris, uri)

    def _listed(self, skill: Entry, uri: str) -> Object | None:
        return self._files.get(skill, {}).get(uri)

    def _stays_in(self, skill: Entry, uri: str) -> bool:
        """Without a manifest, a URI must be shown not to lead out of the skill, or into another inside it."""
        folder = folder_of(skill.name)
        nested = frozenset(other for other in self._uris if other.startswith(folder) and other != skill.name)
        inside = UriFilter(Filter(allow=(f"{folder.translate(_WILDCARDS)}*",)), ("skills",))
        return inside.objection(uri) is None and not is_within(nested, uri)


def is_within(skill_uris: frozenset[str], uri: str) -> bool:
    """Whether any reading of the URI leads into the folder of one of these skills."""
    return bool(skill_uris) and _folders(skill_uris).objection(uri) is not None


@lru_cache(maxsize=256)
def _folders(skill_uris: frozenset[str]) -> UriFilter:
    folders = (folder_of(uri).translate(_WILDCARDS).removesuffix("/") for uri in skill_uris)
    return UriFilter(Filter(deny=tuple(glob for folder in folders for glob in (folder, f"{folder}/*"))), ("skills",))


def _why_unusable(skill: Entry, is_followed: bool) -> str | None:
    if is_dynamic(skill.definition) and not is_followed:
        return "its files are generated, so they have no digests to lock. `on_drift: accept` serves it unchecked"
    return flaw_in(skill.definition)
