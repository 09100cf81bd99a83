"""What styles and attributes do to whether text is seen.

An element's state is a set of the flags below. To know one more way of hiding text, add its
property to `_PROPERTY` and a test of it to `_effect`. Others are left to the model's windows.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

# A child can undo all but the first three: layouts put `font-size:0` on containers.
_UNDISPLAYED, _TRANSPARENT, NOT_TEXT, _TINY, _INVISIBLE, _BLENDED = (1 << n for n in range(6))
_PALE, _BACKDROP, REVERSED = 64, 128, 256
"""Pale text is seen only where some element has put a colour or a picture behind it."""
REMOVED = _UNDISPLAYED | _TRANSPARENT
IS_UNSEEN = [bool(state % _PALE or state & (_PALE | _BACKDROP) == _PALE) for state in range(512)]
ATTRIBUTES = {"hidden": "", "color": "color", "bgcolor": "background", "background": "background"}
"""Each attribute that styles an element, with the property that it stands for."""

Effect = tuple[int, int]
"""The flags that a style has a say on, and those of them that it turns on."""

_PROPERTY = re.compile(
    r";\s*+(display|opacity|visibility|font(?:-size)?|color|background(?:-color|-image)?|overflow(?:-y)?"
    r"|(?:max-)?(?:height|width)|(?:margin-)?(?:left|top|right)|text-indent|clip(?:-path)?"
    r"|transform|filter|unicode-bidi)\s*+:\s*+([^;!]{0,80}+)(!\s*+important)?"
)
_LENGTH = re.compile(r"(-?(?:\d{1,9}(?:\.\d{0,9})?|\.\d{1,9}))([a-z%]*+)(?:[/ ].*)?", re.DOTALL)
_PIXELS = {"pt": 4 / 3, "em": 16, "rem": 16, "%": 0.16, "vw": 10, "vh": 10, "cm": 38, "in": 96}
_PIXELS |= {"mm": 3.8, "pc": 16, "ex": 8, "ch": 8, "vmin": 10, "vmax": 10}
_BEFORE_SIZE = re.compile(r"^(?:(?:[a-z-]++|[1-9]00) ++)++")
_ESCAPE = re.compile(r"\\(?:0{0,4}([2-7][\da-f])(?![\da-f]) ?|(?=[g-z-]))")
_SMALLEST_FONT, _FAINTEST, _OFF_SCREEN = 3.5, 0.1, -500
_MOST_REMEMBERED = 12
_OFFSETS = "left", "top", "right", "margin-left", "margin-top", "text-indent"
_SHAPES = "clip", "clip-path", "transform", "filter"
_NOTHING_LEFT = re.compile(
    r"rect\((?:[01](?:px)?[ ,]*+){4}\)|(?:scale[xy]?|opacity|circle)\(0(?:\.0++)?(?:%|px)?[ ,)]"
    r"|inset\((?:[5-9]\d|100)%\)|translate[xy]?\(-\d{4,}+px"
)
_PALE_COLOUR = re.compile(
    r"#?(?:[ef]{3}|(?:f[\da-f]){3}(?:ff)?)|(?:ghost|floral)?white(?:smoke)?|snow|ivory"
    r"|rgba?\((?: ?2[45]\d[ ,]?){3}[^)]*+\)"
    r"|rgba?\((?: ?(?:9[5-9]|100)%[ ,]?){3}[^)]*+\)|hsla?\([^%]*+%[ ,]++(?:9[5-9]|100)%[^)]*+\)"
)
_NO_COLOUR = re.compile(
    r"transparent|#[\da-f]{6}00|#[\da-f]{3}0"
    r"|(?:rgb|hsl)a?\((?:(?:[^,]*+,){3}|[^/]*+/) ?0?(?:\.0\d*+)?%?\)"
)
_UNSET = "", "none", "inherit", "initial", "unset"
_SIMPLE_SELECTOR = re.compile(r"\s*+\w*+([.#][\w-]++)\s*+")
_COMMENT = re.compile(r"<!--|-->|/\*.*?(?:\*/|\Z)", re.DOTALL)
_BRACE = re.compile(r"([^{}]*+)([{}]|\Z)")


def restyled(outer: int, tag: str, attributes: dict[str, str], rules: dict[str, Effect]) -> int:
    """Return an element's state, given its parent's."""
    if outer & _TINY and ("size" in attributes or "class" in attributes):
        outer &= ~_TINY
    effects = [
        EFFECTS[f"{ATTRIBUTES[name]}:{attributes[name]}"]
        for name in ATTRIBUTES
        if name in attributes
    ]
    if rules:
        names = ["." + name for name in attributes.get("class", "").split()]
        effects += filter(None, map(rules.get, [*names, "#" + attributes.get("id", "")]))
    if style := attributes.get("style"):
        effects.append(EFFECTS[style])
    said = on = 0
    for says, turns_on in effects:
        said, on = said | says, on & ~says | turns_on
    if "hidden" in attributes:
        on |= _UNDISPLAYED
    if tag == "bdo" and attributes.get("dir", "").lower() == "rtl":
        on |= REVERSED
    return outer & (REMOVED | ~said) | on


def _is_at_most(value: str, pixels: float) -> bool:
    found = _LENGTH.fullmatch(value)
    return found is not None and float(found[1]) * _PIXELS.get(found[2], 1) <= pixels


def _unescaped(escape: re.Match[str]) -> str:
    return chr(int(escape[1], 16)).lower() if escape[1] else ""


def _effect(style: str) -> Effect:
    style = style.lower()
    if "/*" in style or "\\" in style:
        style = _ESCAPE.sub(_unescaped, _COMMENT.sub(" ", style))
    found = _PROPERTY.findall(";" + style)
    if "!" in style:
        found.sort(key=lambda each: bool(each[2]))
    return (_effect_of if len(found) < _MOST_REMEMBERED else _effect_of.__wrapped__)(
        tuple(found), "rtl" in style
    )


@lru_cache(1 << 12)
def _effect_of(found: tuple[tuple[str, str, str], ...], mentions_rtl: bool) -> Effect:
    """Many styles differ only in properties that hide nothing."""
    # The last of each property wins.
    values = {name: value.strip() for name, value, _ in found if value}
    if not values:
        return 0, 0
    get, flags = values.get, {}
    colour, behind = get("color", ""), get("background-color") or get("background", "")
    is_cut = (get("overflow-y") or get("overflow")) in ("hidden", "clip")
    boxes = ["max-height", "max-width", *["height", "width"] * is_cut]
    is_gone = False
    for name, value in values.items():
        if name in boxes or name in _OFFSETS:
            is_gone |= _is_at_most(value, 1 if name in boxes else _OFF_SCREEN)
        elif name in _SHAPES:
            is_gone |= bool(_NOTHING_LEFT.match(value))
    if is_gone or "opacity" in values:
        opacity = get("opacity", "")
        faintest = _FAINTEST * (100 if opacity.endswith("%") else 1)
        flags[_TRANSPARENT] = is_gone or _is_at_most(opacity.rstrip("%"), faintest)
    if "display" in values:
        flags[_UNDISPLAYED] = values["display"] == "none"
    if "visibility" in values:
        flags[_INVISIBLE] = values["visibility"] in ("hidden", "collapse")
    if size := get("font-size") or _BEFORE_SIZE.sub("", get("font", "")):
        flags[_TINY] = _is_at_most(size, _SMALLEST_FONT)
    if behind not in _UNSET and not _NO_COLOUR.fullmatch(behind):
        flags[_BACKDROP], flags[_BLENDED] = not _PALE_COLOUR.fullmatch(behind), False
    if get("background-image", "") not in _UNSET:
        flags[_BACKDROP] = True
    if colour not in _UNSET:
        flags[_PALE] = bool(_PALE_COLOUR.fullmatch(colour))
        flags[_BLENDED] = colour == behind or bool(_NO_COLOUR.fullmatch(colour))
    if get("unicode-bidi") == "bidi-override":
        flags[REVERSED] = mentions_rtl
    return sum(flags), sum(flag for flag, is_on in flags.items() if is_on)


class _Effects(dict[str, Effect]):
    """Remembers the effects of short styles, which pages repeat."""

    def __missing__(self, style: str) -> Effect:
        if len(self) > 4000:
            self.clear()
        effect = _effect(style)
        if len(style) < 1000:
            self[style] = effect
        return effect


EFFECTS = _Effects()


def hiding_rules(sheet: str) -> Iterator[tuple[str, Effect]]:
    """Yield the rules that change one class or id whatever the screen, so none inside `@media`."""
    depth, selectors, has_comment = 0, "", "/*" in sheet or "--" in sheet
    for text, brace in _BRACE.findall(_COMMENT.sub("", sheet) if has_comment else sheet):
        if brace == "{":
            selectors = "" if depth else text.rpartition(";")[2]  # after any `@import`
            depth += 1
            continue
        if ("." in selectors or "#" in selectors) and ":" in text:
            simple = list(filter(None, map(_SIMPLE_SELECTOR.fullmatch, selectors.split(","))))
            if simple and (effect := EFFECTS[text])[1]:
                yield from ((found[1], effect) for found in simple)
        depth, selectors = depth and depth - 1, ""
