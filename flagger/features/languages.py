"""Units that a language library finds. Each comes back as words for the kernel to count."""

import re
import string
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache

lazy from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from flagger.errors import import_extra
from flagger.features.templates import template_words

Splitter = Callable[[str], Iterable[str]]

_KOREAN_STOP_WORDS = "의 가 이 은 들 는 좀 잘 걍 과 도 를 으로 자 에 와 한 하다"
_WORD = re.compile(r"\w+")
_HANGUL_OR_LATIN = re.compile("[가-힣a-z]+")
_PREDICATE_TAGS = frozenset(("VV", "VA", "VX", "XSV", "XSA"))
# The tagger's memory grows with the length of a sentence, and it gives up on very long ones.
_SENTENCE = re.compile(r".{1,2000}(?: |$)|.{2000}")


def stop_words(setting: Iterable[str]) -> set[str]:
    """Return the setting's stop words, in which `english` and `korean` stand for whole lists."""
    words = {word.lower() for word in setting}
    if "english" in words:
        words = words - {"english"} | ENGLISH_STOP_WORDS
    if "korean" in words:
        words = words - {"korean"} | set(_KOREAN_STOP_WORDS.split())
    return words


@cache
def splitter(unit: str) -> Splitter | None:
    """Return the function that finds a unit's words, or None if the kernel finds them itself."""
    makers: dict[str, Callable[[], Splitter]] = {
        "lemma": _lemmas,
        "template": lambda: template_words,
        "morpheme": _morphemes,
        "whitespace": lambda: _bare_words,
    }
    return makers[unit]() if unit in makers else None


def _bare_words(text: str) -> Iterator[str]:
    return (word.strip(string.punctuation) for word in text.lower().split())


def _lemmas() -> Splitter:
    simplemma = import_extra("simplemma")

    @lru_cache(maxsize=1 << 16)
    def lemma(word: str) -> str:
        return str(simplemma.lemmatize(word, lang="en"))

    return lambda text: (w if len(w) > 40 else lemma(w) for w in _WORD.findall(text.lower()))


def _morphemes() -> Splitter:
    mecab, per_thread = import_extra("mecab_ko"), threading.local()

    def split(text: str) -> Iterator[str]:
        if not hasattr(per_thread, "tagger"):
            per_thread.tagger = mecab.Tagger()
        for sentence in _SENTENCE.findall(" ".join(_HANGUL_OR_LATIN.findall(text.lower()))):
            yield from map(_dictionary_form, per_thread.tagger.parse(sentence).splitlines()[:-1])

    return split


@lru_cache(maxsize=1 << 16)
def _dictionary_form(analysis: str) -> str:
    """Return a verb or adjective as its stem plus 다, and a verb ending as nothing."""
    surface, _, details = analysis.partition("\t")
    tags, *_, parts = details.split(",")
    tag = tags.partition("+")[0]
    if tag in _PREDICATE_TAGS:
        return (surface if parts == "*" else parts.partition("/")[0]) + "다"
    return "" if tag.startswith("E") else surface
