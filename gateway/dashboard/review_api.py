"""The operations that read. They give what the pages show."""

from typing import Annotated, Any, Literal

import msgspec
from starlette.responses import StreamingResponse

from gateway.dashboard.inventory import Inventory
from gateway.dashboard.operations import Nothing, Operation
from gateway.dashboard.review import Question, Review
from gateway.ports import Caller

_MEDIA_TYPES = {"csv": "text/csv; charset=utf-8", "jsonl": "application/jsonl"}


class Search(Question, forbid_unknown_fields=True):
    limit: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 50
    before: Annotated[str, msgspec.Meta(description="The `next` of the page before.")] = ""


class Tail(Question, forbid_unknown_fields=True):
    after: Annotated[str, msgspec.Meta(description="The `cursor` of the answer before.")] = ""


class Export(Question, forbid_unknown_fields=True):
    format: Literal["jsonl", "csv"] = "jsonl"


class Named(msgspec.Struct, forbid_unknown_fields=True):
    name: str


class Matrix(msgspec.Struct, forbid_unknown_fields=True):
    server: str = ""
    since: Annotated[str, msgspec.Meta(description="How far back a tool counts as used.")] = "30d"
    start: Annotated[int, msgspec.Meta(ge=0)] = 0


class ReviewApi:
    def __init__(self, review: Review, inventory: Inventory) -> None:
        self.review = review
        self.inventory = inventory

    def operations(self) -> list[Operation]:
        review, inventory = self.review, self.inventory

        def audited(path: str, summary: str, run: Any, inputs: type[msgspec.Struct] = Nothing) -> Operation:
            return Operation("GET", f"/api/{path}", ("auditor",), summary, run, inputs)

        return [
            audited("overview", "Calls over time, latency and the busiest", lambda _, q: review.overview(q), Question),
            audited("audit", "Records, newest first", lambda _, q: review.search(q, q.limit, q.before), Search),
            audited("audit/tail", "Records since a cursor", lambda _, q: review.newer(q, q.after), Tail),
            audited("audit/export", "Records as JSON Lines or CSV, oldest first", self.export, Export),
            audited("audit/chains", "The state of the hash chains", lambda *_: review.chains()),
            audited("audit/verify", "Checks every hash, of every replica", lambda *_: review.verify()),
            audited("replicas", "The status of each replica", lambda *_: inventory.replicas()),
            audited("calls/{name}", "One call, by its id, and its neighbours", lambda _, q: review.call(q.name), Named),
            audited("servers", "Each server's health", lambda *_: inventory.servers()),
            audited(
                "servers/{name}", "One server, with its stderr and drift", lambda _, q: inventory.server(q.name), Named
            ),
            audited("tools/{name}", "One tool, and who may call it", lambda _, q: inventory.tool(q.name), Named),
            audited("callers/{name:path}", "One caller", lambda _, q: inventory.caller(q.name), Named),
            audited("access", "Personas by tools, with reasons and use", self.access, Matrix),
            Operation("GET", "/api/me", (), "Your own tools and refused calls", self.me),
        ]

    async def export(self, _: Caller, wanted: Export) -> StreamingResponse:
        # Once the response has begun, an error can only cut it short.
        await self.review.search(wanted, 1)
        saving = {
            "Content-Disposition": f'attachment; filename="wicket-audit.{wanted.format}"',
            "Cache-Control": "no-store",
        }
        return StreamingResponse(self.review.export(wanted, wanted.format), 200, saving, _MEDIA_TYPES[wanted.format])

    async def access(self, _: Caller, wanted: Matrix) -> dict[str, Any]:
        return self.inventory.access(await self.review.usage(wanted.since), wanted.server, wanted.start)

    async def me(self, caller: Caller, _: object = None) -> dict[str, Any]:
        about = {"name": caller.name, "persona": caller.persona, "roles": sorted(caller.roles)}
        return {**about, "tools": self.inventory.own_tools(caller), "refused": await self.review.own_refusals(caller)}
