"""The messages in a request's body. Worker processes load this, so it imports only the decoder."""

import codecs
import re
from typing import Any

from flagger.decode import limits
from flagger.decode.charsets import decode_labelled
from flagger.decode.files import read_bytes
from flagger.decode.json_text import parse_json, record_message
from flagger.decode.mime import charset_of
from flagger.decode.options import ReadOptions
from flagger.errors import Refusal, Unreadable
from flagger.message import Message

JSON, MAIL = "application/json", "message/rfc822"

_MOST_MESSAGES = 100_000
# Parsed, JSON can take thirty times its size.
_JSON_BYTES, _JSON_BRACKETS = 16 * limits.MIB, 1_000_000
_LIST_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*+\[")


def json_body(body: bytes) -> Any:
    """Parse a body as JSON, or refuse the request."""
    if len(body) > _JSON_BYTES:
        raise Refusal(413, str(limits.past_limit(_JSON_BYTES, "bytes of JSON")))
    if len(body) > _JSON_BRACKETS and body.count(b"[") + body.count(b"{") > _JSON_BRACKETS:
        raise Refusal(413, str(limits.past_limit(_JSON_BRACKETS, "opening brackets")))
    try:
        return parse_json(body)
    except Unreadable as error:
        raise Refusal(400, str(error)) from None


def is_list(body: bytes, content_type: str) -> bool:
    """Tell whether a body is a JSON list, whose answer is a list too."""
    return bool(_LIST_START.match(body)) and _is_json(body, content_type)


def read_body(
    body: bytes, content_type: str, options: ReadOptions, keep_raw: bool = False
) -> list[Message | Unreadable]:
    """Return the messages of a body: a record, a list of records, a mail or a text."""
    body, kind = body.removeprefix(codecs.BOM_UTF8), _kind(content_type)
    if not body:
        raise Refusal(400, 'the body is empty; send {"text": "..."} or a mail')
    if kind.startswith("multipart/form"):
        raise Refusal(415, "send the mail itself as the body, and not a form")
    if not _is_json(body, content_type):
        if kind == "text/plain" and (charset := charset_of(content_type)):
            body = decode_labelled(body, charset).encode(errors="replace")
        return [read_bytes(body, keep_raw)]
    sent = json_body(body)
    if not isinstance(sent, list):
        if isinstance(message := _message(sent, options), Unreadable):
            raise Refusal(422, str(message))
        return [message]
    if len(sent) > _MOST_MESSAGES:
        raise Refusal(413, str(limits.past_limit(_MOST_MESSAGES, "messages in a request")))
    return [_message(record, options) for record in sent]


def _kind(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def _is_json(body: bytes, content_type: str) -> bool:
    # curl calls anything a form unless it is told otherwise.
    kind, start = _kind(content_type), body[:4].removeprefix(codecs.BOM_UTF8)[:1]
    return kind.endswith("json") or (kind not in (MAIL, "text/plain") and start in (b"{", b"["))


def _message(record: Any, options: ReadOptions) -> Message | Unreadable:
    try:
        return record_message(record, options)
    except Unreadable as error:
        return error
