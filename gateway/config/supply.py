"""Where a server's code comes from, and what it may touch."""

import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import AfterValidator, PositiveInt

from gateway.config.section import Section
from gateway.config.units import Size, Strings

if TYPE_CHECKING:
    from gateway.config.servers import Server

Registry = Literal["npm", "pypi"]

_SPEC = {
    "npm": r"(?P<name>(?:@[\w.-]+/)?\w[\w.-]*)(?P<extras>)(?P<wanted>@[\w.+*^~<>=| -]+)?",
    "pypi": r"(?P<name>[A-Za-z0-9][\w.-]*)(?P<extras>(?:\[[\w., -]+\])?) *(?P<wanted>[@<>=!~][\w.+*<>=!~, -]+)?",
}
_EXACT = {"npm": r"@\d+\.\d+\.\d+(-[\w.-]+)?(\+[\w.-]+)?", "pypi": r"(@|===?) *\d[\w.!+-]*"}
_BEFORE_VERSION = {"npm": "@", "pypi": "=="}
_ARCHIVES = (".tgz", ".tar", ".tar.gz", ".whl", ".zip")


@dataclass(frozen=True)
class Spec:
    """A package in a registry. `wanted` is a version, range or tag with its operator, or empty."""

    registry: Registry
    name: str
    extras: str
    wanted: str

    @classmethod
    def parse(cls, registry: Registry, text: str) -> Self | None:
        """None for a path, an address or anything else that a registry does not hold."""
        match = re.fullmatch(_SPEC[registry], text.strip(), re.ASCII)
        if not match or text.strip().endswith(_ARCHIVES) or (match["wanted"] or "").startswith("@."):
            return None
        wanted = match["wanted"] or ""
        if registry == "pypi" and wanted.startswith("@"):
            # How uvx spells it.
            wanted = "" if wanted == "@latest" else f"=={wanted[1:]}"
        return cls(registry, match["name"], match["extras"], wanted)

    @classmethod
    def of(cls, server: "Server") -> Self | None:
        return cls.parse("npm", server.npm) if server.npm else cls.parse("pypi", server.pypi or "")

    @property
    def is_exact(self) -> bool:
        return re.fullmatch(_EXACT[self.registry], self.wanted) is not None

    @property
    def version(self) -> str:
        """The version of an exact one."""
        return self.wanted.lstrip("@= ")

    def at(self, version: str) -> Self:
        return replace(self, wanted=_BEFORE_VERSION[self.registry] + version)

    def __str__(self) -> str:
        return self.name + self.extras + self.wanted


def check_constraints(package: Spec, constraints: tuple[str, ...]) -> None:
    named = {package.name}
    for text in constraints:
        spec = Spec.parse(package.registry, text)
        if not spec or not spec.wanted or spec.extras:
            example = "zod@^3" if package.registry == "npm" else "mcp<2"
            raise ValueError(f'the constraint {text!r} is not a name with a range. Write it like "{example}"')
        if spec.name in named:
            raise ValueError(f"the constraint {text!r} names a package whose version is already given. Keep one")
        named.add(spec.name)


def _package_in(registry: Registry, example: str) -> AfterValidator:
    def check(text: str) -> str:
        if not Spec.parse(registry, text):
            raise ValueError(f"{text!r} is not a package. Write it like {example}; use `command` for a path or address")
        return text

    return AfterValidator(check)


NpmPackage = Annotated[str, _package_in("npm", "@scope/name@1.2.3")]
PypiPackage = Annotated[str, _package_in("pypi", "name==1.2.3")]


class Sandbox(Section):
    """Runs the server under bubblewrap, on Linux. It sees the system, its own program and these paths."""

    read: Strings = ()
    """Paths that it may read."""
    write: Strings = ()
    """Paths that it may read and change."""
    network: bool = False
    """Whether it shares this machine's network, loopback included."""
    memory: Size | None = None
    """It is stopped when its processes together hold more than this."""
    processes: PositiveInt | None = None
    """It is stopped when it has more processes than this. Threads are not counted."""
