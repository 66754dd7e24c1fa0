"""Requests that the gateway ends itself."""

from gateway.protocol.errors import INTERNAL_ERROR, RpcError

OUTCOME_UNKNOWN = "Outcome unknown: the call may have run. Check before repeating it."
TOO_DEEP = "The server answered, but its answer nests too deeply to be relayed. The request need not be repeated."


class Refusal(RpcError):
    """Something that a model can act on, so a tool call gets it as an `isError` result."""

    def __init__(self, outcome: str, message: str) -> None:
        super().__init__(INTERNAL_ERROR, message)
        self.outcome = outcome


class LoginRefusal(Refusal):
    """`link` is the page where the caller can connect, if the call may then start afresh."""

    def __init__(self, message: str, link: str | None) -> None:
        super().__init__("needs_person", message)
        self.link = link
