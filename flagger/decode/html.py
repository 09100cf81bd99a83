"""HTML to what a reader sees, and where it links.

The page is read as a stream of tags, and only the rules of nesting that decide what is hidden are
followed. Building the whole tree takes quadratic time on end tags that match nothing.

A new way of hiding text is a property in `_DECLARATION` and a test of it in `_effect`.
"""

import functools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

lazy from turbohtml import TokenType, tokenize

from flagger.decode.links import Link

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
_READ_ATTRIBUTES = frozenset(("style", "class", "id", "hidden", "href", "xlink:href", "src"))
_ROOTS = frozenset(("html", "head", "body"))
_SPECIAL = _BREAKS_WORDS | _TABLE_PARTS | _VOID | _NEVER_SHOWN | _ROOTS | {"a"}
# The tokeniser takes what follows these for text. But mail clients run no scripts, and in SVG a
# tag may close itself.
_NOT_RAW_TEXT = re.compile(
    r"</?(?=[nN](?i:oscript)|[sStT][cCtTiI](?i:ript|yle|tle)(?:\s[^<>]*)?/>)"
)

_DECLARATION = re.compile(r";\s*+(display|opacity|visibility|font-size|font)\s*+:\s*+([^;!\s]*+)")
_ZERO = re.compile(r"(?:0++(?:\.0*+)?|\.0++)[a-z%]*+|1(?:\.0*+)?p[xt]")
_SIMPLE_SELECTOR = re.compile(r"\s*+\w*+([.#][\w-]++)\s*+")
_COMMENT = re.compile(r"<!--|-->|/\*.*?(?:\*/|\Z)", re.DOTALL)
_BRACE = re.compile(r"([^{}]*+)([{}]|\Z)")
# The reasons why text is not seen. A child can undo _TINY and _INVISIBLE: layouts put
# `font-size:0` on containers.
_UNDISPLAYED, _TRANSPARENT, _TINY, _INVISIBLE, _NOT_TEXT = 1, 2, 4, 8, 16
_REMOVED = _UNDISPLAYED | _TRANSPARENT

_Effect = tuple[int, int]
"""The reasons that a style has a say on, and those of them that it turns on."""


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
            hides = self.stack[depth][1] != self.stack[depth - 1][1]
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
    tokenize, text_type, start_type, end_type = _tokeniser()
    shown: list[str] = []
    hidden: list[str] = []
    links: list[Link] = []
    rules: dict[str, _Effect] = {}
    elements = _OpenElements()
    stack, depths = elements.stack, elements.depths
    link = link_start = -1

    def end_link() -> int:
        links[link] = links[link][0], "".join(shown[link_start:]).strip()
        return -1

    for token in tokenize(_NOT_RAW_TEXT.sub(r"\g<0>x-", markup)):
        kind, hiding = token.type, elements.hiding
        if kind is text_type:
            if not hiding:
                shown.append(token.data)
            elif not hiding & _NOT_TEXT:
                hidden.append(token.data)
            elif stack[-1][0] == "style":
                rules.update(_hiding_rules(token.data))
            continue
        tag = token.tag
        if kind is start_type:
            opens = True
            if tag in _SPECIAL:
                if tag == "a" and link >= 0:
                    link = end_link()
                if not stack or stack[-1][0] != _USUAL_PARENT.get(tag):
                    opens = elements.make_room(tag)
                    hiding = elements.hiding | _NOT_TEXT * (tag in _NEVER_SHOWN)
            if pairs := token.attrs:
                restyles = hiding
                for name, value in pairs:
                    if name not in _READ_ATTRIBUTES:
                        continue
                    if name == "style":
                        restyles |= _EFFECTS[value][1]
                    elif name == "class" or name == "id":
                        restyles |= bool(rules)
                    elif name == "hidden":
                        restyles = True
                    elif name != "src" or tag == "img":
                        if tag == "a":
                            link, link_start = len(links), len(shown)
                        links.append((value, "" if tag in ("a", "area") else None))
                if restyles:
                    hiding = _restyled(hiding, dict(pairs), rules)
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
            if not hiding & _REMOVED:
                shown.append("\n")
            if hiding:
                hidden.append("\n")
    if link >= 0:
        end_link()
    return Page("".join(shown), "".join(hidden).strip(), links)


def _restyled(outer: int, attributes: dict[str, str], rules: dict[str, _Effect]) -> int:
    """Why an element's text is not seen, given why its parent's is not."""
    if outer and ("size" in attributes or "class" in attributes):
        outer &= ~_TINY
    said = on = 0
    if rules:
        for name in attributes["class"].split() if "class" in attributes else ():
            if effect := rules.get("." + name):
                said, on = said | effect[0], on & ~effect[0] | effect[1]
        if "id" in attributes and (effect := rules.get("#" + attributes["id"])):
            said, on = said | effect[0], on & ~effect[0] | effect[1]
    if style := attributes.get("style"):
        effect = _EFFECTS[style]
        said, on = said | effect[0], on & ~effect[0] | effect[1]
    if "hidden" in attributes:
        on |= _UNDISPLAYED
    return outer & (_REMOVED | ~said) | on


def _effect(style: str) -> _Effect:
    said = on = 0
    for name, value in _DECLARATION.findall(";" + style.lower()):
        if name == "display":
            reason, hides = _UNDISPLAYED, value == "none"
        elif name == "visibility":
            reason, hides = _INVISIBLE, value == "hidden"
        else:
            reason = _TRANSPARENT if name == "opacity" else _TINY
            hides = bool(_ZERO.fullmatch(value.partition("/")[0]))
        if value:  # the last of each property wins
            said, on = said | reason, on | reason if hides else on & ~reason
    return said, on


class _Effects(dict[str, _Effect]):
    """Remembers the effects of short styles, which pages repeat."""

    def __missing__(self, style: str) -> _Effect:
        if len(self) > 4000:
            self.clear()
        effect = _effect(style)
        if len(style) < 1000:
            self[style] = effect
        return effect


_EFFECTS = _Effects()


def _hiding_rules(sheet: str) -> Iterator[tuple[str, _Effect]]:
    """The rules that hide one class or id whatever the screen, so none inside `@media`."""
    depth, selectors = 0, ""
    for text, brace in _BRACE.findall(_COMMENT.sub("", sheet)):
        if brace == "{":
            selectors = "" if depth else text
            depth += 1
            continue
        if selectors and ":" in text and (effect := _EFFECTS[text])[1]:
            simple = map(_SIMPLE_SELECTOR.fullmatch, selectors.split(","))
            yield from ((found[1], effect) for found in simple if found)
        depth, selectors = depth and depth - 1, ""
