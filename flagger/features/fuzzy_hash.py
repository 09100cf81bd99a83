"""The fuzzy hash, which ignores letter case, digits, spacing and simple disguise.

These hashes are stored with corrections, so any change here needs a migration. For the same
reason no model's alphabet is used, which also spares `learn` the loading of a model.
"""

import hashlib
import unicodedata

_LOOK_ALIKES = str.maketrans("авекмнорстухіјѕԁһԛԝαβεικνορτυχ", "abekmhopctyxijsdhqwabeikvoptux")
_DROPPED = "0123456789\u2800\u3164\ufe0e\ufe0f\ufffd"
_BYTE_WEIGHTS = [int.from_bytes(hashlib.sha256(bytes([n])).digest()[:4]) for n in range(256)]


class _Folding(dict[int, str]):
    """Maps each code point to its fuzzy text, which is worked out when it is first met."""

    def __missing__(self, point: int) -> str:
        char = chr(point)
        plain = "" if char in _DROPPED else unicodedata.normalize("NFKD", char).casefold()
        self[point] = folded = "".join(
            part
            for part in plain.translate(_LOOK_ALIKES)
            if not (part.isspace() or part in _DROPPED or unicodedata.category(part) == "Cf")
        )
        return folded


_FOLDING = _Folding()


def fuzzy_text(text: str) -> str:
    """Return what the fuzzy hash reads of a text. Each character is folded on its own."""
    return text.translate(_FOLDING)


def fuzzy_hash(folded: str) -> int:
    """Return a checksum that ignores order, so a kernel can add it up character by character."""
    return sum(map(_BYTE_WEIGHTS.__getitem__, folded.encode()))
