"""What every phase knows about one request."""

from typing import Any, TypeVar

import msgspec

from gateway.background import wait_for
from gateway.catalog.entries import Entry
from gateway.hooks import ToolCall
from gateway.pipeline.record import CallRecord
from gateway.pipeline.seals import Consent, RoundState
from gateway.policy.decision import Policy
from gateway.policy.view import View
from gateway.policy.withholding import withhold_resources
from gateway.ports import Channel, Host
from gateway.protocol.capabilities import ELICIT
from gateway.protocol.errors import INVALID_PARAMS, RpcError
from gateway.protocol.from_host import Request
from gateway.protocol.rawjson import Object, members
from gateway.protocol.revisions import PER_LEG_META
from gateway.sanitising.sanitiser import Sanitiser
from gateway.upstreams.connection import Connection
from gateway.upstreams.credentials.identity import Identity

T = TypeVar("T")

_TYPE_NAMES: dict[type, str] = {str: "a string", dict: "an object", list: "an array"}


class Context(msgspec.Struct):
    host: Host
    request: Request
    channel: Channel
    record: CallRecord
    policy: Policy
    view: View
    sanitiser: Sanitiser
    # Filled in along the way, where they apply.
    entry: Entry | None = None
    headers: dict[str, str] | None = None
    state: RoundState | None = None
    answers: Object | None = None
    is_charged: bool = True
    consent: Consent | None = None
    hooked: ToolCall | None = None
    identity: Identity | None = None
    # Where it was last sent.
    connection: Connection | None = None

    def clean(self, body: Object) -> int:
        """Takes denied resources out of what is about to go to the host, and sanitises the rest."""
        replaced = 0
        if self.policy.has_resource_lists and (server := self.record.fields.server):
            replaced = withhold_resources(self.policy, self.host.caller.persona, server, body)
        if replaced := replaced + self.sanitiser.clean(body, self.identity.secrets if self.identity else ()):
            self.record.redacted(replaced)
        return replaced

    async def ask_user(self, question: Object) -> Object | None:
        """A question of the gateway's own, for a host with a session. None if no answer comes."""
        try:
            return await wait_for(self.channel.ask(ELICIT, question), self.policy.config.limits.answer)
        except (RpcError, TimeoutError):
            return None

    def required(self, name: str, kind: type[T], within: dict[str, Any] | None = None) -> T:
        value = (self.request.params if within is None else within).get(name)
        if type(value) is not kind:
            raise RpcError(INVALID_PARAMS, f'"{name}" must be {_TYPE_NAMES[kind]}')
        return value

    def optional(self, name: str, kind: type[T], within: dict[str, Any] | None = None) -> T | None:
        is_absent = (self.request.params if within is None else within).get(name) is None
        return None if is_absent else self.required(name, kind, within)

    def outbound(self, **replaced: Any) -> Object:
        """The host's own bytes, less what belongs to its leg only."""
        request = self.request
        params = {**request.raw, **replaced}
        if "_meta" in params:
            del params["_meta"]
            meta: Object = {}
            if not PER_LEG_META.issuperset(request.meta):
                meta = {key: value for key, value in members(request.raw["_meta"]).items() if key not in PER_LEG_META}
            if request.meta.get("progressToken") is not None:
                meta["progressToken"] = None
            if meta:
                params["_meta"] = meta
        return params
