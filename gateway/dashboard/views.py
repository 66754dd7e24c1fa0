"""What each page shows, and what each form does."""

from contextlib import suppress
from typing import Any, TypeVar

import msgspec
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from gateway.config.problems import SetupError
from gateway.dashboard.access import Visit
from gateway.dashboard.charts import calls_chart, latency_chart
from gateway.dashboard.control_api import Approval, ControlApi, Target, Verdict, Which
from gateway.dashboard.pages import Pages
from gateway.dashboard.rendering import render
from gateway.dashboard.review import Question
from gateway.dashboard.review_api import Export, Matrix, ReviewApi, Search, Tail
from gateway.pipeline.pipeline import Pipeline
from gateway.store.database import StoreUnavailable

T = TypeVar("T")
Values = dict[str, Any]
Query = dict[str, str]

_RECENT = 15
_MAX_CHOICES = 300


class Views:
    def __init__(self, pipeline: Pipeline, reading: ReviewApi, acting: ControlApi) -> None:
        self._pipeline = pipeline
        self._reading, self._acting = reading, acting
        self._review, self._inventory = reading.review, reading.inventory

    def routes(self, pages: Pages) -> list[Route]:
        return [
            pages.page("", "overview", (), self.overview),
            pages.page("/audit", "audit", ("auditor",), self.audit),
            pages.page("/audit/tail", "", ("auditor",), self.tail),
            pages.page(
                "/audit/export",
                "",
                ("auditor",),
                lambda visit, query: self._reading.export(visit.caller, _as(Export, query)),
            ),
            pages.page("/calls/{name}", "call", ("auditor",), lambda _, query: self._review.call(query["name"])),
            pages.page("/servers", "servers", ("auditor", "approver"), self.servers),
            pages.page("/servers/{name}", "server", ("auditor",), self.server),
            pages.page("/tools/{name:path}", "tool", ("auditor",), self.tool),
            pages.page("/callers/{name:path}", "caller", ("auditor",), self.caller),
            pages.page("/access", "access", ("auditor",), self.access),
            pages.page("/approvals", "approvals", ("auditor", "approver"), self.approvals),
            pages.page("/me", "me", (), lambda visit, _: self._reading.me(visit.caller)),
            pages.form("/verify", ("auditor",), self.verify),
            pages.form("/block", ("approver",), self.block),
            pages.form("/unblock", ("approver",), self.unblock),
            pages.form("/decide", ("approver",), self.decide),
        ]

    async def surroundings(self, visit: Visit) -> Values:
        waiting = 0
        with suppress(SetupError):
            waiting = await self._acting.controls.waiting() if visit.caller.roles else 0
        return {"waiting": waiting}

    async def overview(self, visit: Visit, query: Query) -> Values | Response:
        if "auditor" not in visit.caller.roles:
            return RedirectResponse("/ui/approvals" if visit.caller.roles else "/ui/me", 303)
        pipeline = self._pipeline
        return {
            **await self._activity(_as(Question, query)),
            "servers": await self._inventory.servers(),
            "blocks": len(await self._acting.controls.blocks()) if pipeline.decisions.blocked else 0,
            "troubles": [
                pipeline.recorder.journal.failure
                and f"Calls are refused: the journal cannot be written ({pipeline.recorder.journal.failure}).",
                pipeline.config_error and f"The configuration on disk is not in force. {pipeline.config_error}",
                *(f"The loop for {loop} is not working: {how}." for loop, how in pipeline.supervisor.failures.items()),
                *(await self._review.chains())["problems"][:1],
            ],
        }

    async def audit(self, _: Visit, query: Query) -> Values:
        wanted, policy = _as(Search, query), self._pipeline.in_force.policy
        # Taken first, so that no record falls between the page and its live tail.
        cursor = (await self._review.newer(wanted))["cursor"]
        tools = [tool.exposed for tool in policy.catalog.tools]
        choices: Values = {
            "caller": policy.config.callers,
            "persona": policy.config.personas,
            "server": policy.config.servers,
            "tool": tools,
        }
        return {
            **await self._review.search(wanted, wanted.limit, wanted.before),
            "cursor": cursor,
            "chains": await self._review.chains(),
            "choices": {name: list(values)[:_MAX_CHOICES] for name, values in choices.items()},
        }

    async def tail(self, _: Visit, query: Query) -> Response:
        wanted = _as(Tail, query)
        found = await self._review.newer(wanted, wanted.after)
        response = render("tail", records=found["records"][::-1])
        response.headers["X-Cursor"] = found["cursor"]
        return response

    async def servers(self, *_: object) -> Values:
        health = {"servers": await self._inventory.servers(), "replicas": await self._inventory.replicas()}
        try:
            return {**health, "blocks": await self._acting.controls.blocks()}
        except StoreUnavailable as error:
            return {**health, "blocks_error": str(error)}

    async def server(self, _: Visit, query: Query) -> Values:
        name = query["name"]
        return {"server": await self._inventory.server(name), **await self._focused(query, server=name)}

    async def tool(self, _: Visit, query: Query) -> Values:
        name = query["name"]
        return {"tool": self._inventory.tool(name), **await self._focused(query, tool=name)}

    async def caller(self, _: Visit, query: Query) -> Values:
        name = query["name"]
        return {"subject": self._inventory.caller(name), **await self._focused(query, caller=name)}

    async def access(self, visit: Visit, query: Query) -> Values:
        return {
            **await self._reading.access(visit.caller, _as(Matrix, query)),
            "servers": list(self._pipeline.pool.upstreams),
        }

    async def approvals(self, visit: Visit, _: Query) -> Values:
        return {
            "requests": await self._acting.approvals(visit.caller, Which(all=True)),
            "grants": await self._acting.controls.grants(),
        }

    async def verify(self, *_: object) -> str:
        report = await self._review.verify()
        if report["problems"]:
            raise SetupError(f"The journal is broken. {'. '.join(report['problems'][:5])}.")
        if report["doubts"]:
            raise SetupError(f"The journal may be incomplete. {'. '.join(report['doubts'][:5])}.")
        if report["acknowledged"]:
            return f"The journal may be incomplete, as acknowledged. {'. '.join(report['acknowledged'][:5])}."
        return "The journal is intact: {records:,} records, in {chains:,} chains.".format_map(report)

    async def block(self, visit: Visit, form: Query) -> str:
        return "The {kind} {name} is blocked.".format_map(await self._acting.block(visit.caller, _as(Target, form)))

    async def unblock(self, visit: Visit, form: Query) -> str:
        return "The {kind} {name} is no longer blocked.".format_map(
            await self._acting.unblock(visit.caller, _as(Target, form))
        )

    async def decide(self, visit: Visit, form: Query) -> str:
        if form.pop("verdict", "") == "approve":
            done = await self._acting.approve(visit.caller, _as(Approval, form))
        else:
            done = await self._acting.deny(visit.caller, Verdict(form.get("id", ""), form.get("note")))
        return "The request {approval} is {outcome}.".format_map(done)

    async def _activity(self, question: Question) -> Values:
        overview = await self._review.overview(question)
        # Links from a chart lead to exactly the records that it counted.
        scope = msgspec.to_builtins(question.with_a_start()) | {"named": "true"}
        return {
            "overview": overview,
            "calls": calls_chart(overview),
            "latency": latency_chart(overview),
            "scope": scope,
        }

    async def _focused(self, query: Query, **about: str) -> Values:
        period = {name: query[name] for name in ("since", "until") if name in query}
        try:
            recent = await self._review.search(_as(Question, about), _RECENT)
            return {**await self._activity(_as(Question, about | period)), "recent": recent["records"], "about": about}
        except StoreUnavailable as error:
            # The rest of the page, and its block button, need no index.
            return {"index_error": str(error)}


def _as(kind: type[T], given: Query) -> T:
    return msgspec.convert(given, kind, strict=False)
