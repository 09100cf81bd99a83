"""Turns a mail or text file into a message.

Only the headers in MAIL_FIELDS are read, so no date and no mark left by a filter or mail client
can become a feature.
"""

import codecs
import re

from flagger.decode import limits
from flagger.decode.charsets import decode_saved
from flagger.decode.html import read_html
from flagger.decode.mime import Headers, Part, header_text, parse_mail, subject_of
from flagger.errors import Unreadable
from flagger.message import FIRST_FIELD_TAG, MAIL_FIELDS, Message, Origin

_FIELD_CHARS = 2000
_TAGS = {name: chr(FIRST_FIELD_TAG + index) for index, name in enumerate(MAIL_FIELDS)}
_PLAIN_HEADERS = tuple(
    (name, tag)
    for name, tag in _TAGS.items()
    if name not in ("subject", "message-id", "received", "link", "part")
)

_ENVELOPE = re.compile(rb">?From (?:\S+ [^\n]*\d:\d\d[^\n]*|\S*\r?|\S+@[^\n]*)\n")
_KNOWN_NAME = (
    rb"(?:received|return-path|delivered-to|from|to|cc|subject|date|message-id|mime-version"
    rb"|content-[a-z-]+|reply-to|x-[a-z-]+)[ \t]*:"
)
# Groups are atomic and never possessive, which Python before 3.11.5 matches wrongly. Each repeat
# then takes memory, so there are no more than a header within the limit can need.
_REPEATS = b"{0,%d}" % (limits.HEADER_BYTES // 2)
_REST_OF_HEADER = rb"[^\n]*+\n(?>(?:[ \t][^\n]*+\n)%s)" % _REPEATS
_ANY_NAME = rb"[!-9;-~]++[ \t]*:"
# A header that mail has, and after it another header or the blank line.
_HEADER_BLOCK = re.compile(
    rb"(?>(?:(?!%s)%s%s)%s)" % (_KNOWN_NAME, _ANY_NAME, _REST_OF_HEADER, _REPEATS)
    + rb"(?:%s%s(?:%s|\r?\n)" % (_KNOWN_NAME, _REST_OF_HEADER, _ANY_NAME)
    + rb"|(?:received|return-path|message-id|mime-version|content-type):)",
    re.IGNORECASE,
)
# Without either of these, lines such as `From: Prize Dept` are a note and not a header.
_BODY_OR_TRANSPORT = re.compile(
    rb"\n\r?\n|^(?:received|return-path|message-id|mime-version|content-type):", re.I | re.M
)
_MARK_WORDS = "spam", "junk", "bulk", "스팸"
_MARK = rf"(?:(?:possible|probable|probably|suspected|likely) )?(?:{'|'.join(_MARK_WORDS)})"
_SUBJECT_MARK = re.compile(
    rf"(?:[\[{{(<]|\*{{1,9}}) ?{_MARK}[ ?!:=(\d.)%/*-]{{0,20}}(?:[\]}})>]|\*)[*\]]*+:? *"
    rf"|^{_MARK}: *",
    re.IGNORECASE,
)
_FILTERS = ("amavis", "spamassassin", "spamd", "scanner", "barracuda", "dspam", "flagger")
_HOST = re.compile(r"\s*+(?:https?:)?//(?:[^/?#@]*+@)?([^/?#:\s]+)", re.IGNORECASE)


def mail_start(raw: bytes) -> int | None:
    """Where the headers begin, after any mbox envelope. None if this is not a mail."""
    start = 3 if raw.startswith(codecs.BOM_UTF8) else 0
    if envelope := _ENVELOPE.match(raw, start, 1000):
        start = envelope.end()
    is_mail = _HEADER_BLOCK.match(raw, start) and _BODY_OR_TRANSPORT.search(raw)
    return start if is_mail else None


def read_message(raw: bytes, keep_raw: bool = False) -> Message:
    """Read a whole file. Raises Unreadable, and nothing else, on bad input.

    With `keep_raw` a mail holds on to its bytes, so that a correction can store them.
    """
    limits.enforce(len(raw), limits.MESSAGE_BYTES, "message bytes")
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raw = decode_saved(raw).encode()
    if (start := mail_start(raw)) is None:
        limits.enforce(len(raw), limits.TEXT_BYTES, "bytes of text")
        return Message(decode_saved(raw).encode())
    try:
        return _read_mail(raw[start:], keep_raw)
    except Unreadable:
        raise
    except Exception as error:
        # Only the type is named: a parser's own words may quote the mail.
        raise Unreadable(f"the mail parser gave up with {type(error).__name__}") from error


def read_or_refuse(raw: bytes, keep_raw: bool = False) -> Message | Unreadable:
    try:
        return read_message(raw, keep_raw)
    except Unreadable as error:
        return error


def _read_mail(raw: bytes, keep_raw: bool) -> Message:
    headers, parts = parse_mail(raw)
    subject = subject_of(headers, parts, raw)
    if any(map(subject.lower().__contains__, _MARK_WORDS)):
        subject = _SUBJECT_MARK.sub("", subject)
    body, others, links = _read_parts(parts)
    text = f"{subject}\n{body}".encode(errors="replace")
    readings = tuple(f"{subject}\n{other}".encode(errors="replace") for other in others)
    limits.enforce(len(text) + sum(map(len, readings)), limits.TEXT_BYTES, "bytes of text")
    targets = links + [part.filename for part in parts if part.filename]
    origin = Origin(headers, targets, raw=raw if keep_raw else b"")
    return Message(text, _fields(headers, subject, links, parts), readings, origin)


def _read_parts(parts: list[Part]) -> tuple[str, list[str], list[str]]:
    """The body as a mail client shows it, the other texts in the mail, and its links."""
    shown, unshown, hidden, attached = [], [], [], []
    links: list[str] = []
    with_html = {p.alternative for p in parts if p.alternative and p.content_type == "text/html"}
    tags = 0
    for part in parts:
        if part.text is None:
            continue
        text = part.text[: limits.ATTACHED_CHARS] if part.is_attachment else part.text
        is_html = part.content_type == "text/html"
        if is_html:
            tags += text.count("<")
            limits.enforce(tags, limits.HTML_TAGS, "HTML tags")
            page = read_html(text)
            text = page.text
            links += page.links
            # In case we are wrong about what is hidden. A preview line is too short to matter.
            if 2 * len(page.hidden) > len(text.strip()):
                hidden.append(page.hidden)
        if part.is_attachment:
            attached.append(text)
        elif part.alternative in with_html and not is_html:
            unshown.append(text)
        else:
            shown.append(text)
    body = "\n".join(shown)
    others = ["\n".join(attached)[: limits.ATTACHED_CHARS]] if attached else []
    if unshown and _differs(plain := "\n".join(unshown), body):
        others.insert(0, plain)
    if others and not links and not body.strip():
        body = others.pop(0)
    return body, others + ["\n".join(hidden)] * bool(hidden), links


def _differs(plain: str, body: str) -> bool:
    """Whether a text part says something else than the HTML part beside it, by a sample."""
    words = plain[: limits.TEXT_BYTES].split()
    sample = [word for word in words[:: len(words) // 24 + 1] if len(word) > 3 and word.isalpha()]
    return not sample or sum(word in body for word in sample) < 0.8 * len(sample)


def _fields(headers: Headers, subject: str, links: list[str], parts: list[Part]) -> bytes:
    lines = [tag + header_text(headers[name][0]) for name, tag in _PLAIN_HEADERS if name in headers]
    lines.append(_TAGS["subject"] + subject)
    if "message-id" in headers:
        _, at, host = headers["message-id"][0].rpartition("@")
        lines.append(_TAGS["message-id"] + (host if at else ""))
    if "received" in headers:
        lines.append(_TAGS["received"] + _route(headers["received"]))
    if links:
        hosts = dict.fromkeys(found[1] for found in map(_HOST.match, links) if found)
        lines.append(_TAGS["link"] + " ".join(hosts))
    if len(parts) > 1:
        kinds = (f"{part.content_type} {part.filename.rpartition('.')[2]}" for part in parts)
        lines.append(_TAGS["part"] + " ".join(kinds))
    joined = "\n".join([line[:_FIELD_CHARS].replace("\n", " ") for line in lines])
    return joined.encode(errors="replace")


def _route(hops: list[str]) -> str:
    """The Received headers without their dates, and without the hops through filters."""
    dateless = [hop.partition(";")[0] for hop in hops if ";" in hop]
    route = " ".join(dateless)
    for name in filter(route.lower().__contains__, _FILTERS):
        dateless = [hop for hop in dateless if name not in hop.lower()]
        route = " ".join(dateless)
    return route
