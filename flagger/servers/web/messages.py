"""The routes that check and learn messages."""

import asyncio
import time
from functools import partial

import msgspec
from aiohttp import web

from flagger.decode.json_text import MISSING, find_field
from flagger.decode.labels import label_to_teach
from flagger.errors import Refusal
from flagger.message import EVERYONE, Message, user_name
from flagger.servers.batcher import Messages, RequestBatcher, weight
from flagger.servers.web.access import Needs
from flagger.servers.web.bodies import JSON, MAIL, is_list, read_body
from flagger.servers.web.routes import Route, json_response
from flagger.state import store


class Text(msgspec.Struct):
    """Other members are allowed, and rules can match them."""

    text: str


class Example(msgspec.Struct):
    text: str
    label: str


class Verdict(msgspec.Struct):
    verdict: str
    score: float | None
    model: str
    scores: dict[str, float] | msgspec.UnsetType = msgspec.UNSET
    labels: list[str] | msgspec.UnsetType = msgspec.UNSET
    error: str | msgspec.UnsetType = msgspec.UNSET
    rule: str | msgspec.UnsetType = msgspec.UNSET
    correction: bool | msgspec.UnsetType = msgspec.UNSET


class Learned(msgspec.Struct):
    new: int
    moved: int
    known: int


def message_routes(batcher: RequestBatcher) -> list[Route]:
    """Return the routes that check and learn."""

    async def read(request: web.BaseRequest, body: bytes, keep_raw: bool) -> Messages:
        options = batcher.daemon.config.settings.read_options
        reading = partial(read_body, body, _content_type(request), options, keep_raw)
        return await batcher.read(reading, weight(body))

    async def check(request: web.BaseRequest, body: bytes) -> web.Response:
        """Judge a text, a list of texts or a raw mail. Nothing is queued, and no text is stored."""
        started, user = time.perf_counter(), _user(request)
        messages = await read(request, body, keep_raw=False)
        answer = await batcher.ask("http", messages, weight(body), user, started)
        records = b",".join([verdict.record for verdict in answer.verdicts])
        return json_response(
            b"[%s]" % records if is_list(body, _content_type(request)) else records
        )

    async def learn(request: web.BaseRequest, body: bytes) -> web.Response:
        """Correct the verdict of a text, a list of texts or a raw mail."""
        messages = await read(request, body, keep_raw=True)
        return json_response(await asyncio.to_thread(teach, request, messages))

    def teach(request: web.BaseRequest, messages: Messages) -> Learned:
        config, user, by_label = batcher.daemon.config, _user(request), dict[str, list[Message]]()
        for number, sent in enumerate(messages, 1):
            message = store.teachable(sent, f"message {number}")
            label = find_field(message.origin.record, "label")
            if (label := request.query.get("label") if label is MISSING else label) is None:
                raise Refusal(422, f'message {number} has no label: give "label" or ?label=')
            by_label.setdefault(label_to_teach(str(label)), []).append(message)
        counts = [store.learn(config.examples, *group, user).values() for group in by_label.items()]
        return Learned(*map(sum, zip([0, 0, 0], *counts, strict=True)))

    texts = {JSON: Text | list[Text], MAIL: str}
    examples = {JSON: Example | list[Example], MAIL: str}
    user = {"user": "Whose messages they are. Without it, corrections are everyone's"}
    label = {"label": "For a raw mail: clean, spam or another label"}
    return [
        Route("POST", "/v1/check", check, Needs.LOCALITY, texts, Verdict | list[Verdict], user),
        Route("POST", "/v1/learn", learn, Needs.TOKEN, examples, Learned, label | user),
    ]


def _user(request: web.BaseRequest) -> str:
    # Not a member of the JSON, where "user" is often a post's author.
    return user_name(request.query["user"]) if "user" in request.query else EVERYONE


def _content_type(request: web.BaseRequest) -> str:
    return request.headers.get("Content-Type", "")
