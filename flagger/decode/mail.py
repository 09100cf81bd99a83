"""Turns a mail or text file into a message.

Only signals and the headers in MAIL_FIELDS are kept, so no date and no mark left by a filter or
mail client can become a feature.
"""

import codecs
import re

from flagger.decode import limits, mime
from flagger.decode.charsets import decode_saved
from flagger.decode.html import Page, read_html
from flagger.decode.links import LINK_IN_TEXT, Link, hosts_of, with_real_links
from flagger.decode.mime import HEADER_NAME, NOT_A_HEADER, Headers, Part, header_text, parse_mail
from flagger.decode.signals import signal_line
from flagger.decode.signals.mail import mail_signals
from flagger.errors import Unreadable
from flagger.message import FIRST_FIELD_TAG, MAIL_FIELDS, Message, Origin

_FIELD_CHARS = 2000
_PREVIEW_WORDS = 30
_WORD = re.compile(r"\w++")
_TAGS = {name: chr(FIRST_FIELD_TAG + index) for index, name in enumerate(MAIL_FIELDS)}
_PLAIN_HEADERS = tuple(
    (name, tag)
    for name, tag in _TAGS.items()
    if name not in ("subject", "message-id", "received", "link", "part")
)

_ENVELOPE = re.compile(rb">?From (?:\S+ [^\n]*\d:\d\d[^\n]*|\S*\r?|\S+@[^\n]*)\n")
_KNOWN_HEADER = re.compile(
    rb"^(?:(received|return-path|message-id|mime-version|content-type):|(?:delivered-to|from|to|cc"
    rb"|subject|date|content-[a-z-]++|reply-to|x-[a-z-]++|received|return-path|message-id"
    rb"|mime-version)[ \t]*+:)",
    re.IGNORECASE | re.MULTILINE,
)
_HEADER = re.compile(HEADER_NAME)
_NEXT_HEADER_OR_BLANK = re.compile(rb"\n(?![ \t])(%s|\r?\n)?" % HEADER_NAME)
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
_BLANKS = re.compile(r"\s\s{15,}+")
_CALENDAR_FOLD = re.compile(r"\r?\n[ \t]")
_CALENDAR_TEXT = re.compile(
    r"^(summary|description|location|comment|x-alt-desc|url|attach)([;:].*+)", re.I | re.M
)
_QUOTED_OR_COLON = re.compile(r'"[^"]*+"|(:)')


def mail_start(raw: bytes) -> int | None:
    """Return where the headers begin, after any mbox envelope, or None if this is not a mail."""
    start = 3 if raw.startswith(codecs.BOM_UTF8) else 0
    if envelope := _ENVELOPE.match(raw, start, 1000):
        start = envelope.end()
    if not _HEADER.match(raw, start):
        return None
    rest = memoryview(raw)[start:]
    known = _KNOWN_HEADER.match(rest)
    if not known:
        stray = NOT_A_HEADER.search(rest)
        known = _KNOWN_HEADER.search(rest, 0, stray.start() if stray else len(rest))
    if not known or known[1]:
        return start if known else None
    # A header that a note might have too must be followed by another, or by the blank line.
    after = _NEXT_HEADER_OR_BLANK.search(rest, known.end())
    return start if after and after[1] and _BODY_OR_TRANSPORT.search(rest) else None


def read_message(raw: bytes, keep_raw: bool = False) -> Message:
    """Read a whole file. Raises Unreadable, and nothing else, on bad input.

    With `keep_raw` a mail holds on to its bytes, so that a correction can store them.
    """
    limits.enforce(len(raw), limits.MESSAGE_BYTES, "message bytes")
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raw = decode_saved(raw).encode()
    if b"\n" not in raw and mail_start(lines := raw.replace(b"\r", b"\n")) is not None:
        raw = lines  # saved with classic Mac OS line ends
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


def _read_mail(raw: bytes, keep_raw: bool) -> Message:
    headers, parts = parse_mail(raw)
    subject = header_text(headers["subject"][0]) if "subject" in headers else ""
    if any(map(subject.lower().__contains__, _MARK_WORDS)):
        subject = _SUBJECT_MARK.sub("", subject[:_FIELD_CHARS]) + subject[_FIELD_CHARS:]
    bodies, links = _read_parts(parts)
    text, *readings = (each for body in bodies for each in _readings(subject, body))
    targets = [target for target, _ in links]
    signals = mail_signals(headers, subject, bodies[0], links, parts)
    fields = _fields(signals, headers, subject, targets, parts)
    targets += [part.filename for part in parts if part.filename]
    origin = Origin(headers, targets, raw=raw if keep_raw else b"", links=links)
    return Message(text, fields, tuple(readings), origin)


def _readings(subject: str, body: str) -> list[bytes]:
    """One text to score, or several if it is longer than the model takes at once."""
    text = f"{subject}\n{with_real_links(body)}"
    if len(encoded := text.encode(errors="replace")) <= limits.TEXT_BYTES:
        return [encoded]
    text, size = _BLANKS.sub("\n", text), limits.TEXT_BYTES // 4  # a character has up to 4 bytes
    return [text[at : at + size].encode(errors="replace") for at in range(0, len(text), size)]


def _read_parts(parts: list[Part]) -> tuple[list[str], list[Link]]:
    """The body as a mail client shows it, followed by the mail's other texts; and its links."""
    shown, unshown, hidden, attached = [], [], [], []
    links: list[Link] = []
    with_html = {p.alternative for p in parts if p.alternative and p.content_type == mime.HTML}
    for content_type, _, is_attachment, _, format, text, alternative in parts:
        if not format:
            continue
        if read := _PAGE_READERS.get(format):
            text, unseen, page_links = read(text)
            links += page_links
            # In case we are wrong about what is hidden. A preview line is too short to matter.
            if unseen and (2 * len(unseen) > len(text.strip()) or _is_long(unseen)):
                hidden.append(unseen)
        if is_attachment:
            if text.strip():
                attached.append(text)
        elif alternative in with_html and content_type != mime.HTML:
            unshown.append(text)
        else:
            shown.append(text)
    body, others = "\n".join(shown), ["\n".join(attached)] if attached else []
    if unshown and _differs(plain := "\n".join(unshown), body):
        others.insert(0, plain)
    if others and not links and not body.strip():
        body = others.pop(0)
    return [body, *others, *["\n".join(hidden)] * bool(hidden)], links


def _is_long(text: str) -> bool:
    return len(text) > _PREVIEW_WORDS and len(_WORD.findall(text, 0, 1 << 16)) > _PREVIEW_WORDS


def _read_svg(markup: str) -> Page:
    return read_html(markup.replace("<![CDATA[", "").replace("]]>", ""))


def _read_calendar(source: str) -> Page:
    """What an invitation shows of its events."""
    if not (properties := _CALENDAR_TEXT.findall(_CALENDAR_FOLD.sub("", source))):
        return Page(source, "", [])
    texts, markup = [], []
    for name, rest in properties:
        # The value comes after the first colon outside a parameter's quotes.
        colons = (found.end() for found in _QUOTED_OR_COLON.finditer(rest) if found[1])
        value = rest[1 if rest[0] == ":" else next(colons, 0) :].rstrip()
        if name.lower() == "x-alt-desc":
            markup.append(value)
        elif name.lower() != "attach" or LINK_IN_TEXT.match(value):
            texts.append(value)
    text, page = _unescaped("\n".join(texts)), read_html(_unescaped("\n".join(markup)))
    links: list[Link] = [(link, link) for link in LINK_IN_TEXT.findall(text)]
    return Page(f"{text}\n{page.text}", page.hidden, links + page.links)


def _unescaped(value: str) -> str:
    value = value.replace("\\\\", "\0").replace("\\n", "\n").replace("\\N", "\n")
    return value.replace("\\", "").replace("\0", "\\")


_PAGE_READERS = {mime.HTML: read_html, mime.SVG: _read_svg, mime.CALENDAR: _read_calendar}


def _differs(plain: str, body: str) -> bool:
    """Whether a text part says something else than the HTML part beside it, by a sample."""
    words = plain[: limits.TEXT_BYTES].split()
    sample = [word for word in words[:: len(words) // 24 + 1] if len(word) > 3 and word.isalpha()]
    return not sample or sum(word in body for word in sample) < 0.8 * len(sample)


def _fields(
    signals: list[str], headers: Headers, subject: str, links: list[str], parts: list[Part]
) -> bytes:
    lines = [signal_line(signals)]
    lines += [
        tag + header_text(headers[name][0]) for name, tag in _PLAIN_HEADERS if name in headers
    ]
    lines.append(_TAGS["subject"] + subject)
    if "message-id" in headers:
        _, at, host = headers["message-id"][0].rpartition("@")
        lines.append(_TAGS["message-id"] + (host if at else ""))
    if "received" in headers:
        lines.append(_TAGS["received"] + _route(headers["received"]))
    if links:
        lines.append(_TAGS["link"] + " ".join(hosts_of(links, _FIELD_CHARS)))
    if len(parts) > 1:
        first = parts[:_FIELD_CHARS]
        kinds = (f"{part.content_type} {part.filename.rpartition('.')[2]}" for part in first)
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
