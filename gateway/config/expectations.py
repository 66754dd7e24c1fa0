"""`tests:`."""

from typing import Annotated, Any, Literal, Self

from pydantic import model_validator

from gateway.config.section import Section
from gateway.config.units import AnyCase


class Expectation(Section):
    """What `wicket check` holds the policy to."""

    persona: str | None = None
    """Who calls; or else `caller`."""
    caller: str | None = None
    """The name of one of `callers`."""
    tool: str
    """Its prefixed name."""
    args: dict[str, Any] | None = None
    """Needed if the tool has rules."""
    expect: Annotated[Literal["allow", "deny", "approve"], AnyCase]
    """The decision."""

    @model_validator(mode="after")
    def _someone(self) -> Self:
        if (self.persona is None) == (self.caller is None):
            raise ValueError("a test needs exactly one of `persona` and `caller`")
        return self
