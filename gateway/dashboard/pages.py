"""The dashboard's pages and forms."""

import re
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import parse_qsl, urlencode

import msgspec
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from gateway.config.people import Role
from gateway.config.problems import SetupError
from gateway.dashboard.access import Access, Visit, address_of
from gateway.dashboard.operations import read_body, status_for
from gateway.dashboard.rendering import render
from gateway.hosts.http import HttpRefusal

# Given the visit and the request's query or form. Returns a template's values, or a whole response.
Show = Callable[[Visit, dict[str, str]], Awaitable[dict[str, Any] | Response]]
# Returns what to tell the visitor.
Act = Callable[[Visit, dict[str, str]], Awaitable[str | Response]]


class Pages:
    def __init__(self, access: Access, surroundings: Callable[[Visit], Awaitable[dict[str, Any]]]) -> None:
        """`surroundings` gives what every page's frame shows."""
        self.access = access
        self._surroundings = surroundings

    def page(self, path: str, template: str, roles: tuple[Role, ...], show: Show) -> Route:
        async def serve(request: Request) -> Response:
            here = request.url.path + (f"?{request.url.query}" if request.url.query else "")
            visit = self.access.visit_of(request)
            if visit is None:
                return RedirectResponse(f"/ui/sign-in?{urlencode({'next': here})}", 303)
            query = {name: value.strip() for name, value in request.query_params.items() if value.strip()}
            try:
                self.access.require(visit.caller, roles)
                values = await show(visit, query | request.path_params)
            except (HttpRefusal, SetupError, msgspec.ValidationError) as error:
                return await self.problem(visit, error)
            if isinstance(values, Response):
                return values
            notice, visit.notice = visit.notice, None
            return render(
                template, **await self._frame(visit), **values, section=template, query=query, here=here, notice=notice
            )

        return Route(f"/ui{path}", serve)

    def form(self, path: str, roles: tuple[Role, ...], act: Act) -> Route:
        async def serve(request: Request) -> Response:
            # The form is read first, as it can take any time to come and the visit may end meanwhile.
            fields, visit = await form_fields(request), self.access.visit_of(request)
            back = local(fields.pop("back", ""))
            if visit is None:
                return RedirectResponse(f"/ui/sign-in?{urlencode({'next': back})}", 303)
            try:
                visit.check_csrf(fields.pop("csrf", ""))
                self.access.require(visit.caller, roles)
                done = await act(visit, fields)
                if isinstance(done, Response):
                    return done
                visit.notice = "ok", done
            except HttpRefusal as error:
                return await self.problem(visit, error)
            except (SetupError, msgspec.ValidationError) as error:
                visit.notice = "failed", str(error)
            return RedirectResponse(back, 303)

        return Route(f"/ui{path}", serve, methods=["POST"])

    def signing(self, ways: Callable[[], dict[str, Any]]) -> list[Route]:
        async def sign_in(request: Request) -> Response:
            if request.method != "POST":
                return render("sign_in", next=local(request.query_params.get("next", "")), **ways())
            fields = await form_fields(request)
            target = local(fields.get("next", ""))
            try:
                caller = await self.access.sign_in.identify(
                    b"Bearer " + fields.get("key", "").encode(), address_of(request)
                )
                self.access.require(caller, ())
            except HttpRefusal as refusal:
                return render("sign_in", refusal.status, next=target, problem=str(refusal.error), **ways())
            self.access.begin_visit(caller, request, response := RedirectResponse(target, 303))
            return response

        async def sign_out(request: Request) -> Response:
            if visit := self.access.visit_of(request):
                visit.check_csrf((await form_fields(request)).get("csrf", ""))
            self.access.end_visit(request, response := RedirectResponse("/ui/sign-in", 303))
            return response

        return [
            Route("/ui/sign-in", sign_in, methods=["GET", "POST"]),
            Route("/ui/sign-out", sign_out, methods=["POST"]),
        ]

    async def problem(self, visit: Visit, error: Exception) -> Response:
        text = str(error.error if isinstance(error, HttpRefusal) else error)
        return render("problem", status_for(error), **await self._frame(visit), problem=text, status=status_for(error))

    async def _frame(self, visit: Visit) -> dict[str, Any]:
        return {"visitor": visit.caller, "csrf": visit.csrf, **await self._surroundings(visit)}


async def form_fields(request: Request) -> dict[str, str]:
    return {name: value.strip() for name, value in parse_qsl((await read_body(request)).decode(errors="replace"))}


def local(target: str) -> str:
    """A form cannot be made to send its visitor to another site."""
    return target if re.fullmatch(r"/ui([/?][!-~]*)?", target) else "/ui"
