"""What the label values in training data mean."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache

from flagger.errors import ConfigError, Unreadable
from flagger.message import CLEAN, SPAM, is_label

LABEL_NAMES = (
    *("label", "labels", "class", "category", "verdict", "target", "spam", "is_spam", "flagged"),
    *("is_flagged", "type", "tag", "sentiment", "v1", "y", "라벨", "레이블", "분류"),
)

_MEANINGS = {
    **dict.fromkeys(("ham", CLEAN, "not_flagged", "not_spam", "normal", "0", "false"), CLEAN),
    **dict.fromkeys(("1", "true"), "flagged"),
    SPAM: SPAM,
    "flagged": "flagged",
}
_FLAGS = {
    **dict.fromkeys(("1", "true", "yes", "y", "x"), True),
    **dict.fromkeys(("0", "false", "no", "n", ""), False),
}
_NUMBER = re.compile(r"\d+,0+")
_NAMES_OF_ONE_LABEL = frozenset(("spam", "is_spam", "flagged", "is_flagged"))
# Exports hold yes-or-no facts about a message that are no judgement of it.
_FACT = re.compile(
    r"has_.*|(?:.*_)?(?:id|count|verified|read|seen|edited|deleted|pinned|reply|retweet|bot"
    r"|reviewed|checked|train|test|likes|replies)"
)


@lru_cache(256)
def tidy(value: str) -> str:
    """One spelling for `Not Spam `, `not spam` and `not_spam`, or for `1` and `1.0`."""
    value = unicodedata.normalize("NFKC", value).strip().lower().removesuffix(".")
    return re.sub(r"\s+|(?<=^not)-", "_", re.sub(r"^(\d+)[.,]0+$", r"\1", value))


def is_usual(value: str) -> bool:
    return tidy(value) in _MEANINGS


def split_labels(value: str) -> list[str]:
    """Return the labels in `a,b`, `a;b`, `a|b` or a list as JSON or Python prints it."""
    if _NUMBER.fullmatch(value.strip()):
        return [value]  # with a decimal comma
    names = (name.strip(" '\"") for name in re.split("[,;|]", value.strip().strip("[](){}")))
    return [name for name in names if name] or [CLEAN]


def meaning(value: str) -> str:
    return _MEANINGS.get(tidy(value), tidy(value))


def _is_yes_or_no(values: Sequence[str]) -> bool:
    """A stray word such as N/A must not hide a label's column. Other numbers make it a count."""
    counts = Counter(values)
    odd = [value for value in counts if tidy(value) not in _FLAGS]
    filled = len(values) - counts[""]
    is_stray = 10 * sum(counts[value] for value in odd) <= filled
    return filled > 0 and is_stray and not any(char.isdigit() for value in odd for char in value)


def from_flags(columns: Mapping[str, Sequence[str]]) -> list[str] | None:
    """Return each row's labels if there is a yes-or-no column for each label, and else None.

    Several are joined by commas. A row with none is clean, unless all of its flags are empty where
    other rows say no.
    """
    names = {tidy(name): values for name, values in columns.items()}
    flags = {n: v for n, v in names.items() if not _FACT.fullmatch(n) and _is_yes_or_no(v)}
    others = names.keys() - (flags.keys() & _NAMES_OF_ONE_LABEL)
    if len(flags) < 2 or not others.isdisjoint(LABEL_NAMES):
        return None
    for name, values in flags.items():
        for odd in (value for value in set(values) if tidy(value) not in _FLAGS):
            raise Unreadable(f"the column {name!r} has {odd[:40]!r}; write yes or no there, 1 or 0")
    marked = {
        meaning(name.removeprefix("is_")): [row for row, v in enumerate(values) if _FLAGS[tidy(v)]]
        for name, values in flags.items()
    }
    rows = list(zip(*flags.values(), strict=True))
    says_no = any(v.strip() and not _FLAGS[tidy(v)] for vs in flags.values() for v in set(vs))
    found: list[list[str]] = [[] for _ in rows]
    for label in marked.keys() - {CLEAN}:
        for row in marked[label]:
            found[row].append(label)
    return [
        ",".join(sorted(labels)) or (CLEAN if not says_no or any(row) else "")
        for labels, row in zip(found, rows, strict=True)
    ]


def label_to_teach(value: str) -> str:
    if (name := meaning(value)) != CLEAN and not is_label(name):
        raise ConfigError(f"{value!r} cannot be a label: use letters, digits, _ and -")
    return name
