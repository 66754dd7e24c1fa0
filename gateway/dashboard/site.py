"""Every route that is not MCP."""

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from gateway.hosts.http import HttpRefusal
from gateway.hosts.sign_in import SignIn
from gateway.pipeline.pipeline import Pipeline
from gateway.pipeline.status import status_of

_EXPOSITION = "text/plain; version=0.0.4; charset=utf-8"


def build_site(pipeline: Pipeline, sign_in: SignIn) -> Starlette:
    def require_auditor(request: Request) -> None:
        authorization = request.headers.get("authorization", "").encode("latin-1")
        caller = sign_in.identify(authorization, request.client.host if request.client else "unknown")
        if "auditor" not in caller.roles:
            raise HttpRefusal(403, "This needs the auditor role. An operator can add it to the caller's `roles`.")

    async def metrics(request: Request) -> Response:
        require_auditor(request)
        return Response(pipeline.recorder.metrics.exposition(), media_type=_EXPOSITION)

    async def status(request: Request) -> Response:
        require_auditor(request)
        return JSONResponse(status_of(pipeline))

    async def refused(_: Request, refusal: Exception) -> Response:
        assert isinstance(refusal, HttpRefusal)
        headers = {name.decode(): value.decode() for name, value in refusal.headers}
        return JSONResponse({"error": str(refusal.error)}, refusal.status, headers)

    routes = [*_probes(pipeline), Route("/metrics", metrics), Route("/api/status", status)]
    return Starlette(routes=routes, exception_handlers={HttpRefusal: refused})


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
