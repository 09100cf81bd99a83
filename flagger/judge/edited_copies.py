"""Finds the recent corrections from which a message differs by one word."""

import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flagger.decode.spans import Spans, pack
from flagger.features.variants import FEWEST_SHARED_WORDS, variants
from flagger.message import Message
from flagger.state.likeness import NO_HASH, fails_authentication, hash_for, near_copy_keys

_RECENT = f"""
    SELECT user, label, near_copy, text, fields FROM (
        SELECT * FROM corrections WHERE near_copy != {NO_HASH} ORDER BY number DESC LIMIT 2000
    ) JOIN messages USING (key, user) WHERE length(text) <= 4000 ORDER BY time"""
_MARKS = 1 << 20


class Original(NamedTuple):
    """Holds a correction that edited copies may match."""

    user: str
    label: str
    near_copy: int
    text: bytes
    fields: bytes

    def reaches(self, copy: Message) -> bool:
        """Tell whether a copy has this one's sender and links, and is as genuine."""
        (key,) = near_copy_keys(Message(self.text, self.fields)) or [b""]
        is_forged = hash_for(self.user, key) != self.near_copy
        keys = near_copy_keys(copy)
        # A key's first line is the text.
        is_alike = bool(keys) and keys[-1].partition(b"\n")[2] == key.partition(b"\n")[2]
        return is_alike and (not is_forged or (bool(copy.fields) and fails_authentication(copy)))


class EditedCopies:
    """It never changes, so threads can share it."""

    def __init__(self, originals: Sequence[Original]) -> None:
        self._originals = originals
        rows, hashes = variants(pack([each.text for each in originals]), FEWEST_SHARED_WORDS)
        order = np.argsort(hashes)
        self._rows, self._hashes = rows[order], hashes[order]
        self._is_marked = np.zeros(_MARKS, np.bool_)
        self._is_marked[hashes >> 32 & _MARKS - 1] = True

    @classmethod
    def read(cls, database: sqlite3.Connection) -> EditedCopies | None:
        """Return those of the latest corrections, or None if they have no copies to find."""
        originals = [Original(*row) for row in database.execute(_RECENT)]
        long_enough = [o for o in originals if len(o.text.split()) >= FEWEST_SHARED_WORDS]
        return cls(long_enough) if long_enough else None

    def originals(self, texts: Spans) -> dict[int, list[Original]]:
        """Return the corrections that each text is like, the oldest first."""
        rows, hashes = variants(texts, FEWEST_SHARED_WORDS)
        maybe = self._is_marked[hashes >> 32 & _MARKS - 1]
        rows, hashes = rows[maybe], hashes[maybe]
        starts, ends = (np.searchsorted(self._hashes, hashes, side) for side in ("left", "right"))
        found = defaultdict[int, set[int]](set)
        for hit in np.flatnonzero(ends > starts).tolist():
            found[int(rows[hit])].update(self._rows[starts[hit] : ends[hit]].tolist())
        return {row: [self._originals[n] for n in sorted(each)] for row, each in found.items()}
