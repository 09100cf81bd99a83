"""Parses JSON, and finds the text in a record. No other code turns JSON into text."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import msgspec

from flagger.decode import limits
from flagger.decode.log_records import MARKS, log_text
from flagger.decode.options import ReadOptions
from flagger.errors import Unreadable
from flagger.message import NO_ORIGIN, Message, Origin
lazy from flagger.decode.html import read_html

TEXT_NAMES = (
    *("text", "message", "body", "content", "msg", "document", "comment", "sms", "tweet"),
    *("review", "sentence", "email", "mail", "v2", "내용", "본문", "메시지", "텍스트", "문장"),
)
_FIELD_NAMES = (
    *(name for name in TEXT_NAMES if name not in ("email", "mail")),  # in a record, addresses
    *("caption", "contents", "edited_message", "channel_post", "edited_channel_post"),
)
MISSING: Any = object()

_SUBJECTS = frozenset(("subject", "Subject", "SUBJECT"))
_LEVELS = dict(zip("01234", ("emerg", "alert", "crit", "error", "warning"), strict=True))
_STRING_OR_NOT_FINITE = re.compile(rb'("[^"\\]*+(?>(?:\\.[^"\\]*+)*)")|NaN|-?Infinity')
_TOO_SHORT_TO_NEST = 2 * limits.JSON_DEPTH
_LIST_DEPTH = 5  # Telegram's export of every chat has its messages at 3
_IN_EVERY_VERDICT = frozenset(("verdict", "score", "model", "message"))
_VERDICT_MEMBERS = _IN_EVERY_VERDICT | {"error", "rule", "correction", "reviewed", "repeats"}
_VERDICT_MEMBERS |= {"labels", "scores", "burst", "continues", "surge", "silence", "ids", "authors"}
# Only tags that cannot hide what they enclose. Any other `<` is a character that someone typed.
_ELEMENTS = """a abbr article b big blockquote body br center cite code dd del div dl dt em
    figcaption figure font h[1-6] hr html i img ins kbd li mark mx-reply ol p pre s section small
    span strike strong sub sup table tbody td tfoot th thead tr tt u ul wbr"""
_TAG = re.compile(
    rf"<(?=[a-z/])(/?(?:{'|'.join(_ELEMENTS.split())}))(?![\w-])"
    r"""((?:\s++[\w:-]++=(?:"[^"<]*+"|'[^'<]*+'|[^\s"'<>]++)){0,30})\s*+/?>""",
    re.IGNORECASE | re.ASCII,
)
_SIGN_OF_HTML = re.compile(r"</[a-z][\w-]{0,9}>|<br ?/?>", re.IGNORECASE)
_WORDS_IN_VALUE = re.compile(r"""(?<=["'\s])[^\W\d_]++[,.!?]*+(?: ++[^\W\d_]++[,.!?]*+){1,999}""")
_MARKUP_WORDS = re.compile(r"\b(?:mention|hashtag|no(?:follow|opener|referrer)|ugc)\b")
_decode = msgspec.json.Decoder().decode


def parse_json(line: bytes) -> Any:
    try:
        try:
            record = _decode(line)
        except msgspec.DecodeError, UnicodeError:
            # Slower, but it takes lone surrogates and numbers of any size, as other programs do.
            record = json.loads(line.decode(), parse_int=_integer)
    except json.JSONDecodeError as error:
        row = f"line {error.lineno}, " * (error.lineno > 1)
        cause = f"{error.msg} at {row}column {error.colno}" if line.strip() else "the line is blank"
        raise Unreadable(f"not JSON: {cause}") from None
    except UnicodeError:
        raise Unreadable("not JSON: not UTF-8") from None
    except RecursionError:
        raise limits.past_limit(limits.JSON_DEPTH, "nested JSON levels") from None
    if _may_be_too_deep(line):
        limits.enforce(_depth(record), limits.JSON_DEPTH, "nested JSON levels")
    return record


def _integer(digits: str) -> int | float:
    # Python refuses the longest, whose conversion takes quadratic time.
    return int(digits) if len(digits) < 600 else float(digits)


def parse_each(lines: list[bytes]) -> tuple[list[Any], dict[int, bytes]]:
    """A record for each line, or else the Unreadable that says why not, and the lines it mended.

    In those, Python's NaN and Infinity are null, or one such record could stop a consumer.
    """
    if not any(map(_may_be_too_deep, [line for line in lines if len(line) > _TOO_SHORT_TO_NEST])):
        with contextlib.suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            return list(map(_decode, lines)), {}
    records, mended = [], {}
    for row, line in enumerate(lines):
        try:
            records.append(parse_json(line))
        except Unreadable as error:
            records.append(error.with_traceback(None))
            continue
        if b"NaN" in line or b"Infinity" in line:
            mended[row] = _STRING_OR_NOT_FINITE.sub(lambda found: found[1] or b"null", line)
    return records, mended


def _may_be_too_deep(line: bytes) -> bool:
    is_long = len(line) > _TOO_SHORT_TO_NEST
    return is_long and line.count(b"[") + line.count(b"{") > limits.JSON_DEPTH


def _depth(record: Any) -> int:
    depth, level = 0, [record]
    while containers := [value for value in level if isinstance(value, dict | list)]:
        depth += 1
        level = [
            child
            for value in containers
            for child in (value.values() if isinstance(value, dict) else value)
        ]
    return depth


def find_field(record: Any, path: str) -> Any:
    """The value at a key, or at a dotted path such as `event.text` or `parts.0.text`."""
    if isinstance(record, dict) and path in record:
        return record[path]
    key, dot, rest = path.partition(".")
    if isinstance(record, list) and key.isdecimal() and int(key) < len(record):
        return find_field(record[int(key)], rest) if dot else record[int(key)]
    if isinstance(record, dict) and dot and key in record:
        return find_field(record[key], rest)
    return MISSING


def record_text(record: Any, fields: Sequence[str] = ()) -> bytes:
    """Return the text of a JSON record, or raise Unreadable.

    That is the named fields joined, or else `text`. With none named it is the subject and the
    first usual text field. A verdict record reads as the message that it wraps.
    """
    if type(record) is not dict:
        is_plain = type(record) is not list or not fields
        return _as_text(record, is_field=False) if is_plain else _named_text(record, fields)
    if "verdict" in record and (inner := unwrapped(record, fields)) is not record:
        if type(inner) is dict and not _named_values(inner, fields):
            fields = [path.removeprefix("message.") for path in fields]
        return record_text(inner, fields)
    if not (fields or MARKS.isdisjoint(record)) and (logged := _logged_text(record)) is not None:
        return logged.encode("utf-8", "replace")
    text = record.get(fields[0] if fields else "text")
    is_all = len(fields) == 1 if fields else _SUBJECTS.isdisjoint(record)
    if text and is_all and type(text) is str and "<" not in text:
        return text.encode("utf-8", "replace")
    if fields:
        return _named_text(record, fields)
    if "MESSAGE" in record and not text and (is_all or "__CURSOR" in record):
        return _journal_text(record)
    text_keys, subject_key = _usual_keys(*record)
    if not text_keys:
        raise Unreadable("no text field: expected text, message or body; or pass --text-field")
    for key in text_keys:
        if value := record[key]:
            break
    else:
        value = record[text_keys[0]]
    body = record_text(value) if type(value) is dict else _as_text(value)
    subject = record.get(subject_key)
    return _as_text(subject) + b"\n" + body if type(subject) is str else body


def unwrapped(record: Any, fields: Sequence[str] = ()) -> Any:
    """Return the record that rules see: of a verdict record, the message that it wraps.

    One that has a text of its own beside `message` only looks like a verdict record.
    """
    while type(record) is dict and record.keys() >= _IN_EVERY_VERDICT:
        rest = {key: record[key] for key in record.keys() - _VERDICT_MEMBERS}
        if rest and (_has_text(rest, fields) or not _SUBJECTS.isdisjoint(rest)):
            break
        record = record["message"]
    return record


def record_message(record: Any, options: ReadOptions) -> Message:
    """Return a JSON record as a message, or raise Unreadable."""
    fields = options.text_fields
    return text_message(record_text(record, fields), Origin(record=unwrapped(record, fields)))


def text_message(text: str | bytes, origin: Origin = NO_ORIGIN) -> Message:
    """Return a plain text as a message, or raise Unreadable if it is past the limit."""
    encoded = text.encode(errors="replace") if isinstance(text, str) else text
    limits.enforce(len(encoded), limits.TEXT_BYTES, "bytes of text")
    return Message(encoded, origin=origin)


def records_in(document: Any, fields: Sequence[str]) -> list[Any]:
    """Return the records of a whole JSON file: an array, a chat export, or one record."""
    top = document if type(document) is list else [document]
    return list(_listed_records(top, fields, _LIST_DEPTH)) or top


def _listed_records(items: list[Any], fields: Sequence[str], depth: int) -> Iterator[Any]:
    if any(type(item) is dict and item and _is_message(item, fields) for item in items):
        yield from items
        return
    for item in filter(None, items if depth else ()):
        if type(item) is dict and (key := _list_key(item, fields)):
            if _has_text(item, fields):
                yield {name: value for name, value in item.items() if name != key}
                item = {key: item[key]}
            if not any(type(inner) is dict and _list_key(inner, fields) for inner in item[key]):
                yield from item[key]  # even those with no text, which must not vanish
                item = {name: value for name, value in item.items() if name != key}
        for value in item.values() if type(item) is dict else [item]:
            if value and type(value) is list:
                yield from _listed_records(value, fields, depth - 1)
            elif value and type(value) is dict:
                yield from _listed_records([value], fields, depth - 1)


def _list_key(record: dict[str, Any], fields: Sequence[str]) -> str | None:
    """The member in which an export or an API's answer lists its messages."""
    if type(record.get("messages")) is list:
        return "messages"
    for key in "data", "items", "results":
        inner = record.get(key)
        if type(inner) is list and any(type(i) is dict and _has_text(i, fields) for i in inner):
            return key
    return None


def _is_message(record: dict[str, Any], fields: Sequence[str]) -> bool:
    return not _list_key(record, fields) and _has_text(record, fields)


def _has_text(record: dict[str, Any], fields: Sequence[str]) -> bool:
    return bool(_usual_keys(*record)[0] or (fields and _named_values(record, fields)))


def _named_values(record: Any, fields: Sequence[str]) -> list[Any]:
    return [value for path in fields if (value := find_field(record, path)) is not MISSING]


def _named_text(record: Any, fields: Sequence[str]) -> bytes:
    # `text` is what the HTTP API promises, whichever fields the config names.
    if not (values := _named_values(record, fields) or _named_values(record, ["text"])):
        raise Unreadable(f"no text field: looked for {', '.join(fields)}")
    return b"\n".join(map(_as_text, [value for value in values if value is not None] or values))


def _logged_text(record: dict[str, Any]) -> str | None:
    """A post or a ticket may have a `severity` too, but its text goes by another name."""
    text_keys, subject_key = _usual_keys(*record)
    is_logged = not subject_key and all(key.lower() in ("message", "msg") for key in text_keys)
    return log_text(record) if is_logged else None


def _journal_text(record: dict[str, Any]) -> bytes:
    """As syslog would have it, with the unit and any priority of warning or worse."""
    unit = str(record.get("_SYSTEMD_UNIT") or "").removesuffix(".service")
    program = str(record.get("SYSLOG_IDENTIFIER") or record.get("_COMM") or unit)
    words = [f"{program}:"] if program else []
    if unit and unit not in program.lower() and not unit.endswith(".scope"):
        words.append(f"({unit})")
    if level := _LEVELS.get(str(record.get("PRIORITY"))):
        words.append(f"<{level}>")
    text = _as_text(record["MESSAGE"], is_field=False)
    return " ".join([*words, ""]).encode(errors="replace") + text


@lru_cache(16)
def _usual_keys(*keys: str) -> tuple[list[str], str | None]:
    """Those that may hold the text, the likeliest first, and that of the subject."""
    by_name = {key.strip().lower(): key for key in keys}
    text_keys = [by_name[name] for name in _FIELD_NAMES if name in by_name]
    return text_keys, next(filter(_SUBJECTS.__contains__, keys), None)


def _as_text(value: Any, is_field: bool = True) -> bytes:
    """Only a field may hold HTML: a log line or a bare string is plain."""
    if isinstance(value, str):
        is_html = is_field and "<" in value and _SIGN_OF_HTML.search(value)
        return (_without_markup(value) if is_html else value).encode("utf-8", "replace")
    if value is None:
        raise Unreadable("the text is null; if this is journalctl's output, pass it --all")
    if isinstance(value, list):
        if all(type(item) is int and 0 <= item < 256 for item in value):
            return bytes(value)  # how journald writes unprintable text
        if all(type(item) is str for item in value):
            return _as_text("\n".join(value), is_field)
        if any(type(item) is dict and "text" in item for item in value):
            return b"".join(map(_run_text, value))
        return b"\n".join([_as_text(item, is_field=False) for item in value])
    if type(value) in (int, float):
        return str(value).encode()
    raise Unreadable("the text is not a string; name the right field with --text-field")


def _run_text(run: Any) -> bytes:
    """Telegram cuts a text wherever its style changes. Parts of type `text` are paragraphs."""
    if type(run) is not dict:
        return _as_text(run, is_field=False)
    return _as_text(run.get("text") or "", is_field=False) + b"\n" * (run.get("type") == "text")


def _without_markup(text: str) -> str:
    """A platform may show the markup as typed, so nothing in it is allowed to hide words."""

    pieces = _TAG.split(text)
    if len(pieces) == 1:
        return text
    attributes = "".join(pieces[2::3])
    pieces[0::3] = [piece.replace("<", "&lt;") for piece in pieces[0::3]]
    pieces[1::3] = map("<{}>".format, pieces[1::3])
    del pieces[2::3]
    try:
        shown = read_html("".join(pieces)).text.strip()
    except Unreadable:
        return text
    if not attributes:
        return shown
    return "\n".join([shown, *_WORDS_IN_VALUE.findall(_MARKUP_WORDS.sub("-", attributes))])
