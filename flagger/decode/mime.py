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

from flagger.decode import limits
from flagger.decode.charsets import decode_labelled, is_utf8

Headers = dict[str, list[str]]

_BLANK_LINE = re.compile(rb"\n\r?\n")
_SUBJECT = re.compile(rb"^subject[ \t]*:(.*+(?:\n[ \t].*+){0,1000})", re.I | re.M)
# A parameter's name is not looked for inside another's quoted value.
_PARAMETER = re.compile(r"""([\w*-]{1,40})\s*+=\s*+(?:"([^"]*+)"?|([^\s;]*+))""")
_CHARSET = re.compile(r"(?:[\w-]*+'[\w-]*+'|')?([\w.:-]++)")
_META_CHARSET = re.compile(rb"""<meta\s[^<>]{0,200}?charset\s*+=\s*+["']?([\w.:-]++)""", re.I)
_FIRST_TOKEN = re.compile(r"\s*+([^\s(;]*+)")
_DASHED_LINE = re.compile(rb"\n--([^\n]{0,1000})")
_SOFT_BREAK = re.compile(r" (?<!\n-- )\r?\n")  # but not after the signature's mark
_ENCODINGS = "base64", "quoted-printable"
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
            boundaries: set[bytes] = set()
            parts = _limited(_fast_parts(root, 0, 0, boundaries, headers))
            if boundaries and _has_false_boundary(raw, boundaries):
                raise _Malformed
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


def _has_false_boundary(raw: bytes, boundaries: set[bytes]) -> bool:
    """The fast parser ends a part at any line that starts with the boundary."""
    starts = tuple(boundaries)
    if len(starts) > limits.MIME_DEPTH:
        return True  # the lenient parser is then quicker than this search
    lines = {line.rstrip() for line in _DASHED_LINE.findall(raw)}
    true_ones = boundaries | {boundary + b"--" for boundary in boundaries}
    return any(line.startswith(starts) for line in lines - true_ones)


def _parameters(content_type: str) -> dict[str, str]:
    found = reversed(_PARAMETER.findall(content_type[:1000]))
    return {name.lower().rstrip("*"): quoted or bare for name, quoted, bare in found}


def _first_token(value: str) -> str:
    """A type or an encoding, without the blanks and comments that may follow it."""
    return found[1].lower() if (found := _FIRST_TOKEN.match(value)) else ""


def charset_of(content_type: str) -> str:
    """Return the charset that a Content-Type names, in lower case, or "" for none."""
    return _charset(_parameters(content_type))


def _charset(parameters: dict[str, str]) -> str:
    found = _CHARSET.match(parameters.get("charset", "").strip())
    return found[1].lower() if found else ""


def _decode(content: bytes, kind: str, content_type: str) -> tuple[str, str]:
    """A text part's charset, and its text as a mail client shows it."""
    parameters = _parameters(content_type)
    charset = _charset(parameters)
    if not charset and kind == "text/html" and not is_utf8(content):
        meta = _META_CHARSET.search(content, 0, 4096)
        # A page that says UTF is wrong here: its bytes are not UTF-8, and its tag was ASCII.
        charset = meta[1].decode().lower() if meta and b"utf" not in meta[1].lower() else ""
    text = decode_labelled(content, charset)
    if [parameters.get(name, "").lower() for name in ("format", "delsp")] == ["flowed", "yes"]:
        text = _SOFT_BREAK.sub("", text)
    return charset, text


def _is_text(content_type: str) -> bool:
    # A multipart that ends up as a leaf has lost its boundary; a broken type means plain text.
    return content_type.startswith(("text/", "multipart/")) or "/" not in content_type


def _fast_parts(
    node: fast_mail_parser.PyLazyMimePart,
    depth: int,
    alternative: int,
    boundaries: set[bytes],
    headers: Headers | None = None,
) -> Iterator[Part]:
    """Adds each multipart's boundary to `boundaries`."""
    limits.enforce(depth, limits.MIME_DEPTH, "nested MIME parts")
    content_type, children = _first_token(node.content_type), node.children
    if children or _is_text(content_type):
        headers = headers or _by_lower_name(node.headers)
    declared, encoding = (
        (headers or {}).get(name, [""])[0] for name in ("content-type", "content-transfer-encoding")
    )
    if children:
        if boundary := _parameters(declared).get("boundary"):
            boundaries.add(boundary.encode(errors="replace"))
        if content_type == "multipart/alternative":
            alternative = id(node)
        for child in children:
            yield from _fast_parts(child, depth + 1, alternative, boundaries)
        return
    charset, text = "", None
    if _is_text(content_type):
        is_left_encoded = (
            encoding.lower() not in _ENCODINGS and _first_token(encoding) in _ENCODINGS
        )
        if is_left_encoded or (content := node.content) is None:
            raise _Malformed
        charset, text = _decode(content, content_type, declared)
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
    content_type = _first_token(node.get_content_type())
    if node.is_multipart():
        if content_type == "multipart/alternative":
            alternative = id(node)
        for child in _lenient_children(node):
            yield from _lenient_parts(child, depth + 1, alternative)
        return
    charset, text = "", None
    if _is_text(content_type):
        declared = str(node.get("content-type", ""))
        charset, text = _decode(_lenient_content(node), content_type, declared)
    attached = node.get_content_disposition() == "attachment"
    yield Part(content_type, str(node.get_filename("")), attached, charset, text, alternative)


def _encoding(node: email.message.Message) -> str:
    return _first_token(str(node.get("content-transfer-encoding", "")))


def _lenient_children(node: email.message.Message) -> list[email.message.Message]:
    children = [child for child in node.get_payload() if isinstance(child, email.message.Message)]
    if node.get_content_maintype() == "message" and _encoding(node) == "base64":
        # The standard library takes an encoded mail for one without headers.
        return [_parse_leniently(_decode_base64(_content(child))) for child in children]
    return children


def _content(node: email.message.Message) -> bytes:
    content = node.get_payload(decode=True)
    return content if isinstance(content, bytes) else b""


def _lenient_content(node: email.message.Message) -> bytes:
    encoding = _encoding(node)
    del node["content-transfer-encoding"]
    if encoding == "base64":
        return _decode_base64(_content(node))
    node["content-transfer-encoding"] = encoding
    return _content(node)


def _decode_base64(content: bytes) -> bytes:
    """Decode up to a plain-text footer, such as mailing lists append, and keep the footer."""
    encoded = content.partition(b"=")[0]
    footer = _NOT_BASE64_LINE.search(encoded)
    end = footer.start() if footer else len(encoded)
    digits = b"".join(encoded[:end].split())
    whole = digits[:-1] if len(digits) % 4 == 1 else digits
    return binascii.a2b_base64(whole + b"==") + b"\n" + content[end:].lstrip(b"=")
