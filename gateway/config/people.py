"""`personas:` and `callers:`."""

import hashlib
import re
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from gateway.config.guards import Rule, Throttle
from gateway.config.section import Filter, ToolClass
from gateway.config.units import (
    AnyCase,
    Listed,
    Moment,
    Strings,
)

Role = Literal["auditor", "approver"]

MIN_KEY_LENGTH = 16

_SUFFIX_LENGTH = 12
_SUFFIX = re.compile(rf"~[0-9a-f]{{{_SUFFIX_LENGTH}}}\Z")


class Persona(Throttle, Filter):
    """Its rate and concurrency are for each caller."""

    access: Annotated[ToolClass, AnyCase] = "read"
    """The highest class of tool that it may call."""
    servers: Strings | None = None
    """Default: all."""
    prompts: Filter = Filter()
    """`allow` and `deny` lists for prompts."""
    skills: Filter = Filter()
    """`allow` and `deny` lists for skills, by prefixed name or URI."""
    resources: Filter = Filter()
    """`allow` and `deny` lists for resource URIs."""
    rules: tuple[Rule, ...] = ()
    approve: Strings = ()
    """Classes (each with those above it), or globs of tools, whose calls need a person's yes."""
    approved_by: Annotated[Literal["approver", "caller"], AnyCase] = "approver"
    """Who says yes: someone else with the approver role, or the caller in their own host."""
    catalog: Annotated[Literal["full", "search"], AnyCase] = "full"
    """`search` lists a few tools that find and call the rest, to save context."""
    listed: Strings = ()
    """With `search`: globs of tools that are listed all the same."""
    together: Throttle = Throttle()


class KeyHolder(Throttle):
    """A rate or concurrency here replaces the persona's."""

    persona: str
    """The name of one of `personas`."""
    key: str | None = Field(default=None, repr=False)
    """The key itself, best given as a variable."""
    key_sha256: Annotated[str | None, AnyCase] = None
    """As written by `wicket key`."""
    id: Annotated[str, Field(min_length=1, max_length=128)] | None = None
    """Tells this holder of the name from any other. `wicket key` writes one. Change it only for another person."""
    roles: Annotated[tuple[Annotated[Role, AnyCase], ...], Listed] = ()
    """What they may do beside calling."""
    expires: Moment | None = None
    """When the key stops working: a date or a time, in UTC unless it names a zone."""

    @property
    def digest(self) -> str:
        return self.key_sha256 or hash_key(self.key or "")

    @model_validator(mode="after")
    def _one_good_key(self) -> Self:
        if (self.key is None) == (self.key_sha256 is None):
            raise ValueError("a caller needs exactly one of `key` and `key_sha256`. `wicket key` makes one")
        if self.key is not None and "${" not in self.key and not re.fullmatch(rf"[!-~]{{{MIN_KEY_LENGTH},}}", self.key):
            raise ValueError(f"a key needs {MIN_KEY_LENGTH} or more visible ASCII characters. `wicket key` makes one")
        if self.key_sha256 is not None and not re.fullmatch(r"[0-9a-f]{64}|\$\{.*", self.key_sha256):
            raise ValueError("`key_sha256` must be 64 hexadecimal digits. `wicket key` writes it for you")
        return self


def hash_key(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def successor_id(name: str, digest: str) -> str:
    """The lasting id of a name's second or later holder. No name in `callers` can have a tilde."""
    return f"{name}~{digest[:_SUFFIX_LENGTH]}"


def name_of(caller_id: str) -> str:
    return _SUFFIX.sub("", caller_id)
