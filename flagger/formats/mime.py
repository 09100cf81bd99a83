"""A mail's headers and leaf parts.

fast-mail-parser reads well-formed mail. What it rejects, or could crash on, goes to the standard
library's parser, which is slower and reads anything.
"""

import binascii
import email
import email.errors
import email.header
import email.message
import email.policy
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import fast_mail_parser

from flagger.charsets import decode_labelled, is_utf8
from flagger.formats import limits

Headers = dict[str, list[str]]

_BLANK_LINE = re.compile(rb"\n\r?\n")
_SUBJECT = re.compile(rb"^subject[ \t]*:(.*+(?:\n[ \t].*+){0,1000})", re.I | re.M)
_CHARSET = re.compile(r"""charset\s*=\s*["']?([\w.:-]+)""", re.IGNORECASE)
# An embedded mail may be encoded, which hides its parts from our count.
_EMBEDDED_MAIL = re.compile(rb"content-type:\s*+(?:message/|multipart/digest|=\?)")
_NOT_BASE64_LINE = re.compile(rb"^[A-Za-z0-9+/=]*+[ \t\r]*+[^A-Za-z0-9+/=\s]|^\S++[ \t]++\S", re.M)
# Below this size a mail cannot nest deeply enough to overflow the fast parser's stack.
_SMALL_MAIL_BYTES = 16_000


class Part(NamedTuple):
    content_type: str
    filename: str
    is_attachment: bool
    charset: str
    text: str | None
    """None for anything but text."""
    alternative: int
    """Numbers the multipart/alternative that this part is one version of; 0 outside any."""


class Mail(NamedTuple):
    headers: Headers
    """By lower-case name, in order of first appearance. Values may still need `header_text`."""
    parts: list[Part]


class _Malformed(Exception):
    """The fast parser would lose text that the lenient one can read."""


class _ShortHeaders(email.policy.Compat32):
    """The standard library takes quadratic time over a header's parameters."""

    def header_fetch_parse(self, name: str, value: str) -> Any:
        return super().header_fetch_parse(name, value[:1000])


def _parse_leniently(raw: bytes) -> email.message.Message:
    lines = raw.count(b"\n") + raw.count(b"\r") - raw.count(b"\r\n")
    limits.enforce(lines, limits.IRREGULAR_MAIL_LINES, "lines in a malformed or forwarded mail")
    return email.message_from_bytes(raw, policy=_ShortHeaders())


def parse_mail(raw: bytes) -> Mail:
    if len(raw) > limits.HEADER_BYTES and not _BLANK_LINE.search(raw, 0, limits.HEADER_BYTES):
        raise limits.past_limit(limits.HEADER_BYTES, "header bytes")
    if len(raw) < _SMALL_MAIL_BYTES or _is_safe_for_fast_parser(raw):
        try:
            root = fast_mail_parser.parse_email_tree(raw, mode="lazy")
            headers = _by_lower_name(root.headers)
            parts = _limited(_fast_parts(root, 0, 0, headers))
            if root.children and all(
                part.text is not None and not part.text.strip() for part in parts
            ):
                raise _Malformed  # any text lies before the first boundary
            return Mail(headers, parts)
        except (fast_mail_parser.ParseError, _Malformed):
            pass
    try:
        message = _parse_leniently(raw)
    except RecursionError:
        raise limits.past_limit(limits.MIME_DEPTH, "nested MIME parts") from None
    return Mail(_lenient_headers(message), _limited(_lenient_parts(message, 0, 0)))


def subject_of(headers: Headers, parts: list[Part], raw: bytes) -> str:
    if "subject" not in headers:
        return ""
    subject = headers["subject"][0]
    if not subject.isascii() and (line := _SUBJECT.search(raw)) and not is_utf8(line[1]):
        # Unlabelled 8-bit text, which the parsers garble: it is in the body's charset.
        charset = next((part.charset for part in parts if part.charset), "latin1")
        return header_text(decode_labelled(b" ".join(line[1].split()), charset))
    return header_text(subject)


def header_text(value: str) -> str:
    """Decode the encoded words that the parser has left in a header."""
    if "=?" not in value or len(value) > 10_000:
        return value
    try:
        words = email.header.decode_header(value)
    except email.errors.HeaderParseError:
        return value
    return "".join(
        word
        if isinstance(word, str)
        else decode_labelled(word, charset.partition("*")[0])
        if charset
        else word.decode("raw-unicode-escape", "replace")
        for word, charset in words
    )


def _is_safe_for_fast_parser(raw: bytes) -> bool:
    lowered = raw.lower()
    limits.enforce(lowered.count(b"\ncontent-type:"), limits.MIME_PARTS, "MIME parts")
    limits.enforce(raw.count(b"\n--"), limits.DASHED_LINES, "lines that start with --")
    return not _EMBEDDED_MAIL.search(lowered)


def _limited(parts: Iterator[Part]) -> list[Part]:
    leaves = list(parts)
    limits.enforce(len(leaves), limits.MIME_PARTS, "MIME parts")
    return leaves


def _by_lower_name(headers: Headers) -> Headers:
    merged: Headers = {}
    for name, values in headers.items():
        merged.setdefault(name.lower(), []).extend(values)
    return merged


def charset_of(content_type: str) -> str:
    match = _CHARSET.search(content_type)
    return match[1].lower() if match else ""


def _is_text(content_type: str) -> bool:
    # A multipart that ends up as a leaf has lost its boundary; a broken type means plain text.
    return content_type.startswith(("text/", "multipart/")) or "/" not in content_type


def _fast_parts(
    node: fast_mail_parser.PyLazyMimePart,
    depth: int,
    alternative: int,
    headers: Headers | None = None,
) -> Iterator[Part]:
    limits.enforce(depth, limits.MIME_DEPTH, "nested MIME parts")
    content_type = node.content_type
    if children := node.children:
        if content_type == "multipart/alternative":
            alternative = id(node)
        for child in children:
            yield from _fast_parts(child, depth + 1, alternative)
        return
    charset, text = "", None
    if _is_text(content_type):
        if (content := node.content) is None:
            raise _Malformed
        charset = charset_of((headers or _by_lower_name(node.headers)).get("content-type", [""])[0])
        text = decode_labelled(content, charset)
    attached = node.disposition == "attachment"
    yield Part(content_type, node.filename, attached, charset, text, alternative)


def _lenient_headers(message: email.message.Message) -> Headers:
    headers: Headers = {}
    for name, value in message.raw_items():
        unfolded = b" ".join(value.encode("ascii", "surrogateescape").split())
        headers.setdefault(name.lower(), []).append(unfolded.decode(errors="replace"))
    return headers


def _lenient_parts(node: email.message.Message, depth: int, alternative: int) -> Iterator[Part]:
    limits.enforce(depth, limits.MIME_DEPTH, "nested MIME parts")
    content_type = node.get_content_type()
    if node.is_multipart():
        if content_type == "multipart/alternative":
            alternative = id(node)
        for child in _lenient_children(node):
            yield from _lenient_parts(child, depth + 1, alternative)
        return
    charset = charset_of(str(node.get("content-type", "")))
    text = decode_labelled(_lenient_content(node), charset) if _is_text(content_type) else None
    attached = node.get_content_disposition() == "attachment"
    yield Part(content_type, str(node.get_filename("")), attached, charset, text, alternative)


def _is_base64(node: email.message.Message) -> bool:
    return str(node.get("content-transfer-encoding", "")).strip().lower() == "base64"


def _lenient_children(node: email.message.Message) -> list[email.message.Message]:
    children = [child for child in node.get_payload() if isinstance(child, email.message.Message)]
    if node.get_content_maintype() == "message" and _is_base64(node):
        # The standard library takes an encoded mail for one without headers.
        return [_parse_leniently(_decode_base64(_content(child))) for child in children]
    return children


def _content(node: email.message.Message) -> bytes:
    content = node.get_payload(decode=True)
    return content if isinstance(content, bytes) else b""


def _lenient_content(node: email.message.Message) -> bytes:
    if not _is_base64(node):
        return _content(node)
    del node["content-transfer-encoding"]
    return _decode_base64(_content(node))


def _decode_base64(content: bytes) -> bytes:
    """Decode up to a plain-text footer, such as mailing lists append, and keep the footer."""
    encoded = content.partition(b"=")[0]
    footer = _NOT_BASE64_LINE.search(encoded)
    end = footer.start() if footer else len(encoded)
    digits = b"".join(encoded[:end].split())
    whole = digits[:-1] if len(digits) % 4 == 1 else digits
    return binascii.a2b_base64(whole + b"==") + b"\n" + content[end:].lstrip(b"=")
