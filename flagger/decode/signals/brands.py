"""The well-known organisations of brands.txt: which one a text names, and whose a domain is."""

import re
import unicodedata
from functools import cache
from pathlib import Path
from typing import NamedTuple

_WORD = re.compile(r"[a-z\d&]+")
_LOOK_ALIKES = str.maketrans("01i35", "olles")
_AS_LATIN = str.maketrans(
    "АВЕКМНОРСТУХЅІЈаеорсухѕіјԁӏΑΒΕΖΗΙΚΜΝΟΡΤΥΧαιορνᴀʙᴄᴅᴇꜰɢʜɪᴊᴋʟᴍɴᴏᴘʀꜱᴛᴜᴠᴡʏᴢ",
    "ABEKMHOPCTYXSIJaeopcyxsijdlABEZHIKMNOPTYXaiopvabcdefghijklmnoprstuvwyz",
)
_SHORTEST_INSIDE_A_WORD = 6
ROLE_WORDS = frozenset(
    """account accounts admin administrator alert alerts bank billing card care center centre
    claims cloud customer delivery department dept desk express help helpdesk id inc info live mail
    member membership notice notification notifications office official online parcel pay payment
    payments refund renewal reply reward rewards secure security service services shipping store
    support survey team tracking verification wallet webmail""".split()  # noqa: SIM905
)
"""These words in a sender's name say that it is an organisation and no person."""


class _Brands(NamedTuple):
    by_words: dict[str, str]
    """Each Latin name, as lower-case words, with the brand that it stands for."""
    first_words: frozenset[str]
    ambiguous: frozenset[str]
    korean: dict[str, str]
    korean_pattern: re.Pattern[str]
    by_skeleton: dict[str, str]
    skeleton_pattern: re.Pattern[str]
    by_domain: dict[str, str]


def _skeleton(text: str) -> str:
    """One spelling for `PayPal`, `paypa1` and `PayPaI`."""
    return text.replace("rn", "m").replace("vv", "w").translate(_LOOK_ALIKES)


@cache
def _brands() -> _Brands:
    by_words, korean, by_domain, ambiguous = {}, {}, dict[str, str](), set()
    for line in Path(__file__).with_name("brands.txt").read_text("utf-8").splitlines():
        if not line or line.startswith("#"):
            continue
        listed, _, domains = line.partition(": ")
        names = listed.split(", ")
        brand = names[0].rstrip("?")
        by_domain |= dict.fromkeys(domains.split(), brand)
        for name in names:
            if not name.isascii():
                korean[name] = brand
                continue
            by_words[words := " ".join(_WORD.findall(name.lower()))] = brand
            if name.endswith("?"):
                ambiguous.add(words)
    by_skeleton = {
        _skeleton(joined): brand
        for words, brand in by_words.items()
        if len(joined := words.replace(" ", "")) >= _SHORTEST_INSIDE_A_WORD
        and words not in ambiguous
    }
    return _Brands(
        by_words,
        frozenset(words.partition(" ")[0] for words in by_words),
        frozenset(ambiguous),
        korean,
        re.compile("|".join(sorted(korean, key=len, reverse=True))),
        by_skeleton,
        re.compile("|".join(by_skeleton)),
        by_domain,
    )


def words_of(text: str) -> list[str]:
    """Return a text's Latin words in lower case, without accents or styling."""
    if not text.isascii():
        text = unicodedata.normalize("NFKD", text)
        text = "".join(c for c in text if unicodedata.category(c) not in ("Mn", "Cf"))
    return _WORD.findall(text.lower())


def owner_of(domain: str, is_national: bool) -> str:
    """Return the brand whose domain this is, or "". `is_national` lets `name.*` match it."""
    by_domain, (name, _, ending) = _brands().by_domain, domain.partition(".")
    return by_domain.get(domain) or by_domain.get(f"{name}.*" if is_national else ending, "")


def named_in(text: str) -> list[str]:
    """Return the brands that a text names."""
    brands, words = _brands(), _WORD.findall(text.lower())
    found = (
        [] if text.isascii() else [brands.korean[n] for n in brands.korean_pattern.findall(text)]
    )
    if not brands.first_words.isdisjoint(words):
        starts = (start for start, word in enumerate(words) if word in brands.first_words)
        for name in (" ".join(words[at : at + size]) for at in starts for size in (3, 2, 1)):
            if name in brands.by_words and name not in brands.ambiguous:
                found.append(brands.by_words[name])
    return found


def _in_latin(name: str) -> str:
    """Respell each word that has only Latin letters and their look-alikes."""
    pairs = ((word, word.translate(_AS_LATIN)) for word in name.split())
    return " ".join(latin if latin.isascii() else word for word, latin in pairs)


def claimed_by(name: str) -> str:
    """Return the brand that a sender's name or a host claims to be, however it is spelled."""
    brands, words = _brands(), words_of(name if name.isascii() else _in_latin(name))
    if named := named_in(" ".join(words)) or named_in(name):
        return named[0]
    if found := brands.skeleton_pattern.search(_skeleton("".join(words))):
        return brands.by_skeleton[found[0]]
    return brands.by_words.get("".join(word for word in words if word not in ROLE_WORDS), "")
