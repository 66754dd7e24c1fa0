"""The pages on which users connect and disconnect their own accounts at servers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlencode, urlsplit

from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from gateway.config.people import name_of
from gateway.config.problems import SetupError
from gateway.dashboard.access import Visit
from gateway.dashboard.pages import Pages
from gateway.hosts.http import HttpRefusal
from gateway.pipeline.login_links import mark_of
from gateway.pipeline.pipeline import Pipeline
from gateway.ports import Host
from gateway.protocol.revisions import STATELESS
from gateway.upstreams.credentials.login import Login
from gateway.upstreams.credentials.oauth import OAuthLogin
from gateway.upstreams.credentials.own_token import OwnToken
from gateway.upstreams.failures import UpstreamFailure

Query = dict[str, str]


class Connections:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline

    def routes(self, pages: Pages) -> list[Route]:
        return [
            pages.page("/connections", "connections", (), self.list_all),
            pages.page("/connections/{server}", "connect", (), self.begin),
            pages.page("/connections/{server}/callback{issuer_part:path}", "", (), self.finish),
            pages.form("/connect", (), self.save_token),
            pages.form("/disconnect", (), self.disconnect),
        ]

    async def list_all(self, visit: Visit, _: Query) -> dict[str, Any]:
        usable, rows = self._usable(visit), []
        for server, login in self._logins(visit).items():
            with self._explained(server):
                state = await login.state()
            if server in usable or state != "not connected":
                rows.append({"server": server, "state": state, "is_usable": server in usable})
        return {"connections": rows}

    async def begin(self, visit: Visit, query: Query) -> dict[str, Any]:
        if query.get("for") not in (None, mark_of(visit.caller.name)):
            raise HttpRefusal(403, "This link is for another user. Sign out, and sign in as the user of your host.")
        login, link = self._login(visit, query), None
        if isinstance(login, OAuthLogin):
            with self._explained(login.server):
                link = await login.begin(self._callback(login), visit.csrf)
        provider = urlsplit(link or login.url).hostname
        return {"server": login.server, "to": link, "provider": provider, "instructions": login.auth.instructions}

    async def finish(self, visit: Visit, query: Query) -> Response:
        login = self._login(visit, query)
        if not isinstance(login, OAuthLogin):
            raise HttpRefusal(404, f"{login.server} takes a token, not a login. See My connections.")
        with self._explained(login.server):
            await login.finish(f"{self._callback(login)}{query['issuer_part']}?{urlencode(query)}", visit.csrf)
        visit.notice = "ok", self._changed(login, "connected")
        return RedirectResponse("/ui/connections", 303)

    async def save_token(self, visit: Visit, fields: Query) -> str:
        login = self._login(visit, fields)
        if not isinstance(login, OwnToken):
            raise HttpRefusal(404, f"{login.server} takes a login, not a token. See My connections.")
        await login.save(fields.get("token", ""))
        return self._changed(login, "connected")

    async def disconnect(self, visit: Visit, fields: Query) -> str:
        login = self._login(visit, fields, must_be_usable=False)
        with self._explained(login.server):
            await login.disconnect()
        return self._changed(login, "disconnected")

    def _usable(self, visit: Visit) -> list[str]:
        return self._pipeline.in_force.view(Host(visit.caller, STATELESS)).servers

    def _logins(self, visit: Visit) -> dict[str, Login]:
        return {
            name: upstream.credentials.login_of(visit.caller.id)
            for name, upstream in self._pipeline.pool.upstreams.items()
            if upstream.credentials and (auth := upstream.settings.auth) and auth.is_personal and auth.needs_a_person
        }

    def _login(self, visit: Visit, query: Query, *, must_be_usable: bool = True) -> Login:
        login = self._logins(visit).get(query.get("server", ""))
        if login is None or (must_be_usable and login.server not in self._usable(visit)):
            raise HttpRefusal(404, "You have no such server to connect. See My connections.")
        return login

    def _callback(self, login: Login) -> str:
        return f"{self._pipeline.public_url}/ui/connections/{login.server}/callback"

    def _changed(self, login: Login, how: str) -> str:
        upstream = self._pipeline.pool.upstreams.get(login.server)
        if upstream and upstream.credentials:
            upstream.credentials.changed(login.owner)
        self._pipeline.recorder.journal.event(f"account_{how}", caller=name_of(login.owner), server=login.server)
        return f"Your account at {login.server} is {how}."

    @contextmanager
    def _explained(self, server: str) -> Iterator[None]:
        try:
            yield
        except UpstreamFailure as failure:
            problem = f"That did not work for {server}: {failure}. Start again from My connections."
            raise SetupError(self._pipeline.in_force.setup.secrets.mask(problem)) from None
