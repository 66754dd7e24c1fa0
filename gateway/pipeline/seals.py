"""What the gateway hands to a host and must be able to trust when it comes back."""

import base64
import hmac
import time
from functools import cached_property
from typing import TYPE_CHECKING

import msgspec

from gateway.protocol.errors import INVALID_PARAMS, RpcError
from gateway.store.state import StateDirectory

if TYPE_CHECKING:
    from mcp.server.request_state import AESGCMRequestStateCodec

_KEY_FILE = "secret.key"


class Consent(msgspec.Struct, array_like=True):
    """A person's yes to a call. With no approver yet, it has only been asked for."""

    binding: str
    approval: str
    approver: str | None


class RoundState(msgspec.Struct, array_like=True):
    """Carried in `requestState` from one round of a call to the next."""

    # The caller, endpoint, method, name and arguments that it may come back with.
    bound_to: list[str | None]
    expires: float
    call: str
    round: int
    # The process that issued it.
    owner: str
    # The method of each question, by its key.
    asked: dict[str, str]
    # At most one of these three says how the call goes on.
    upstream_state: str | None = None
    parked: str | None = None
    is_link_refusal: bool = False
    consent: Consent | None = None


class TaskOrigin(msgspec.Struct, array_like=True, frozen=True):
    """What a task's id says. The tool and the id are as the server spells them."""

    server: str
    tool: str
    upstream_id: str


class Seals:
    def __init__(self, state: StateDirectory) -> None:
        self._key = state.key(_KEY_FILE)

    def seal(self, state: RoundState) -> str:
        return self._codec.seal(msgspec.json.encode(state))

    def unseal(self, token: str, bound_to: list[str | None]) -> RoundState:
        state = self.peek(token)
        if state is None or state.bound_to != bound_to or state.expires < time.time():
            raise invalid_state()
        return state

    def peek(self, token: str) -> RoundState | None:
        """Whoever presents it, and however late."""
        from mcp.server.request_state import InvalidRequestState

        try:
            return msgspec.json.decode(self._codec.unseal(token), type=RoundState)
        except (InvalidRequestState, msgspec.DecodeError):
            return None

    def task_id(self, caller: str, task: TaskOrigin) -> str:
        """The same each time, and good after a restart, as the task itself may be."""
        payload = base64.urlsafe_b64encode(msgspec.json.encode(task)).decode().rstrip("=")
        return f"{payload}.{self._signature(caller, payload)}"

    def task_of(self, caller: str, task_id: str) -> TaskOrigin | None:
        """None unless the task is this caller's."""
        payload, _, signature = task_id.partition(".")
        if not hmac.compare_digest(signature.encode(), self._signature(caller, payload).encode()):
            return None
        return msgspec.json.decode(base64.urlsafe_b64decode(payload + "=="), type=TaskOrigin)

    def _signature(self, *parts: str) -> str:
        return hmac.digest(self._key, msgspec.json.encode(["task", *parts]), "sha256")[:16].hex()

    @cached_property
    def _codec(self) -> "AESGCMRequestStateCodec":
        from mcp.server.request_state import AESGCMRequestStateCodec

        return AESGCMRequestStateCodec([self._key])


def invalid_state() -> RpcError:
    problem = "Invalid or expired requestState. Make the call again from the start."
    return RpcError(INVALID_PARAMS, problem, {"reason": "invalid_request_state"})
