"""Holds raids and floods: many near-copies from different authors, or many posts from one.

A kernel finds the texts that repeat an earlier one, so that only those cost any Python.
"""

import threading
import time
from collections import OrderedDict, defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from flagger.config import BurstSettings, seconds_in
from flagger.decode.batch import Decoded
from flagger.decode.json_text import find_field
from flagger.decode.log_records import record_time
from flagger.decode.spans import Spans
from flagger.features.variants import Groups, Variants, variants
from flagger.judge.verdicts import Verdicts
from flagger.message import CLEAN, UNSURE

AUTHOR_FIELDS = "author", "author_id", "user", "user_id", "username", "sender", "from", "nick"
_NAME_FIELDS = "id", "username", "name"
_FEWEST_SHARED_WORDS = 4
# Greetings and laughter are shorter than this, or have fewer different letters.
_TELLING_LETTERS, _TELLING_ALPHABET, _FEWEST_WORDS_REPEATED = 30, 10, 3
# A replay arrives all at once, so a window also ends after this many records.
_MOST_RECORDS = 20_000
_LIVE_BATCH, _SAMPLED_RECORDS, _SLOTS = 16, 256, 1 << 19


class _Post(NamedTuple):
    number: int
    time: float
    author: Hashable


class _Streak:
    """Holds the posts of one kind that are within the window."""

    def __init__(self) -> None:
        self.posts: deque[_Post] = deque()
        self.authors: dict[Hashable, int] = {}

    def add(self, post: _Post, seconds: float) -> None:
        self.posts.append(post)
        self.authors[post.author] = self.authors.get(post.author, 0) + 1
        while (
            abs(post.time - self.posts[0].time) > seconds
            or post.number - self.posts[0].number > _MOST_RECORDS
        ):
            author = self.posts.popleft().author
            if (left := self.authors.pop(author) - 1) > 0:
                self.authors[author] = left


class Bursts:
    """Remembers recent records, across models. It is safe to use from several threads."""

    def __init__(self, settings: BurstSettings) -> None:
        self._settings, self._seconds = settings, seconds_in(settings.window)
        self._fields = (settings.author_field,) if settings.author_field else AUTHOR_FIELDS
        self._groups = Groups(_SLOTS)
        self._streaks = OrderedDict[Hashable, _Streak]()
        self._lock = threading.Lock()

    def hold(self, decoded: Decoded, verdicts: Verdicts) -> None:
        """Make each record of a burst at least `unsure`, and say how large the burst is."""
        records = decoded.records or [message.origin.record for message in decoded.messages]
        if not self._may_have_authors(records):
            return
        (data, starts, ends), size = decoded.batch.texts, len(records)
        found = variants(Spans(data, starts[:size], ends[:size]), _FEWEST_SHARED_WORDS)
        with self._lock:
            sizes = self._count(decoded, records, found)
        for row, count in sizes.items():
            verdicts.bursts[row] = count
            if verdicts.name(row) == CLEAN:
                verdicts.codes[row] = verdicts.names.index(UNSURE)

    def _may_have_authors(self, records: Sequence[Any]) -> bool:
        keys = {*self._fields, self._fields[0].partition(".")[0]}
        sample = records[:: len(records) // _SAMPLED_RECORDS + 1]
        return any(type(each) is dict and not keys.isdisjoint(each) for each in sample)

    def _count(self, decoded: Decoded, records: Sequence[Any], found: Variants) -> dict[int, int]:
        first, now = self._groups.count, time.time()
        self._forget_before(first - _MOST_RECORDS)
        groups = self._groups.add(found, len(records))
        is_repeat = groups != np.arange(first, first + len(records))
        is_repeat[groups[is_repeat & (groups >= first)] - first] = True
        # In a backlog, only a record's own time can tell a flood from a talkative author.
        is_live = len(records) <= _LIVE_BATCH
        has_times = record_time(records[0]) is not None
        sizes, early = dict[int, int](), defaultdict[Hashable, list[tuple[int, _Post]]](list)
        for row in np.flatnonzero(is_repeat | is_live | has_times).tolist():
            if (name := author_of(records[row], self._fields)) is None:
                continue
            # A name may be of any length.
            author, written = hash(str(name)), record_time(records[row])
            post = _Post(first + row, now if written is None else written, author)
            text = decoded.batch.texts.item(row) if is_repeat[row] or is_live else None
            kinds = self._kinds(author, int(groups[row]), text, is_live or written is not None)
            for kind, least, by_authors in kinds:
                streak = self._streak(kind)
                streak.add(post, self._seconds)
                early[kind].append((row, post))
                if len(streak.authors if by_authors else streak.posts) >= least:
                    # Those of this batch that began the burst can still be held.
                    for each, earlier in early.pop(kind):
                        if earlier.number >= streak.posts[0].number:
                            sizes[each] = max(sizes.get(each, 0), len(streak.posts))
        return sizes

    def _kinds(
        self, author: int, group: int, copy: bytes | None, has_time: bool
    ) -> Iterator[tuple[Hashable, int, bool]]:
        """Yield each streak that a post counts for, its limit, and whether that is of authors."""
        if has_time:
            yield ("posts", author), self._settings.posts, False
        if copy is not None:
            text = copy.decode(errors="replace")
            if len(set(text.split())) >= _FEWEST_WORDS_REPEATED or "://" in text:
                yield (author, group), self._settings.copies, False
            if _is_telling(text):
                yield group, self._settings.authors, True

    def _streak(self, kind: Hashable) -> _Streak:
        self._streaks[kind] = streak = self._streaks.pop(kind, None) or _Streak()
        return streak

    def _forget_before(self, number: int) -> None:
        streaks = self._streaks
        while streaks and next(iter(streaks.values())).posts[-1].number < number:
            streaks.popitem(last=False)


def author_of(record: Any, fields: Sequence[str] = AUTHOR_FIELDS) -> str | int | None:
    """Return the name or id of a record's author, from the first of these fields that has one."""
    for field in fields:
        author = find_field(record, field)
        if isinstance(author, dict):
            author = next((author[name] for name in _NAME_FIELDS if name in author), None)
        if type(author) in (str, int) and author != "":
            return author  # type: ignore[no-any-return]
    return None


def _is_telling(text: str) -> bool:
    """Tell whether many people would not write this by themselves. A syllable counts twice."""
    letters = [char for char in text[:500].lower() if char.isalpha()]
    weight = len(letters) + sum(char >= "\u2e80" for char in letters)
    return "://" in text or (weight >= _TELLING_LETTERS and len(set(letters)) >= _TELLING_ALPHABET)
