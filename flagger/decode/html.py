"""HTML to what a reader sees, and where it links.

The page is read as a stream of tags. Building a tree costs quadratic time or memory on nested
tags and long attribute lists, and is no quicker on ordinary pages.
"""

import re
import threading
from collections.abc import Iterator
from typing import NamedTuple

from lxml import etree

from flagger.decode import limits

_BLOCKS = """address article aside blockquote br button caption center dd div dl dt fieldset
    figcaption figure footer form h1 h2 h3 h4 h5 h6 header hr li main nav ol option p pre section
    table td textarea th tr ul"""
_BREAKS_WORDS = frozenset(_BLOCKS.split())
_NEVER_SHOWN = frozenset(("script", "style", "template", "title"))
_DECLARATION = re.compile(
    r"(?:^|;)\s*+(display|opacity|visibility|font-size|font)\s*+:\s*+([^;!\s]*+)"
)
_ZERO = re.compile(r"(?:0++(?:\.0*+)?|\.0++)[a-z%]*+|1(?:\.0*+)?p[xt]")
_SIMPLE_SELECTOR = re.compile(r"\s*+\w*+([.#][\w-]++)\s*+")
_COMMENT = re.compile(r"<!--|-->|/\*.*?(?:\*/|\Z)", re.DOTALL)
_BRACE = re.compile(r"([^{}]*+)([{}]|\Z)")
# The last two are inherited, and a child can undo them: layouts put `font-size:0` on containers.
_REMOVED, _TINY, _INVISIBLE, _NOT_TEXT = 1, 2, 4, 8


class Page(NamedTuple):
    text: str
    hidden: str
    links: list[str]
    """Where its links and images point."""


class _Reader:
    """An lxml parser target. Text gathers in one list, and is sorted out when `hiding` changes."""

    def __init__(self) -> None:
        self.run: list[str] = []
        self.data = self.run.append
        self.reset()

    def reset(self) -> None:
        self.run.clear()
        self.shown: list[str] = []
        self.hidden: list[str] = []
        self.rules: dict[str, str] = {}
        self.links: list[str] = []
        self.hiding = 0
        self.outer_hidings: list[int] = []

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        hiding = self.hiding
        self.outer_hidings.append(hiding)
        if attributes:
            if "href" in attributes:
                self.links.append(attributes["href"])
            elif tag == "img" and "src" in attributes:
                self.links.append(attributes["src"])
            if "hidden" in attributes:
                hiding |= _REMOVED
            if hiding and ("size" in attributes or "class" in attributes):
                hiding &= ~_TINY
            if self.rules:
                hiding = _restyled(
                    hiding, f"{self._rules_for(attributes)};{attributes.get('style')}"
                )
            elif "style" in attributes:
                hiding = _restyled(hiding, attributes["style"])
        if tag in _NEVER_SHOWN:
            hiding |= _NOT_TEXT
        if hiding != self.hiding:
            self._end_run(hiding)
        if tag in _BREAKS_WORDS:
            self.run.append("\n")
            if hiding and not hiding & _REMOVED:
                self.shown.append("\n")
        if len(self.outer_hidings) >= limits.HTML_DEPTH:
            raise limits.past_limit(limits.HTML_DEPTH, "nested HTML tags")

    def end(self, tag: str) -> None:
        if tag in _BREAKS_WORDS:
            self.run.append("\n")
            if self.hiding and not self.hiding & _REMOVED:
                self.shown.append("\n")
        elif tag == "style":
            self.rules.update(_hiding_rules("".join(self.run)))
            self.run.clear()
        if (hiding := self.outer_hidings.pop()) != self.hiding:
            self._end_run(hiding)

    def close(self) -> Page:
        self._end_run(0)
        page = Page("".join(self.shown), "".join(self.hidden).strip(), self.links)
        self.reset()
        return page

    def _end_run(self, next_hiding: int) -> None:
        if not self.hiding & _NOT_TEXT:
            (self.hidden if self.hiding else self.shown).extend(self.run)
        self.run.clear()
        self.hiding = next_hiding

    def _rules_for(self, attributes: dict[str, str]) -> str:
        selectors = [f".{name}" for name in attributes.get("class", "").split()[:20]]
        selectors.append(f"#{attributes.get('id')}")
        return ";".join(self.rules[name] for name in selectors if name in self.rules)


def _hiding_rules(sheet: str) -> Iterator[tuple[str, str]]:
    """The rules that hide one class or id whatever the screen, so none inside `@media`."""
    depth, selectors = 0, ""
    for text, brace in _BRACE.findall(_COMMENT.sub("", sheet)):
        if brace == "{":
            selectors = "" if depth else text
        elif selectors and _restyled(0, style := text[:500]):
            simple = map(_SIMPLE_SELECTOR.fullmatch, selectors.split(","))
            yield from ((found[1], style) for found in simple if found)
        depth = depth + 1 if brace == "{" else max(depth - 1, 0)


def _restyled(hiding: int, style: str) -> int:
    style = style.lower()
    if not ("font" in style or "display" in style or "opacity" in style or "visibility" in style):
        return hiding
    declared = dict(_DECLARATION.findall(style))  # the last of each property wins
    if declared.get("display") == "none" or _ZERO.fullmatch(declared.get("opacity", "")):
        hiding |= _REMOVED
    if size := declared.get("font-size") or declared.get("font"):
        hiding = hiding | _TINY if _ZERO.fullmatch(size.partition("/")[0]) else hiding & ~_TINY
    if visibility := declared.get("visibility"):
        hiding = hiding | _INVISIBLE if visibility == "hidden" else hiding & ~_INVISIBLE
    return hiding


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.parser = etree.HTMLParser(target=_Reader(), encoding="utf-8", huge_tree=True)


_per_thread = _PerThread()


def read_html(markup: str) -> Page:
    page: Page = etree.fromstring(markup.encode(errors="replace") or b" ", _per_thread.parser)
    return page
