"""The routes that check and learn messages."""

import asyncio
import codecs
from typing import Any

import msgspec
from aiohttp import web

from flagger.config import Settings
from flagger.decode import limits
from flagger.decode.charsets import decode_labelled
from flagger.decode.json_text import MISSING, find_field, parse_json, record_text, text_message
from flagger.decode.labels import label_to_teach
from flagger.decode.mail import read_or_refuse
from flagger.decode.mime import charset_of
from flagger.errors import Unreadable
from flagger.message import EVERYONE, Message, Origin, user_name
from flagger.servers.batcher import Messages, RequestBatcher
from flagger.servers.connections import Refusal
from flagger.servers.web.access import Needs
from flagger.servers.web.routes import JSON, MAIL, Route, json_response
from flagger.state import store

_MOST_MESSAGES = 100_000
# Parsed, JSON can take thirty times its size.
_JSON_BYTES, _JSON_BRACKETS = 16 * limits.MIB, 1_000_000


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
    error: str | msgspec.UnsetType = msgspec.UNSET
    rule: str | msgspec.UnsetType = msgspec.UNSET
    correction: bool | msgspec.UnsetType = msgspec.UNSET


class Learned(msgspec.Struct):
    new: int
    moved: int
    known: int


def message_routes(batcher: RequestBatcher) -> list[Route]:
    async def check(request: web.BaseRequest, body: bytes) -> web.Response:
        """Judge a text, a list of texts or a raw mail. Nothing is queued, and no text is stored."""
        sent = _Sent(request, body, batcher.daemon.config.settings)
        answer = await batcher.ask("http", sent.messages, len(body), _user(request))
        records = b",".join([outcome.record for outcome in answer.outcomes])
        return json_response(b"[%s]" % records if sent.is_list else records)

    async def learn(request: web.BaseRequest, body: bytes) -> web.Response:
        """Correct the verdict of a text, a list of texts or a raw mail."""
        return json_response(await asyncio.to_thread(teach, request, body))

    def teach(request: web.BaseRequest, body: bytes) -> Learned:
        config, by_label = batcher.daemon.config, dict[str, list[Message]]()
        user, messages = (
            _user(request),
            _Sent(request, body, config.settings).messages(keep_raw=True),
        )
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


def json_body(body: bytes) -> Any:
    if len(body) > _JSON_BYTES:
        raise Refusal(413, str(limits.past_limit(_JSON_BYTES, "bytes of JSON")))
    if len(body) > _JSON_BRACKETS and body.count(b"[") + body.count(b"{") > _JSON_BRACKETS:
        raise Refusal(413, str(limits.past_limit(_JSON_BRACKETS, "opening brackets")))
    try:
        return parse_json(body)
    except Unreadable as error:
        raise Refusal(400, str(error)) from None


class _Sent:
    """The messages in a request's body."""

    def __init__(self, request: web.BaseRequest, body: bytes, settings: Settings) -> None:
        kind, _, self._parameters = request.headers.get("Content-Type", "").partition(";")
        self._kind = kind.strip().lower()
        self._body = body
        self._fields = settings.text_fields
        self.is_list = False

    def messages(self, keep_raw: bool = False) -> Messages:
        body = self._body.removeprefix(codecs.BOM_UTF8)
        if not body:
            raise Refusal(400, 'the body is empty; send {"text": "..."} or a mail')
        if self._kind.startswith("multipart/form"):
            raise Refusal(415, "send the mail itself as the body, and not a form")
        # curl calls anything a form unless it is told otherwise.
        is_untyped = self._kind not in (MAIL, "text/plain")
        if not (self._kind.endswith("json") or (is_untyped and body.startswith((b"{", b"[")))):
            if self._kind == "text/plain" and (charset := charset_of(self._parameters)):
                body = decode_labelled(body, charset).encode(errors="replace")
            return [read_or_refuse(body, keep_raw)]
        sent = json_body(body)
        self.is_list = isinstance(sent, list)
        if self.is_list and len(sent) > _MOST_MESSAGES:
            raise Refusal(413, str(limits.past_limit(_MOST_MESSAGES, "messages in a request")))
        messages = list(map(self._message, sent if self.is_list else [sent]))
        if not self.is_list and isinstance(messages[0], Unreadable):
            raise Refusal(422, str(messages[0]))
        return messages

    def _message(self, record: Any) -> Message | Unreadable:
        # `text` is what the API promises, whichever fields the config names.
        has_fields = any(find_field(record, field) is not MISSING for field in self._fields)
        try:
            text = record_text(record, self._fields if has_fields else ())
            return text_message(text, Origin(record=record))
        except Unreadable as error:
            return error
