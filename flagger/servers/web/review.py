"""The review page, and the routes behind it."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import web

from flagger.decode.files import read_bytes
from flagger.errors import Refusal
from flagger.message import CLEAN
from flagger.servers.batcher import RequestBatcher
from flagger.servers.review.cards import Card, cards
from flagger.servers.review.decisions import Decisions
from flagger.servers.review.listing import Listings
from flagger.servers.web.access import Needs
from flagger.servers.web.bodies import JSON, json_body
from flagger.servers.web.messages import Text
from flagger.servers.web.routes import Route, json_response

_PAGE = Path(__file__).parents[1] / "review" / "page"
_FILES = {
    "/": ("index.html", "text/html"),
    "/review.css": ("review.css", "text/css"),
    "/review.js": ("review.js", "text/javascript"),
}


class Overview(msgspec.Struct):
    queues: dict[str, int]
    """How many messages wait in each."""
    labels: list[str]
    model: str


class Page(msgspec.Struct):
    messages: list[Card]
    next: str | None
    """While this is set there may be more, even after an empty page."""


class Decision(msgspec.Struct):
    queue: str
    id: str
    label: str


class Undo(msgspec.Struct):
    undo: str


class Restored(msgspec.Struct):
    queue: str
    id: str


def page_routes() -> list[Route]:
    def route(path: str, name: str, kind: str) -> Route:
        content = (_PAGE / name).read_bytes()

        async def send(_request: web.BaseRequest, _body: bytes) -> web.Response:
            return web.Response(body=content, content_type=kind, charset="utf-8")

        return Route("GET", path, send, Needs.LOCALITY)

    return [route(path, *file) for path, file in _FILES.items()]


def review_routes(batcher: RequestBatcher) -> list[Route]:
    """Return the routes behind the review page."""
    daemon = batcher.daemon
    listings, decisions = Listings(daemon), Decisions(daemon)
    thread = ThreadPoolExecutor(1)  # so that no listing sees a move half done

    async def answer(work: Callable[[], Any]) -> web.Response:
        return json_response(await asyncio.get_running_loop().run_in_executor(thread, work))

    async def queues(_request: web.BaseRequest, _body: bytes) -> web.Response:
        """The queues that can be reviewed: unsure, and one for each label."""
        return await answer(
            lambda: Overview(
                listings.counts(), listings.labels(), daemon.current().model.metadata.id
            )
        )

    async def messages(request: web.BaseRequest, _body: bytes) -> web.Response:
        """A page of one queue's messages, the newest first."""
        queue, search, after = (request.query.get(name, "") for name in parameters)

        def page() -> Page:
            found, cursor = listings[queue].page(search, after)
            return Page(cards(daemon.current(), found), cursor)

        return await answer(page)

    async def explain(_request: web.BaseRequest, body: bytes) -> web.Response:
        """Judge a text or a pasted mail, and show which words decided."""
        text = msgspec.convert(json_body(body), Text).text.encode(errors="replace")
        message = await batcher.read(partial(read_bytes, text), len(text))
        return await answer(lambda: cards(daemon.current(), [("", 0, message)])[0])

    async def decide(_request: web.BaseRequest, body: bytes) -> web.Response:
        """Record a queued message's true label, or clean, and move it there."""
        asked = msgspec.convert(json_body(body), Decision)

        def move() -> Undo:
            if asked.label not in (labels := (CLEAN, *listings.labels())):
                raise Refusal(422, f"the label must be one of {', '.join(labels)}")
            return Undo(decisions.decide(listings[asked.queue], asked.id, asked.label))

        return await answer(move)

    async def undo(_request: web.BaseRequest, body: bytes) -> web.Response:
        """Take a decision back: the move and the correction."""
        ticket = msgspec.convert(json_body(body), Undo).undo
        return await answer(lambda: Restored(*decisions.undo(ticket)))

    parameters = {
        "queue": "The queue's name",
        "search": "An id, or text that the message holds",
        "after": "The `next` of the page before",
    }
    return [
        Route("GET", "/v1/queues", queues, Needs.TOKEN, gives=Overview),
        Route("GET", "/v1/messages", messages, Needs.TOKEN, gives=Page, query=parameters),
        Route("POST", "/v1/explain", explain, Needs.TOKEN, {JSON: Text}, Card),
        Route("POST", "/v1/decide", decide, Needs.TOKEN, {JSON: Decision}, Undo),
        Route("POST", "/v1/undo", undo, Needs.TOKEN, {JSON: Undo}, Restored),
    ]
