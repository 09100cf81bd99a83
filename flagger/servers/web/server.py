"""Puts the routes together, behind the checks that every request passes."""

import asyncio
import socket
from collections.abc import Awaitable, Callable

import msgspec
import prometheus_client
from aiohttp import web
from aiohttp.http import HttpProcessingError

from flagger.errors import ConfigError, DataError
from flagger.formats import limits
from flagger.servers.connections import Connections, Refusal, own_fault, too_large
from flagger.servers.desk import Desk
from flagger.servers.metrics import Metrics
from flagger.servers.web.access import Access, Needs
from flagger.servers.web.messages import message_routes
from flagger.servers.web.review import page_routes, review_routes
from flagger.servers.web.routes import Problem, Route, json_response, openapi

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Web:
    def __init__(
        self, desk: Desk, connections: Connections, listener: socket.socket, metrics: Metrics
    ) -> None:
        self._daemon = desk.daemon
        self._connections = connections
        self._metrics = metrics
        self._access = Access(desk.daemon, listener)
        self._api = [
            *message_routes(desk),
            *review_routes(desk.daemon),
            Route("GET", "/healthz", self._health, Needs.NOTHING),
            Route("GET", "/readyz", self._readiness, Needs.NOTHING),
            Route("GET", "/metrics", self._scrape, Needs.LOCALITY),
        ]

    async def start(self) -> Callable[[], asyncio.Protocol]:
        application = web.Application()
        document = Route("GET", "/openapi.json", self._document, Needs.LOCALITY)
        unknown = Route("*", "/{path:.*}", self._unknown, Needs.LOCALITY)
        routes = [*self._api, document, *page_routes(), unknown]
        application.add_routes(web.route(r.method, r.path, self._guarded(r)) for r in routes)
        runner = web.AppRunner(application, access_log=None)
        await runner.setup()
        assert runner.server
        return runner.server

    def _guarded(self, route: Route) -> Callable[[web.Request], Awaitable[web.Response]]:
        async def handle(request: web.Request) -> web.Response:
            try:
                self._access.admit(request, route.needs)
                if (request.content_length or 0) > limits.MESSAGE_BYTES:
                    raise too_large()
                length = None if route.takes else 0
                async with self._connections.body(
                    request.transport, request.content.read, length
                ) as body:
                    response = await route.handler(request, body)
            except Exception as error:
                response = self._refuse(request, _as_refusal(error))
            response.headers.update(_HEADERS)
            return response

        return handle

    def _refuse(self, request: web.Request, refusal: Refusal) -> web.Response:
        if request.path != "/readyz":
            self._metrics.failure("request")
        reason = str(refusal).encode(errors="backslashreplace").decode()
        response = json_response(Problem(reason), refusal.status)
        if refusal.status == 401:
            # Only for the page should a browser ask by itself.
            scheme = "Basic" if request.path == "/" else "Bearer"
            response.headers["WWW-Authenticate"] = f'{scheme} realm="flagger"'
        if not request.content.at_eof():
            response.force_close()
        return response

    async def _health(self, _request: web.Request, _body: bytes) -> web.Response:
        """The process answers."""
        return web.Response(text="ok\n")

    async def _readiness(self, _request: web.Request, _body: bytes) -> web.Response:
        """A model is loaded and messages can be delivered; 503 otherwise."""
        if reason := self._daemon.unready():
            raise Refusal(503, reason)
        return web.Response(text="ready\n")

    async def _scrape(self, _request: web.Request, _body: bytes) -> web.Response:
        """Metrics, in Prometheus's text format."""
        body = await asyncio.to_thread(self._metrics.render)
        kind = prometheus_client.CONTENT_TYPE_PLAIN_0_0_4
        return web.Response(body=body, headers={"Content-Type": kind})

    async def _document(self, _request: web.Request, _body: bytes) -> web.Response:
        return json_response(openapi(self._api))

    async def _unknown(self, request: web.Request, _body: bytes) -> web.Response:
        for route in self._api:
            if route.path == request.path:
                response = json_response(Problem(f"{route.path} takes {route.method}"), 405)
                response.headers["Allow"] = route.method
                return response
        raise Refusal(404, "no such path; /openapi.json lists them")


def _as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, ConfigError | DataError | msgspec.ValidationError):
        return Refusal(422, str(error))
    if isinstance(error, msgspec.DecodeError | UnicodeError | RecursionError):
        return Refusal(400, "the body is not JSON in UTF-8")
    if isinstance(error, HttpProcessingError | web.RequestPayloadError | ConnectionError):
        return Refusal(400, "the body is cut short or wrongly encoded")
    return own_fault(error)
