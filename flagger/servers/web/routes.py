"""What a route is, and the OpenAPI document that follows from the routes."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from importlib.metadata import version
from typing import Any, NamedTuple

import msgspec
from aiohttp import web

from flagger.servers.web.access import Needs
from flagger.servers.web.bodies import JSON

Handler = Callable[[web.BaseRequest, bytes], Awaitable[web.Response]]


class Route(NamedTuple):
    method: str
    path: str
    handler: Handler
    """Gets the request and its body. Its docstring describes the route."""
    needs: Needs
    takes: Mapping[str, Any] = {}
    """The type of the body, by content type."""
    gives: Any = None
    """The type of a JSON answer."""
    query: Mapping[str, str] = {}
    """What each parameter means."""


class Problem(msgspec.Struct):
    error: str


def json_response(value: Any, status: int = 200) -> web.Response:
    body = value if isinstance(value, bytes) else msgspec.json.encode(value)
    return web.Response(body=body + b"\n", status=status, content_type=JSON)


def openapi(routes: Sequence[Route]) -> dict[str, Any]:
    schemas: dict[str, Any] = {}

    def content(types: Mapping[str, Any]) -> dict[str, Any]:
        template = "#/components/schemas/{name}"
        found, components = msgspec.json.schema_components(types.values(), ref_template=template)
        schemas.update(components)
        return {"content": {kind: {"schema": s} for kind, s in zip(types, found, strict=True)}}

    def operation(route: Route) -> dict[str, Any]:
        answer = content({JSON: route.gives} if route.gives else {"text/plain": str})
        described = {
            "description": f"{inspect.getdoc(route.handler)}\n\n{route.needs.value}",
            "parameters": [
                {"name": name, "in": "query", "description": meaning, "schema": {"type": "string"}}
                for name, meaning in route.query.items()
            ],
            "security": [{"token": []}, *([] if route.needs is Needs.TOKEN else [{}])],
            "responses": {
                "200": {"description": "Done", **answer},
                "default": {"description": "Refused", **content({JSON: Problem})},
            },
        }
        body = {"requestBody": {"required": True, **content(route.takes)}}
        return described | (body if route.takes else {})

    return {
        "openapi": "3.1.0",
        "info": {"title": "flagger", "version": version("flagger")},
        "paths": {route.path: {route.method.lower(): operation(route)} for route in routes},
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }
