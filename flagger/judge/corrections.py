"""Applies stored corrections to verdicts, without a retrain."""

import bisect
import itertools
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flagger.decode.batch import Decoded
from flagger.decode.spans import Ints, Spans
from flagger.features.hashed import fuzzy_hashes
from flagger.judge.edited_copies import EditedCopies, Original
from flagger.judge.verdicts import Verdicts
from flagger.message import CLEAN, EVERYONE, Message, names_of
from flagger.state import database as db
from flagger.state.likeness import (
    NO_HASH,
    Hashes,
    delivery_key,
    hash_for,
    key_of,
    near_copy_keys,
    sender_key,
)

_HASH, _OWNER, _LABEL, _TIME = range(4)
_MOST_VOTES = 5
_NO_ENTRIES = np.empty((4, 0), np.int64)
_ROW = np.dtype([("label", object), *((name, np.int64) for name in ("time", *Hashes._fields))])


class _Taught(NamedTuple):
    """What the corrections with one hash say."""

    latest: str
    commonest: str | None
    """The commonest label since the last `clean`."""


class Corrections:
    """The stored corrections at one revision. It never changes, so threads can share it."""

    def __init__(
        self,
        revision: int = 0,
        entries: Ints = _NO_ENTRIES,
        names: Sequence[str] = (),
        edited: EditedCopies | None = None,
    ) -> None:
        """`entries` has a column for each hash of each correction, sorted by hash.

        Its rows are the hash, the correction's exact hash, its label's place in `names`, its time.
        """
        self._revision, self._entries, self._names = revision, entries, names
        self._edited = edited
        self._hashes = entries[_HASH].data
        self._taught: dict[int, _Taught] = {}
        in_use = np.flatnonzero(np.bincount(entries[_LABEL])).tolist()
        self.labels = sorted({names[code] for code in in_use} - {CLEAN})

    def __bool__(self) -> bool:
        return bool(self._entries.size)

    def updated(self, path: Path, wait: float) -> Corrections:
        """Return the corrections as they are stored now, reading only those that changed."""
        if not path.exists():
            return Corrections() if self._revision else self
        with db.connect(path, wait, only_reads=True) as database:
            with db.transaction(database, "DEFERRED"):
                if (revision := db.revision(database)) == self._revision:
                    return self
                query = "SELECT 1 FROM revisions WHERE number = ?"
                is_same_file = database.execute(query, [self._revision]).fetchone()
                base = self if is_same_file else Corrections()
                query = f"SELECT {', '.join(_ROW.names or ())} FROM corrections WHERE number > ?"
                try:
                    rows = np.fromiter(database.execute(query, [base._revision]), _ROW)
                    if not all(map(db.is_stored_label, set(rows["label"]))):
                        raise ValueError
                    edited = EditedCopies.read(database)
                except TypeError, AttributeError, ValueError, OverflowError:
                    raise db.damaged(path, "a row makes no sense") from None
            return base._with(revision, rows, edited)

    def _with(
        self, revision: int, rows: NDArray[np.void], edited: EditedCopies | None
    ) -> Corrections:
        codes = {name: n for n, name in enumerate(dict.fromkeys([*self._names, *rows["label"]]))}
        labels = np.fromiter(map(codes.__getitem__, rows["label"]), np.int64)
        new = np.hstack([[rows[h], rows["exact"], labels, rows["time"]] for h in Hashes._fields])
        is_live = new[_LABEL] != codes.get(db.FORGOTTEN, -1)
        wanted = np.flatnonzero(is_live & (new[_HASH] != NO_HASH))
        new = new.take(wanted[np.argsort(new[_HASH, wanted])], axis=1)
        kept = self._entries.compress(~np.isin(self._entries[_OWNER], rows["exact"]), axis=1)
        entries = np.insert(kept, np.searchsorted(kept[_HASH], new[_HASH]), new, axis=1)
        return Corrections(revision, np.ascontiguousarray(entries), list(codes), edited)

    def overrule(self, decoded: Decoded, verdicts: Verdicts) -> None:
        """Give each corrected message its label."""
        batch, users = decoded.batch, decoded.users
        (data, starts, ends), size, hashes = batch.texts, batch.size, self._entries[_HASH]
        sums = fuzzy_hashes(texts := Spans(data, starts[:size], ends[:size]))
        is_familiar = hashes[np.searchsorted(hashes, sums) % len(hashes)] == sums
        is_mail = batch.is_mail[:size]
        originals = self._edited.originals(texts) if self._edited else {}
        is_familiar[list(originals)] = True
        for row in np.flatnonzero(is_familiar | is_mail).tolist():
            user = users[row] if users else EVERYONE
            if label := self._label(
                decoded.message(row), user, is_familiar[row], originals.get(row, [])
            ):
                verdicts.overrule(row, label, ("correction", True))

    def _label(
        self, message: Message, user: str, is_familiar: bool, originals: list[Original]
    ) -> str | None:
        """A correction of this very message comes first, and a user's own before everyone's."""
        teachers = [*names_of(user), EVERYONE] if user else [EVERYONE]
        key = key_of(message) if is_familiar else None
        for teacher in teachers:
            if exact := self._find(teacher, key):
                return exact.latest
        if old := self._find(EVERYONE, delivery_key(message)):
            return old.latest
        sender, copies = sender_key(message, user), near_copy_keys(message) if is_familiar else []
        for teacher in teachers:
            if on_sender := self._find(teacher, sender):
                if on_sender.latest == CLEAN:
                    return CLEAN
                sender = None  # this user has junked the sender, whoever else rescued it
            for copy in copies:
                if on_copies := self._find(teacher, copy):
                    return on_copies.commonest
            own = [each for each in originals if each.user == teacher][-_MOST_VOTES:]
            if labels := [each.label for each in own if each.reaches(message)]:
                return _summary(labels).commonest
        return None

    def _find(self, user: str, key: bytes | None) -> _Taught | None:
        if key is None:
            return None
        if (number := hash_for(user, key)) not in self._taught:
            start = bisect.bisect_left(self._hashes, number)
            if start == len(self._hashes) or self._hashes[start] != number:
                return None
            found = self._entries[:, start : bisect.bisect_right(self._hashes, number, start)]
            codes = found[_LABEL, np.argsort(found[_TIME])].tolist()
            self._taught[number] = _summary([self._names[code] for code in codes])
        return self._taught[number]


def _summary(labels: list[str]) -> _Taught:
    latest_first = labels[::-1]
    votes = Counter(itertools.takewhile(CLEAN.__ne__, latest_first))
    return _Taught(latest_first[0], votes.most_common(1)[0][0] if votes else None)
