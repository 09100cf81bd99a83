"""What the label values in training data mean."""

import re
import unicodedata

from flagger.errors import ConfigError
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


def tidy(value: str) -> str:
    """One spelling for `Not Spam `, `not spam` and `not_spam`, or for `1` and `1.0`."""
    value = unicodedata.normalize("NFKC", value).strip().lower().removesuffix(".")
    return re.sub(r"\s+|(?<=^not)-", "_", re.sub(r"^(\d+)[.,]0+$", r"\1", value))


def is_usual(value: str) -> bool:
    return tidy(value) in _MEANINGS


def meaning(value: str) -> str:
    return _MEANINGS.get(tidy(value), tidy(value))


def label_to_teach(value: str) -> str:
    if (name := meaning(value)) != CLEAN and not is_label(name):
        raise ConfigError(f"{value!r} cannot be a label: use letters, digits, _ and -")
    return name
