"""Who is asking: by bearer credential for the API, by cookie for pages."""

import hmac
import secrets
import time
from collections import OrderedDict
from dataclasses import dataclass, field

from starlette.requests import Request
from starlette.responses import Response

from gateway.audit.chain import process_of
from gateway.config.people import Role
from gateway.hosts.http import HttpRefusal
from gateway.hosts.sign_in import SignIn
from gateway.pipeline.guards import blocked_text
from gateway.pipeline.pipeline import BLOCKS_UNKNOWN, Pipeline
from gateway.ports import Caller

COOKIE = "wicket_visit"

_LIFETIME = 8 * 3600
# A token lasts minutes, too short for a review; but a change of groups at the provider should not wait all day.
_LIFETIME_BY_PROVIDER = 3600
_MAX_VISITS = 10_000
_MAX_FOR_A_CALLER = 20
# These say why the blocks cannot be read, so they answer even then.
_HEALTH = ("/api/status", "/metrics")


@dataclass
class Visit:
    caller: Caller
    expires: float
    csrf: str = field(default_factory=lambda: secrets.token_urlsafe(24))
    # Shown once, on the next page.
    notice: tuple[str, str] | None = None

    def check_csrf(self, token: str) -> None:
        if not hmac.compare_digest(token.encode(), self.csrf.encode()):
            raise HttpRefusal(403, "This form is out of date. Go back, reload the page and try again.")


class Access:
    def __init__(self, pipeline: Pipeline, sign_in: SignIn) -> None:
        self.sign_in = sign_in
        self._pipeline = pipeline
        self._visits: OrderedDict[str, Visit] = OrderedDict()

    async def by_bearer(self, request: Request, roles: tuple[Role, ...]) -> Caller:
        authorization = request.headers.get("authorization", "").encode("latin-1")
        caller = await self.sign_in.identify(authorization, address_of(request))
        return self.require(caller, roles, is_for_health=request.url.path in _HEALTH)

    def require(self, caller: Caller, roles: tuple[Role, ...], *, is_for_health: bool = False) -> Caller:
        if not self._pipeline.decisions.is_loaded and not is_for_health:
            raise HttpRefusal(503, BLOCKS_UNKNOWN)
        if ("caller", caller.name) in self._pipeline.decisions.blocked:
            raise HttpRefusal(403, blocked_text("caller", caller.name))
        if roles and caller.roles.isdisjoint(roles):
            raise HttpRefusal(403, f"This needs the {roles[0]} role. An operator can add it to the caller's `roles`.")
        return caller

    def new_cookie(self) -> str:
        """It names this process, so that another replica knows where to pass its requests."""
        return f"{process_of(self._pipeline.recorder.journal.chain)}.{secrets.token_urlsafe(32)}"

    def visit_of(self, request: Request) -> Visit | None:
        """A revoked or expired key, or a changed role, takes effect here too."""
        visit = self._visits.get(request.cookies.get(COOKIE, ""))
        caller = visit and visit.expires > time.time() and self._pipeline.in_force.directory.current(visit.caller)
        if not visit or not caller or (caller.key and caller.expires <= time.time()):
            return None
        visit.caller = caller
        return visit

    def begin_visit(self, caller: Caller, request: Request, response: Response, *, by_provider: bool = False) -> None:
        """A visit outlasts its credential only if the provider has just seen the person."""
        own = [token for token, visit in self._visits.items() if visit.caller.name == caller.name]
        if len(own) >= _MAX_FOR_A_CALLER or len(self._visits) >= _MAX_VISITS:
            del self._visits[own[0] if own else next(iter(self._visits))]
        self._visits[token := self.new_cookie()] = Visit(
            caller, time.time() + _LIFETIME_BY_PROVIDER if by_provider else min(caller.expires, time.time() + _LIFETIME)
        )
        self._pipeline.recorder.journal.event("dashboard_sign_in", caller=caller.name, address=address_of(request))
        response.set_cookie(
            COOKIE, token, _LIFETIME, path="/ui", secure=is_secure(request), httponly=True, samesite="lax"
        )

    def end_visit(self, request: Request, response: Response) -> None:
        self._visits.pop(request.cookies.get(COOKIE, ""), None)
        response.delete_cookie(COOKIE, "/ui")


def address_of(request: Request) -> str:
    return request.client.host if request.client else "unknown"


def is_secure(request: Request) -> bool:
    """Behind a proxy, only the browser knows. A false claim here can only lose the claimant their own cookie."""
    return "https" in (
        request.url.scheme,
        request.headers.get("x-forwarded-proto"),
        request.headers.get("origin", "")[:5],
    )
