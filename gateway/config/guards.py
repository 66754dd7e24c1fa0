"""Rules, limits, approvals, webhooks and hooks."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt, field_validator, model_validator

from gateway.config.expressions import compile_condition
from gateway.config.section import Section, ToolClass, written
from gateway.config.units import AnyCase, Duration, HttpUrl, Listed, Rate, Strings


class Rule(Section):
    tools: Strings = ("*",)
    """Globs: a server's own names in its rules, prefixed names in a persona's."""
    when: str = "true"
    """A CEL expression over `args`, `caller`, `tool` and `class`."""
    then: Annotated[Literal["deny", "approve"] | ToolClass, AnyCase]
    """Refuse the call, hold it for approval, or give it this class."""
    reason: str | None = None
    """What the caller and the approver are told."""

    @field_validator("when")
    @classmethod
    def _compiles(cls, when: str) -> str:
        compile_condition(when)
        return when


class Throttle(Section):
    rate_limit: Rate | None = None
    """Such as `600/minute`."""
    concurrency: PositiveInt | None = None
    """Calls in flight at once."""


class Approvals(Section):
    wait: Duration = written("45s")
    """How long a call waits before the model is told to repeat it later. Several hosts give up at 60 s."""
    expires: Duration = written("1h")
    """How long a request waits for a decision, and a decision for its call."""


Event = Literal["approval", "drift", "down"]


class Webhook(Section):
    url: HttpUrl = Field(repr=False)
    """Gets a JSON POST whose `text` suits Slack."""
    events: Annotated[tuple[Annotated[Event, AnyCase], ...], Listed] = ("approval", "drift")
    """What it is told of."""


class Hook(Section):
    use: str
    """`module:name`, or the name of an entry point in the group `wicket.hooks`."""
    options: dict[str, Any] = {}
    """Keyword arguments for it."""

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, entry: Any) -> Any:
        return {"use": entry} if isinstance(entry, str) else entry
