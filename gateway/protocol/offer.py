"""What a server says about itself and what it lists: the thing that is locked, and compared with the lock."""

from typing import Annotated, Any, Final, Literal

import msgspec

from gateway.protocol.rawjson import dig
from gateway.protocol.revisions import SKILLS_EXTENSION

Kind = Literal["tools", "prompts", "templates", "skills"]
Definition = dict[str, Any]

KINDS: Final[tuple[Kind, ...]] = ("tools", "prompts", "templates", "skills")
NAME_FIELD: Final[dict[Kind, str]] = {"tools": "name", "prompts": "name", "templates": "uriTemplate", "skills": "uri"}
# The lists that a server declares as capabilities and announces changes to, and the one that each kind is in.
LISTS: Final = ("tools", "prompts", "resources")
LIST_OF: Final[dict[Kind, str]] = {
    "tools": "tools",
    "prompts": "prompts",
    "templates": "resources",
    "skills": "resources",
}
# The method that lists each kind, and the field of its result.
LISTING: Final[dict[Kind, tuple[str, str]]] = {
    "tools": ("tools/list", "tools"),
    "prompts": ("prompts/list", "prompts"),
    "templates": ("resources/templates/list", "resourceTemplates"),
    "skills": ("skills/list", "skills"),
}


class Tree(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """Every package that a server needs, on any platform, with its hashes."""

    registry: Literal["npm", "pypi"]
    spec: str
    constraints: tuple[str, ...] = ()
    # The oldest Python that it serves.
    python: Annotated[str, msgspec.Meta(pattern=r"^\d+\.\d+$")] | None = None
    packages: dict[str, dict[str, Any]]


class Offer(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    name: str
    version: str
    protocol: str
    instructions: str | None = None
    capabilities: dict[str, Any] = {}
    tools: list[Definition] = []
    prompts: list[Definition] = []
    templates: list[Definition] = []
    # Unset for a server without the extension, and in a lock from before skills were locked.
    skills: list[Definition] | msgspec.UnsetType = msgspec.UNSET
    # Added by `wicket lock`. A server does not report it, so it is never drift.
    tree: Tree | None = None
    # Added by `wicket lock`: the tools that only a running gateway has seen, as they appear during use.
    late_tools: list[str] | msgspec.UnsetType = msgspec.UNSET
    # Why each list that was not read to its end was not. It is never written to the lock.
    unread: dict[Kind, str] | msgspec.UnsetType = msgspec.UNSET

    def adding(self, kind: Kind, others: dict[str, Definition]) -> "Offer":
        """With those of `others` that it lacks."""
        named = others | self.named(kind)
        return msgspec.structs.replace(self, **{kind: [named[name] for name in sorted(named)]})

    def __post_init__(self) -> None:
        if not self.skills and not self.declares_skills:
            self.skills = msgspec.UNSET

    @property
    def declares_skills(self) -> bool:
        return dig(self.capabilities, "extensions", SKILLS_EXTENSION) not in (None, False)

    @property
    def predates_skills(self) -> bool:
        """Whether it was locked when its skills' files still passed as ordinary resources."""
        return self.skills is msgspec.UNSET and self.declares_skills

    def named(self, kind: Kind) -> dict[str, Definition]:
        return {definition[NAME_FIELD[kind]]: definition for definition in getattr(self, kind) or ()}
