"""Requests that the gateway ends itself."""

from gateway.protocol.errors import INTERNAL_ERROR, RpcError

OUTCOME_UNKNOWN = "Outcome unknown: the call may have run. Check before repeating it."


class Refusal(RpcError):
    """Something that a model can act on, so a tool call gets it as an `isError` result."""

    def __init__(self, outcome: str, message: str, code: int = INTERNAL_ERROR) -> None:
        super().__init__(code, message)
        self.outcome = outcome
