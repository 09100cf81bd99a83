"""HTML to what a reader sees, and where it links.

The page is read as a stream of tags, and only the rules of nesting that decide what is hidden are
followed. Building the whole tree takes quadratic time on end tags that match nothing.
"""

import functools
import re
from typing import Any, NamedTuple

lazy from turbohtml import TokenType, tokenize

from flagger.decode import styles
from flagger.decode.links import Link
from flagger.decode.styles import EFFECTS, IS_UNSEEN, NOT_TEXT, REMOVED, REVERSED, Effect

_BLOCKS = """address article aside blockquote center dd div dl dt fieldset figcaption figure
    footer form h1 h2 h3 h4 h5 h6 header hr li main nav ol p pre section table ul"""
_TABLE_PARTS = frozenset(("caption", "tbody", "td", "tfoot", "th", "thead", "tr"))
_ENDS_PARAGRAPH = frozenset(_BLOCKS.split())
_BREAKS_WORDS = _ENDS_PARAGRAPH | {"br", "button", "caption", "option", "text", "textarea"}
_BREAKS_WORDS |= {"td", "th", "tr"}
_VOID = frozenset(
    [
        "area",
        "base",
        "br",
        "col",
        "embed",
        "frame",
        "hr",
        "img",
        "input",
        "link",
        "meta",
        "source",
        "track",
        "wbr",
    ]
)
_FORMATTING = frozenset(
    [
        "a",
        "b",
        "big",
        "code",
        "em",
        "font",
        "i",
        "nobr",
        "s",
        "small",
        "strike",
        "strong",
        "tt",
        "u",
    ]
)
_NEVER_SHOWN = frozenset(("script", "style", "template", "title"))
# A start tag ends the open element of its own name, unless one of these has been opened since.
_ENDS_ITS_LIKE = {"li": ("ul", "ol"), "dd": ("dl",), "dt": ("dl",), "a": (), "option": ()}
_USUAL_PARENT = {"td": "tr", "tr": "tbody", "tbody": "table", "table": "td"}
_NOT_INLINE = _ENDS_PARAGRAPH | _TABLE_PARTS
_READ_ATTRIBUTES = frozenset(
    ("style", "class", "id", "href", "xlink:href", "src", "action", *styles.ATTRIBUTES)
)
_ROOTS = frozenset(("html", "head", "body"))
_SPECIAL = _BREAKS_WORDS | _TABLE_PARTS | _VOID | _NEVER_SHOWN | _ROOTS | {"a"}
# The tokeniser takes what follows these for text. But mail clients run no scripts, and in SVG a
# tag may close itself.
_NOT_RAW_TEXT = re.compile(
    r"</?(?=[nN](?i:oscript)|[sStT][cCtTiI](?i:ript|yle|tle)(?:\s[^<>]*)?/>)"
)

_FALLBACK = frozenset(("iframe", "noembed", "noframes", "datalist"))
_SPECIAL |= _FALLBACK | {"bdo"}
# A page whose style sheet comes after its text is read twice, unless it is larger than this.
_MOST_CHARS_REREAD = 300_000


class Page(NamedTuple):
    """What a reader gets from one part of a mail."""

    text: str
    hidden: str
    links: list[Link]


class _OpenElements:
    """The elements around the present place. No step searches through them."""

    def __init__(self) -> None:
        self.hiding = 0
        self.block = 0
        """The depth of the innermost element that is not inline. The outermost has depth 1."""
        self.depths: dict[str, int] = {"table": 0}
        """The depth of the innermost element of each name, or 0."""
        self.stack: list[tuple[str, int, int, int]] = []
        """Each element's name, and the three values above as they were outside it."""

    def close_to(self, depth: int) -> None:
        stack, depths = self.stack, self.depths
        while len(stack) > depth:
            tag, self.hiding, self.block, outer = stack.pop()
            depths[tag] = outer

    def end(self, tag: str) -> None:
        """Follow an end tag. None reaches out of a table, and few out of a block."""
        depth = self.depths.get(tag, 0)
        if not depth or depth < self.depths["table"]:
            return
        if tag not in _NOT_INLINE and depth < self.block and tag not in _NEVER_SHOWN:
            hides = IS_UNSEEN[self.stack[depth][1]] != IS_UNSEEN[self.stack[depth - 1][1]]
            if not (hides and tag in _FORMATTING):
                return
        self.close_to(depth - 1)

    def make_room(self, tag: str) -> bool:
        """End what a start tag ends, and tell whether it opens an element."""
        depth_of = self.depths.get
        if tag in _TABLE_PARTS:
            if not (parent := self.depths["table"]):
                return False
            if tag in ("tr", "td", "th"):
                row = 0 if tag == "tr" else depth_of("tr", 0)
                parent = max(parent, row, depth_of("tbody", 0), depth_of("thead", 0))
            self.close_to(parent)
            return True
        if depth_of("p") and tag in _ENDS_PARAGRAPH and tag != "table":
            self.end("p")
        if depth := depth_of(tag):
            if tag in _ROOTS:
                return False
            if tag in _ENDS_ITS_LIKE:
                for name in _ENDS_ITS_LIKE[tag]:
                    if depth_of(name, 0) > depth:
                        return True
                self.end(tag)
        return tag not in _VOID and tag != "head"


@functools.cache
def _tokeniser() -> tuple[Any, ...]:

    return tokenize, TokenType.TEXT, TokenType.START_TAG, TokenType.END_TAG


def read_html(markup: str) -> Page:
    """Return the text that a page shows, the text that it hides, and its links. Never fails."""
    if "<" not in markup and "&" not in markup:
        return Page(markup, "", [])
    rules: dict[str, Effect] = {}
    page, has_late_rules = _read(markup, rules)
    return _read(markup, rules)[0] if has_late_rules and len(markup) <= _MOST_CHARS_REREAD else page


def _read(markup: str, rules: dict[str, Effect]) -> tuple[Page, bool]:
    """Add to the rules on the way, and tell whether any came after some text."""
    tokenize, text_type, start_type, end_type = _tokeniser()
    shown: list[str] = []
    hidden: list[str] = []
    links: list[Link] = []
    has_late_rules = False
    elements = _OpenElements()
    stack, depths = elements.stack, elements.depths
    link = link_start = -1

    def end_link() -> int:
        links[link] = links[link][0], "".join(shown[link_start:]).strip()
        return -1

    for token in tokenize(_NOT_RAW_TEXT.sub(r"\g<0>x-", markup)):
        kind, hiding = token.type, elements.hiding
        if kind is text_type:
            if not IS_UNSEEN[hiding]:
                shown.append(f"\u202e{token.data}\u202c" if hiding & REVERSED else token.data)
            elif not hiding & NOT_TEXT:
                hidden.append(token.data)
            elif stack[-1][0] == "style" and (new := dict(styles.hiding_rules(token.data))):
                rules |= new
                has_late_rules = has_late_rules or len(shown) > 99 or bool("".join(shown).strip())
            continue
        tag = token.tag
        if kind is start_type:
            opens = True
            if tag in _SPECIAL:
                if tag == "a" and link >= 0:
                    link = end_link()
                if not stack or stack[-1][0] != _USUAL_PARENT.get(tag):
                    opens = elements.make_room(tag)
                    hiding = elements.hiding | NOT_TEXT * (tag in _NEVER_SHOWN)
                    hiding |= REMOVED * (tag in _FALLBACK)
            if pairs := token.attrs:
                restyles = IS_UNSEEN[hiding] or tag == "bdo"
                for name, value in pairs:
                    if name not in _READ_ATTRIBUTES:
                        continue
                    if name == "style":
                        said, on = EFFECTS[value]
                        restyles = restyles or hiding & said != on
                    elif name == "class" or name == "id":
                        restyles = restyles or bool(rules)
                    elif name in styles.ATTRIBUTES:
                        restyles = True
                    elif name == "action":
                        links += [(value, "")] * (tag == "form")
                    elif name != "src" or tag == "img":
                        if tag == "a":
                            link, link_start = len(links), len(shown)
                        links.append((value, "" if tag in ("a", "area") else None))
                if restyles:
                    hiding = styles.restyled(hiding, tag, dict(pairs), rules)
            if opens and not (token.self_closing and depths.get("svg")):
                stack.append((tag, elements.hiding, elements.block, depths.get(tag, 0)))
                elements.hiding = hiding
                depths[tag] = depth = len(stack)
                if tag in _NOT_INLINE:
                    elements.block = depth
        elif kind is end_type and tag not in _ROOTS:
            if tag == "a" and link >= 0:
                link = end_link()
            if stack and stack[-1][0] == tag:
                _, elements.hiding, elements.block, depths[tag] = stack.pop()
            elif depths.get(tag):
                elements.end(tag)
            elif tag != "p" and tag != "br":
                continue
        if tag in _BREAKS_WORDS:
            if not hiding & REMOVED:
                shown.append("\n")
            if IS_UNSEEN[hiding]:
                hidden.append("\n")
    if link >= 0:
        end_link()
    return Page("".join(shown), "".join(hidden).strip(), links), has_late_rules
