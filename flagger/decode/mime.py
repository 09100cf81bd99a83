"""A mail's headers and leaf parts, read in one pass whatever their number or nesting.

The standard library's parser costs depth times lines, so only its codecs are used. The tests and
benchmarks/mime_agreement.py compare the two.
"""

import binascii
import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from flagger.decode import limits
from flagger.decode.charsets import decode_labelled, is_utf8

Headers = dict[str, list[str]]

PLAIN, HTML, SVG, CALENDAR = "text/plain", "text/html", "image/svg+xml", "text/calendar"
_MAIL = "message/rfc822"
# Content- headers up to this size recur from mail to mail, so their meaning is remembered.
_USUAL_HEADER_BYTES = 100
_FORMATS = {
    **dict.fromkeys((HTML, "application/xhtml+xml"), HTML),
    **dict.fromkeys((CALENDAR, "application/ics", "text/x-vcalendar"), CALENDAR),
    **dict.fromkeys((_MAIL, "message/global", "message/news", "message/partial"), _MAIL),
    SVG: SVG,
}
# A saved attachment is opened by its name, whatever type it was sent as.
_FORMAT_OF_SUFFIX = {
    **dict.fromkeys(("html", "htm", "shtml", "xhtml"), HTML),
    **dict.fromkeys(("ics", "vcs"), CALENDAR),
    **dict.fromkeys(("eml", "mht", "mhtml"), _MAIL),
    "svg": SVG,
    "txt": PLAIN,
}

HEADER_NAME = rb"[!-9;-~]++[ \t]*+:"
NOT_A_HEADER = re.compile(rb"\n(?![ \t]|%s)" % HEADER_NAME)
_STARTS_HEAD = re.compile(HEADER_NAME + rb"|>?From ")
_FOLD = re.compile(r"\n[ \t]++")
_CONTENT_HEADER = re.compile(
    rb"\ncontent-(type|transfer-encoding|disposition)[ \t]*+:(.*?)(?=\n[^ \t]|\Z)", re.I | re.S
)
_DASHED_LINE = re.compile(rb"\n--([^\n]++)")
_DASHED_OR_BLANK_LINE = re.compile(rb"\n(?:--([^\n]++)|\r?(?=\n))")
# A parameter's name is not looked for inside another's quoted value.
_PARAMETER = re.compile(r"""(?<![\w*-])([\w*-]++)\s*+=\s*+(?:"([^"]*+)"?|([^;]*+))""")
_CHARSET = re.compile(r"(?:[\w-]*+'[\w-]*+'|')?([\w.:-]++)")
_META_CHARSET = re.compile(rb"""<meta\s[^<>]{0,200}?charset\s*+=\s*+["']?([\w.:-]++)""", re.I)
_FIRST_TOKEN = re.compile(r"[^\s(;]*+")
_ENCODED_WORD = re.compile(r"=\?([^?\s]++)\?([bqBQ])\?([^?]*+(?:\?(?!=)[^?=]*+){0,3})\?=")
_SOFT_BREAK = re.compile(r" (?<!\n-- )\r?\n")  # but not after the signature's mark
_PADDED_BREAK = re.compile(rb"=[ \t]++(?=\r?\n)")
_BASE64 = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
_NOT_BASE64 = bytes(set(range(256)) - set(_BASE64))
_BASE64_LINE = re.compile(rb"\n[A-Za-z0-9+/=]++\r?(?=\n|\Z)")
_FOOTER = re.compile(rb"\n(?:--|__|[ \t\r]*+\n[^\s]++[ \t]++\S)")


class Part(NamedTuple):
    """One leaf of a mail's MIME tree."""

    content_type: str
    filename: str
    is_attachment: bool
    charset: str
    format: str
    """PLAIN, HTML, SVG or CALENDAR, or "" for a part that is not read."""
    text: str
    alternative: int
    """Numbers the multipart/alternative that this part is one version of; 0 outside any."""


class Mail(NamedTuple):
    """A mail taken apart."""

    headers: Headers
    """By lower-case name, in order of first appearance. Values may still need `header_text`."""
    parts: list[Part]


class _Content(NamedTuple):
    """What a part's Content- headers say."""

    type: str
    format: str = ""
    encoding: str = ""
    filename: str = ""
    is_attachment: bool = False
    charset: str = ""
    boundary: bytes = b""
    has_soft_breaks: bool = False


class _Multipart(NamedTuple):
    boundary: bytes
    default_type: str
    alternative: int
    shadowed: int | None
    """The depth of an outer multipart with the same boundary."""


_Line = tuple[int, int, int, bool]
"""A delimiter's start and end, its multipart's depth, and whether it closes that.

A blank line, and the mail's end, have depth -1, and the end closes.
"""


def parse_mail(raw: bytes) -> Mail:
    """Return the headers and the leaf parts, with those of any mails inside. Never fails."""
    reader = _Reader()
    head = reader.read(raw)
    charset = "" if head.isascii() else next((p.charset for p in reader.parts if p.charset), "")
    return Mail(_headers(head, charset), reader.parts)


def header_text(value: str) -> str:
    """Decode a header's encoded words."""
    if "=?" not in value:
        return value
    pieces = _ENCODED_WORD.split(value)
    texts: list[str] = []
    run, charset = bytearray(), ""
    for before, label, encoding, word in zip(*[iter(pieces)] * 4, strict=False):
        is_adjacent = charset and not before.strip()
        # Mailers cut a character in two between words, so adjacent ones are decoded together.
        if not is_adjacent or label != charset:
            texts += _word_text(run, charset), "" if is_adjacent else before
            run, charset = bytearray(), label
        is_raw_8_bit = not word.isascii() and "utf" not in label.lower()
        data = word.encode("latin1" if is_raw_8_bit else "utf-8", "replace")
        run += _base64(data) if encoding in "bB" else binascii.a2b_qp(data, header=True)
    return "".join([*texts, _word_text(run, charset), pieces[-1]])


def charset_of(content_type: str) -> str:
    """Return the charset that a Content-Type names, in lower case, or "" for none."""
    return _charset(_parameters(content_type))


class _Cursor:
    """Finds the lines that end the parts of the open multiparts.

    Every position is that of the line break before a line.
    """

    def __init__(self, raw: bytes) -> None:
        self.raw = raw
        self.multiparts: list[_Multipart] = []
        self.depths: dict[bytes, int | None] = {}
        self.end = len(raw), len(raw), -1, True
        # How far two searches have come, which would be quadratic if they began again.
        self._content_header = self._no_blank_line = 0

    def open(self, boundary: bytes, default_type: str, alternative: int) -> None:
        shadowed, self.depths[boundary] = self.depths.get(boundary), len(self.multiparts)
        self.multiparts.append(_Multipart(boundary, default_type, alternative, shadowed))

    def find(self, start: int, pattern: re.Pattern[bytes] = _DASHED_LINE) -> _Line:
        depth_of = self.depths.get
        for found in pattern.finditer(self.raw, start):
            if (line := found[1]) is None:
                return found.start(), found.end(), -1, False
            if (depth := depth_of(line := line.rstrip())) is not None:
                return found.start(), found.end(), depth, False
            if line[-2:] == b"--" and (depth := depth_of(line[:-2])) is not None:
                return found.start(), found.end(), depth, True
        return self.end

    def head(self, at: int) -> tuple[bytes, int, _Line | None]:
        """Return a part's header block, where its body starts, and its end if that was met."""
        raw, line = self.raw, None
        has_head = _STARTS_HEAD.match(raw, at + 1)
        if at >= self._no_blank_line:
            end, after, depth, closes = line = self.find(at, _DASHED_OR_BLANK_LINE)
            if depth < 0 and not closes:
                return (raw[at:end], after, None) if has_head or end == at else (b"", at, None)
            self._no_blank_line = end
        stray = NOT_A_HEADER.search(raw, at, self._no_blank_line)
        body = stray.start() if stray else self._no_blank_line
        return raw[at:body], body, line

    def past_plain_parts(self, line: _Line) -> _Line:
        """Return the delimiter after the run of parts without Content- headers that starts here."""
        if self._content_header < line[0]:
            found = _CONTENT_HEADER.search(self.raw, line[0])
            self._content_header = found.start() if found else len(self.raw)
        while line[2] == len(self.multiparts) - 1 >= 0 and not line[3]:
            if (following := self.find(line[1]))[0] > self._content_header:
                break
            line = following
        return line

    def pass_over(self, line: _Line) -> int:
        """Close the multiparts that a delimiter ends, and return where the next part starts."""
        _, after, depth, closes = line
        while depth >= 0:
            while len(self.multiparts) > depth + (not closes):
                closed = self.multiparts.pop()
                self.depths[closed.boundary] = closed.shadowed
            if not closes:
                break
            _, after, depth, closes = self.find(after) if self.multiparts else self.end
        return after


class _Reader:
    """Gathers one mail's parts."""

    def __init__(self) -> None:
        self.parts: list[Part] = []
        self.count = 0
        self.guesses = limits.CHARSET_GUESSES
        self.contents: dict[tuple[object, ...], _Content] = {}

    def read(self, raw: bytes, encoded_depth: int = 0, is_attached: bool = False) -> bytes:
        """Add the parts of a mail, and return its header block."""
        cursor = _Cursor(raw := b"\n" + raw)
        multiparts, top_head, at, default_type, alternative = cursor.multiparts, b"", 0, PLAIN, 0
        while at < len(raw):
            self.count += 1
            head, body, line = cursor.head(at)
            top_head = top_head if at else head
            key = default_type, tuple(_CONTENT_HEADER.findall(head))
            if not (content := self.contents.get(key)):
                is_usual = sum(len(value) for _, value in key[1]) < _USUAL_HEADER_BYTES
                content = self.contents[key] = (_usual_content if is_usual else _content)(*key)
            kind, format, encoding, filename, attached, charset, boundary, _ = content
            if format == _MAIL and kind in _FORMATS and not encoding:
                if at < body:
                    at, default_type = body, PLAIN
                    continue
                format = PLAIN
            if boundary:
                alternative = self.count if kind == "multipart/alternative" else alternative
                cursor.open(boundary, _MAIL if kind == "multipart/digest" else PLAIN, alternative)
            if boundary or line is None:
                line = cursor.find(body) if multiparts else cursor.end
            if not key[1] and self.count > limits.SEPARATE_PARTS:
                line = cursor.past_plain_parts(line)
            # A multipart whose first part never comes is read as text.
            if not boundary or line[3] or line[2] < len(multiparts) - 1:
                data = _decoded(raw[body + 1 : line[0]], encoding) if format else b""
                attached |= is_attached
                if format == _MAIL and encoded_depth < limits.ENCODED_MAIL_DEPTH:
                    if kind not in _FORMATS:
                        self.parts.append(Part(kind, filename, True, "", "", "", alternative))
                    if data:
                        self.read(data, encoded_depth + 1, is_attached or kind not in _FORMATS)
                elif head or data:
                    text = self._text(data, content) if data else ""
                    part = Part(kind, filename, attached, charset, format, text, alternative)
                    self.parts.append(part)
            at = cursor.pass_over(line)
            if multiparts:
                _, default_type, alternative, _ = multiparts[-1]
        return top_head

    def _text(self, data: bytes, content: _Content) -> str:
        charset, may_guess = content.charset, False
        if not data.isascii() and data.decode(errors="replace").encode() != data:
            if not charset and content.format == HTML:
                meta = _META_CHARSET.search(data, 0, 4096)
                # A page that says UTF is wrong: its bytes are not UTF-8, and its tag was ASCII.
                charset = meta[1].decode().lower() if meta and b"utf" not in meta[1].lower() else ""
            self.guesses -= 1
            may_guess = self.guesses >= 0
            if not (charset or may_guess) and len(data) < 100:
                return data.decode("latin1")  # as good, for so little, and far quicker
        text = decode_labelled(data, charset, may_guess)
        return _SOFT_BREAK.sub("", text) if content.has_soft_breaks else text


def _headers(head: bytes, charset: str) -> Headers:
    if is_utf8(head):
        block = head.decode()
    else:  # unlabelled 8-bit text: a subject is in the body's charset
        lines = re.split(rb"\n(?![ \t])", head)
        block = "\n".join([_header_line(line, charset) for line in lines])
    headers: Headers = {}
    for line in _FOLD.sub(" ", block.replace("\r\n", "\n").removesuffix("\r")).split("\n"):
        name, colon, value = line.partition(":")
        if colon:
            if (name := name.rstrip().lower()) in headers:
                headers[name].append(value.lstrip())
            else:
                headers[name] = [value.lstrip()]
    for name in "from", "reply-to":  # corrections are keyed by these as a reader sees them
        if name in headers:
            headers[name] = [*map(header_text, headers[name])]
    return headers


def _header_line(line: bytes, charset: str) -> str:
    if line[:7].lower() == b"subject" and b"=?" not in line and not is_utf8(line):
        name, colon, value = line.partition(b":")
        text = decode_labelled(b" ".join(value.split()), charset or "latin1", may_guess=False)
        return (name + colon).decode("latin1") + text
    return _utf8_or_latin1(line)


def _utf8_or_latin1(raw: bytes) -> str:
    text = raw.decode(errors="replace")
    return raw.decode("latin1") if "\ufffd" in text and text.encode() != raw else text


def _word_text(data: bytes | bytearray, charset: str) -> str:
    label = charset.partition("*")[0].lower()
    return decode_labelled(bytes(data), label, may_guess=False) if data else ""


def _content(default_type: str, headers: tuple[tuple[bytes, bytes], ...]) -> _Content:
    declared = disposition = encoding = ""
    for name, raw in reversed(headers):  # the first of each counts
        value = raw.decode() if raw.isascii() else _utf8_or_latin1(raw)
        value = (" ".join(value.split()) if "\n" in value else value).strip()
        if len(name) == len("type"):
            declared = value
        elif len(name) == len("disposition"):
            disposition = value
        else:
            encoding = _first_token(value)
    kind, parameters = _first_token(declared) or default_type, _parameters(declared)
    format = _FORMATS.get(kind, "")
    # A broken type means plain text.
    is_text = kind.startswith(("text/", "multipart/")) or "/" not in kind
    is_attachment = bool(disposition) and _first_token(disposition) == "attachment"
    filename = header_text(_parameters(disposition).get("filename") or parameters.get("name", ""))
    if not format and filename and (is_attachment or not is_text):
        format = _FORMAT_OF_SUFFIX.get(filename.rstrip(". ").rpartition(".")[2].lower(), "")
    boundary = parameters.get("boundary", "") if kind.startswith("multipart/") else ""
    return _Content(
        kind,
        format or PLAIN * is_text,
        encoding if encoding in ("base64", "quoted-printable") else "",
        filename,
        is_attachment or not (is_text or format == _MAIL),
        _charset(parameters) if parameters and (format or is_text) else "",
        boundary.rstrip().encode(),
        parameters.get("delsp", "").lower() == "yes"
        and parameters.get("format", "").lower() == "flowed",
    )


_usual_content = lru_cache(1 << 10)(_content)


def _parameters(header: str) -> dict[str, str]:
    """A header's parameters, with the sections and escapes of RFC 2231 undone."""
    if "=" not in header:
        return {}
    parameters: dict[str, str] = {}
    sections: dict[str, dict[str, str]] = {}
    for name, quoted, bare in _PARAMETER.findall(header):
        name, star, section = name.lower().partition("*")
        value = quoted or (bare.rstrip() if "name" in name else bare.partition(" ")[0])
        if star:
            sections.setdefault(name, {}).setdefault(section, value)
        else:
            parameters.setdefault(name, value)
    for name, pieces in sections.items():
        order = sorted(pieces, key=lambda section: section.rstrip("*").zfill(9))
        value = "".join(map(pieces.__getitem__, order))
        if not order[0].isdigit() and value.count("'") >= 2:
            charset, _, value = value.split("'", 2)
            value = _word_text(unquote_to_bytes(value), charset)
        parameters.setdefault(name, value)
    return parameters


def _first_token(value: str) -> str:
    """A type or an encoding, without the blanks and comments that may follow it."""
    return found[0].lower() if (found := _FIRST_TOKEN.match(value)) else ""


def _charset(parameters: dict[str, str]) -> str:
    found = _CHARSET.match(parameters.get("charset", "").strip())
    return found[1].lower() if found else ""


def _decoded(data: bytes, encoding: str) -> bytes:
    if not encoding:
        return data
    if encoding == "quoted-printable":
        # binascii takes == for one sign, and misses a soft line break with blanks after it.
        data = data.replace(b"==", b"=3D=").replace(b"==", b"=3D=")
        is_padded = b"= " in data or b"=\t" in data
        return binascii.a2b_qp(_PADDED_BREAK.sub(b"=", data) if is_padded else data)
    if not (footer := _FOOTER.search(data)):
        return _base64(data)
    # Mailing lists append a footer in plain text, but a false one must not hide what follows.
    encoded, rest = data[: footer.start()], data[footer.start() :]
    return _base64(encoded + b"".join(_BASE64_LINE.findall(rest))) + _BASE64_LINE.sub(b"", rest)


def _base64(data: bytes) -> bytes:
    """Decode as mail clients do: past stray characters, and past padding in the middle."""
    runs = [run.translate(None, _NOT_BASE64) for run in data.split(b"=") if run]
    return b"".join([binascii.a2b_base64(r[: len(r) - (len(r) % 4 == 1)] + b"==") for r in runs])
