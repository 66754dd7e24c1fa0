"""Every route that is not MCP."""

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from gateway.config.people import Role
from gateway.config.problems import NotFound, SetupError
from gateway.dashboard.control_api import ControlApi
from gateway.dashboard.operations import Operation, openapi
from gateway.hosts.http import HttpRefusal
from gateway.hosts.sign_in import SignIn
from gateway.pipeline.guards import blocked_text
from gateway.pipeline.pipeline import Pipeline
from gateway.pipeline.status import status_of
from gateway.ports import Caller
from gateway.store.database import StoreUnavailable

_EXPOSITION = "text/plain; version=0.0.4; charset=utf-8"


def build_site(pipeline: Pipeline, sign_in: SignIn) -> Starlette:
    async def admit(request: Request, roles: tuple[Role, ...]) -> Caller:
        authorization = request.headers.get("authorization", "").encode("latin-1")
        caller = sign_in.identify(authorization, request.client.host if request.client else "unknown")
        if ("caller", caller.name) in pipeline.decisions.blocked:
            raise HttpRefusal(403, blocked_text("caller", caller.name))
        if roles and caller.roles.isdisjoint(roles):
            raise HttpRefusal(403, f"This needs the {roles[0]} role. An operator can add it to the caller's `roles`.")
        return caller

    async def metrics(request: Request) -> Response:
        await admit(request, ("auditor",))
        return Response(pipeline.recorder.metrics.exposition(), media_type=_EXPOSITION)

    async def status(*_: object) -> object:
        return status_of(pipeline)

    async def description(*_: object) -> object:
        return openapi(operations)

    async def refused(_: Request, error: Exception) -> Response:
        if isinstance(error, HttpRefusal):
            headers = {name.decode(): value.decode() for name, value in error.headers}
            return JSONResponse({"error": str(error.error)}, error.status, headers)
        return JSONResponse(
            {"error": str(error)},
            404 if isinstance(error, NotFound) else 503 if isinstance(error, StoreUnavailable) else 400,
        )

    operations = [
        Operation("GET", "/api/openapi.json", (), "This description", description),
        Operation("GET", "/api/status", ("auditor",), "The gateway's and its servers' health", status),
        *ControlApi(pipeline).operations(),
    ]
    routes = [*_probes(pipeline), Route("/metrics", metrics), *(operation.route(admit) for operation in operations)]
    return Starlette(routes=routes, exception_handlers={HttpRefusal: refused, SetupError: refused})


def build_scrape_site(pipeline: Pipeline) -> Starlette:
    """For a listener that only monitoring can reach."""

    async def metrics(_: Request) -> Response:
        return Response(pipeline.recorder.metrics.exposition(), media_type=_EXPOSITION)

    return Starlette(routes=[*_probes(pipeline), Route("/metrics", metrics)])


def _probes(pipeline: Pipeline) -> list[Route]:
    async def alive(_: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def ready(_: Request) -> Response:
        if pipeline.is_stopping:
            return PlainTextResponse("stopping\n", 503)
        if pipeline.recorder.journal.failure:
            return PlainTextResponse("the audit journal cannot be written\n", 503)
        return PlainTextResponse("ok\n")

    return [Route("/healthz", alive), Route("/readyz", ready)]
