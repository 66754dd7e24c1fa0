"""The ways a request to a server can fail, sorted by whether it may have run."""

from typing import NamedTuple


class UpstreamFailure(Exception):
    """`summary` may be shown to any caller. `detail` can name addresses and paths, so it is for operators."""

    may_have_run = True
    # Whether another attempt could fare better.
    is_transient = False
    outcome = "upstream_error"

    def __init__(self, summary: str, detail: str = "") -> None:
        super().__init__(f"{summary} ({detail})" if detail else summary)
        self.summary = summary


class Unavailable(UpstreamFailure):
    """The server could not be started or reached, or refused the request unread."""

    may_have_run = False
    outcome = "unavailable"


class NotDelivered(Unavailable):
    """The connection was found dead before the server took the request."""

    is_transient = True


class Rejected(Unavailable):
    """An HTTP 4xx with no JSON-RPC error in it."""

    def __init__(self, status: int) -> None:
        super().__init__(f"it answered HTTP {status}", _HINTS.get(status, ""))
        self.status = status


class CredentialFailure(Unavailable):
    """There is no token that the server takes. That says nothing of its health."""


class Forbidden(CredentialFailure):
    """An HTTP 403 that no other token would mend. It may be about the one method only."""


class NeedsLogin(CredentialFailure):
    """A person can put it right by connecting their account."""


class Rejection(NamedTuple):
    """A server's 401, or its 403 for want of a scope."""

    status: int
    challenge: str


class Interrupted(UpstreamFailure):
    """The request was sent and no answer came."""

    is_transient = True
    outcome = "unknown"


class ReplyTooLarge(UpstreamFailure):
    outcome = "too_large"


_HINTS = {
    401: "check the credentials in `headers`, or set `auth: {type: shared_login}` and run `wicket login SERVER`",
    403: "check the credentials in `headers`",
    404: "check the path in `url`",
    405: "check the path in `url`",
}
