"""Every route that is not MCP."""

from typing import TYPE_CHECKING

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from gateway.config.problems import SetupError
from gateway.dashboard.access import Access
from gateway.dashboard.connections import Connections
from gateway.dashboard.control_api import ControlApi
from gateway.dashboard.inventory import Inventory
from gateway.dashboard.operations import Operation, openapi, status_for
from gateway.dashboard.pages import Pages
from gateway.dashboard.review import Review
from gateway.dashboard.review_api import ReviewApi
from gateway.dashboard.single_sign_on import SingleSignOn
from gateway.dashboard.views import Views
from gateway.dashboard.well_known import well_known_routes
from gateway.hosts.http import HttpRefusal
from gateway.hosts.sign_in import SignIn
from gateway.pipeline.pipeline import Pipeline
from gateway.pipeline.status import status_of

if TYPE_CHECKING:
    from gateway.cluster.replica import Replica

_EXPOSITION = "text/plain; version=0.0.4; charset=utf-8"


def build_site(pipeline: Pipeline, sign_in: SignIn, review: Review, replica: "Replica | None") -> Starlette:
    access, acting = Access(pipeline, sign_in), ControlApi(pipeline)
    reading = ReviewApi(review, Inventory(pipeline, replica))
    views = Views(pipeline, reading, acting)
    pages, single_sign_on = Pages(access, views.surroundings), SingleSignOn(pipeline, access)
    operations: list[Operation] = [
        Operation("GET", "/api/openapi.json", (), "This description", lambda *_: openapi(operations)),
        Operation("GET", "/api/status", ("auditor",), "The gateway's health", lambda *_: status_of(pipeline)),
        *reading.operations(),
        *acting.operations(),
    ]

    async def metrics(request: Request) -> Response:
        await access.by_bearer(request, ("auditor",))
        return Response(pipeline.recorder.metrics.exposition(), media_type=_EXPOSITION)

    async def to_dashboard(_: Request) -> Response:
        return RedirectResponse("/ui", 303)

    routes: list[BaseRoute] = [
        *_probes(pipeline),
        Route("/metrics", metrics),
        *(operation.route(access.by_bearer) for operation in operations),
        *(Route(path, to_dashboard) for path in ("/", "/ui/")),
        Mount("/ui/static", StaticFiles(packages=[("gateway.dashboard", "static")])),
        *pages.signing(single_sign_on.ways),
        *single_sign_on.routes(),
        *well_known_routes(pipeline),
        *views.routes(pages),
        *Connections(pipeline).routes(pages),
    ]
    return Starlette(routes=routes, exception_handlers={HttpRefusal: _refused, SetupError: _refused})


def build_scrape_site(pipeline: Pipeline) -> Starlette:
    """For a listener that only monitoring can reach."""

    async def metrics(_: Request) -> Response:
        return Response(pipeline.recorder.metrics.exposition(), media_type=_EXPOSITION)

    return Starlette(routes=[*_probes(pipeline), Route("/metrics", metrics)])


async def _refused(_: Request, error: Exception) -> Response:
    if isinstance(error, HttpRefusal):
        headers = {name.decode(): value.decode() for name, value in error.headers}
        return JSONResponse({"error": str(error.error)}, error.status, headers)
    return JSONResponse({"error": str(error)}, status_for(error))


def _probes(pipeline: Pipeline) -> list[Route]:
    async def alive(_: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def ready(_: Request) -> Response:
        if pipeline.is_stopping:
            return PlainTextResponse("stopping\n", 503)
        if pipeline.recorder.journal.failure:
            return PlainTextResponse("the audit journal cannot be written\n", 503)
        if not pipeline.decisions.is_loaded:
            return PlainTextResponse("the list of blocks cannot be read\n", 503)
        if failing := pipeline.supervisor.failures:
            return PlainTextResponse(f"a background loop is failing: {', '.join(failing)}\n", 503)
        return PlainTextResponse("ok\n")

    return [Route("/healthz", alive), Route("/readyz", ready)]
