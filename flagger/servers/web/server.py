"""Puts the routes together, behind the checks that every request passes."""

import asyncio
import socket
from collections.abc import Callable

import msgspec
import prometheus_client
from aiohttp import web
from aiohttp.http import HttpProcessingError

from flagger.decode import limits
from flagger.errors import ConfigError, DataError, Refusal
from flagger.servers.batcher import RequestBatcher
from flagger.servers.connections import Connections, own_fault, too_large
from flagger.servers.metrics import Metrics
from flagger.servers.web.access import Access, Needs
from flagger.servers.web.messages import message_routes
from flagger.servers.web.review import ReviewRoutes, page_routes
from flagger.servers.web.routes import Problem, Route, json_response, openapi

_HEADERS = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}
_PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


class Web:
    def __init__(
        self,
        batcher: RequestBatcher,
        connections: Connections,
        listener: socket.socket,
        metrics: Metrics,
    ) -> None:
        self._daemon = batcher.daemon
        self._connections = connections
        self._metrics = metrics
        self._access = Access(batcher.daemon, listener)
        self._review = ReviewRoutes(batcher, metrics.volume)
        self._api = [
            *message_routes(batcher),
            *self._review.routes,
            Route("GET", "/healthz", self._health, Needs.NOTHING),
            Route("GET", "/readyz", self._readiness, Needs.NOTHING),
            Route("GET", "/metrics", self._scrape, Needs.LOCALITY),
        ]
        document = Route("GET", "/openapi.json", self._document, Needs.LOCALITY)
        self._routes = {route.path: route for route in [*self._api, document, *page_routes()]}

    async def start(self) -> Callable[[], asyncio.Protocol]:
        self._keeping_up = asyncio.create_task(self._review.keep_up())
        return web.Server(self._handle, access_log=None, tcp_keepalive=False)

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        try:
            route, content = self._admitted(request), request.content
            async with self._connections.body(
                request.transport, content.read, None if route.takes else 0, content.is_eof()
            ) as body:
                response = await route.handler(request, body)
        except Exception as error:
            response = self._refuse(request, _as_refusal(error))
        response.headers.extend(_HEADERS)
        if request.path == "/":
            response.headers["Content-Security-Policy"] = _PAGE_POLICY
        return response

    def _admitted(self, request: web.BaseRequest) -> Route:
        route = self._routes.get(request.path)
        self._access.admit(request, route.needs if route else Needs.LOCALITY)
        if route is None:
            raise Refusal(404, "no such path; /openapi.json lists them")
        if request.method.replace("HEAD", "GET") != route.method:
            raise Refusal(405, f"{route.path} takes {route.method}")
        if (request.content_length or 0) > limits.MESSAGE_BYTES:
            raise too_large()
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        return route

    def _refuse(self, request: web.BaseRequest, refusal: Refusal) -> web.Response:
        if request.path != "/readyz":
            self._metrics.failure("request")
        reason = str(refusal).encode(errors="backslashreplace").decode()
        response = json_response(Problem(reason), refusal.status)
        if refusal.status == 401:
            # Only for the page should a browser ask by itself.
            scheme = "Basic" if request.path == "/" else "Bearer"
            response.headers["WWW-Authenticate"] = f'{scheme} realm="flagger"'
        if refusal.status == 405:
            response.headers["Allow"] = self._routes[request.path].method
        if not request.content.at_eof():
            response.force_close()
        return response

    async def _health(self, _request: web.BaseRequest, _body: bytes) -> web.Response:
        """The process answers."""
        return web.Response(text="ok\n")

    async def _readiness(self, _request: web.BaseRequest, _body: bytes) -> web.Response:
        """A model is loaded and messages can be delivered; 503 otherwise."""
        if reason := self._daemon.unready():
            raise Refusal(503, reason)
        return web.Response(text="ready\n")

    async def _scrape(self, _request: web.BaseRequest, _body: bytes) -> web.Response:
        """Metrics, in Prometheus's text format."""
        body = await asyncio.to_thread(self._metrics.render)
        kind = prometheus_client.CONTENT_TYPE_PLAIN_0_0_4
        return web.Response(body=body, headers={"Content-Type": kind})

    async def _document(self, _request: web.BaseRequest, _body: bytes) -> web.Response:
        return json_response(openapi(self._api))


def _as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, ConfigError | DataError | msgspec.ValidationError):
        return Refusal(422, str(error))
    if isinstance(error, HttpProcessingError | web.RequestPayloadError | ConnectionError):
        return Refusal(400, "the body is cut short or wrongly encoded")
    return own_fault(error)
