"""The review page, and the routes behind it."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import web

from flagger.decode.files import read_bytes
from flagger.servers.batcher import RequestBatcher
from flagger.servers.connections import own_fault
from flagger.servers.review.cards import Card, cards
from flagger.servers.review.listing import View
from flagger.servers.review.review import (
    Cards,
    Decided,
    Decision,
    History,
    Overview,
    Page,
    Restored,
    Review,
)
from flagger.servers.web.access import Needs
from flagger.servers.web.bodies import JSON, json_body
from flagger.servers.web.messages import Text
from flagger.servers.web.routes import Route, json_response
from flagger.state.volume import Volume

_PAGE = Path(__file__).parents[1] / "review" / "page"
_CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
# The index keeps up closely while somebody is reviewing, and otherwise now and then.
_BUSY_SECONDS, _IDLE_SECONDS = 1, 60
_PARAMETERS = {
    "queue": "The queue's name. With none, all that waits is listed, or all that a search finds",
    "search": "An id, or words that the message has",
    "after": "The `next` of the page before",
    "grouped": "With 1, near-copies are one card",
    "order": "With `useful`, the cards that would teach the model most, as one page",
    "partial": "With 1, the answer does not wait until the index holds every message",
}


class Undo(msgspec.Struct):
    undo: str


def page_routes() -> list[Route]:
    """Return a route for each of the page's files."""

    def route(file: Path) -> Route:
        content, kind = file.read_bytes(), _CONTENT_TYPES[file.suffix]

        async def send(_request: web.BaseRequest, _body: bytes) -> web.Response:
            return web.Response(body=content, content_type=kind, charset="utf-8")

        return Route("GET", "/" + file.name.removesuffix("index.html"), send, Needs.LOCALITY)

    return [route(file) for file in _PAGE.iterdir() if file.suffix in _CONTENT_TYPES]


class ReviewRoutes:
    """Hands each request to the review's thread."""

    def __init__(self, batcher: RequestBatcher, volume: Volume) -> None:
        self._batcher, self._volume = batcher, volume
        self._review, self._thread = Review(batcher.daemon, volume), ThreadPoolExecutor(1)
        self._last_asked = -float(_IDLE_SECONDS)
        self.routes = [
            Route("GET", "/v1/queues", self._queues, Needs.TOKEN, gives=Overview),
            Route("GET", "/v1/messages", self._messages, Needs.TOKEN, {}, Page, _PARAMETERS),
            Route("GET", "/v1/history", self._history, Needs.TOKEN, gives=History),
            Route("POST", "/v1/standing", self._standing, Needs.TOKEN, {JSON: Cards}, Page),
            Route("POST", "/v1/explain", self._explain, Needs.TOKEN, {JSON: Text}, Card),
            Route("POST", "/v1/decide", self._decide, Needs.TOKEN, {JSON: Decision}, Decided),
            Route("POST", "/v1/undo", self._undo, Needs.TOKEN, {JSON: Undo}, Restored),
        ]

    async def keep_up(self) -> None:
        """Keep the index and the daily counts current, between requests."""
        loop, last_round = asyncio.get_running_loop(), time.monotonic()
        while True:
            await asyncio.sleep(_BUSY_SECONDS)
            now = time.monotonic()
            if now - self._last_asked < _IDLE_SECONDS or now - last_round > _IDLE_SECONDS:
                last_round = now
                try:
                    await loop.run_in_executor(self._thread, self._volume.save)
                    while await loop.run_in_executor(self._thread, self._review.keep_up):
                        pass
                except Exception as error:
                    own_fault(error)
                    await asyncio.sleep(_IDLE_SECONDS)

    async def _answer(self, work: Callable[..., Any], *arguments: Any) -> web.Response:
        self._last_asked, loop = time.monotonic(), asyncio.get_running_loop()
        return json_response(await loop.run_in_executor(self._thread, work, *arguments))

    async def _queues(self, _request: web.BaseRequest, _body: bytes) -> web.Response:
        """The queues that can be reviewed: unsure, and one for each label."""
        return await self._answer(self._review.overview)

    async def _messages(self, request: web.BaseRequest, _body: bytes) -> web.Response:
        """A page of messages, the latest to arrive first."""
        queue, search, after, grouped, order, partial = (
            request.query.get(name, "") for name in _PARAMETERS
        )
        view = View(queue=queue, search=search, grouped=grouped == "1")
        return await self._answer(self._review.page, view, after, order == "useful", partial == "1")

    async def _history(self, _request: web.BaseRequest, _body: bytes) -> web.Response:
        """Verdicts and corrections on each of the last days, and the last retrain."""
        return await self._answer(self._review.history)

    async def _standing(self, _request: web.BaseRequest, body: bytes) -> web.Response:
        """Which of these cards nobody has decided or taken, and how many copies each has now."""
        return await self._answer(self._review.copies, msgspec.convert(json_body(body), Cards))

    async def _explain(self, _request: web.BaseRequest, body: bytes) -> web.Response:
        """Judge a text or a pasted mail, and show which words decided."""
        text = msgspec.convert(json_body(body), Text).text.encode(errors="replace")
        message = await self._batcher.read(partial(read_bytes, text), len(text))
        return await self._answer(lambda: cards(self._batcher.daemon.current(), [message])[0])

    async def _decide(self, _request: web.BaseRequest, body: bytes) -> web.Response:
        """Record the true label of queued messages, or clean, and move them there."""
        return await self._answer(self._review.decide, msgspec.convert(json_body(body), Decision))

    async def _undo(self, _request: web.BaseRequest, body: bytes) -> web.Response:
        """Take a decision back: the moves and the corrections."""
        return await self._answer(self._review.undo, msgspec.convert(json_body(body), Undo).undo)
