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
from flagger.decode.log_records import record_times
from flagger.decode.spans import Ints, Spans, pack
from flagger.features.variants import Groups, Variants, variants
from flagger.judge.verdicts import Verdicts
from flagger.message import CLEAN, UNSURE
from flagger.model.kernel import Doubles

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
    author: int


class _Posts(NamedTuple):
    """Holds the columns of many posts."""

    numbers: Ints
    times: Doubles
    authors: Ints

    def select(self, rows: Ints | slice) -> _Posts:
        return _Posts(self.numbers[rows], self.times[rows], self.authors[rows])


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
        self._recent = _Posts(np.zeros(0, np.int64), np.zeros(0), np.zeros(0, np.int64))
        self._lock = threading.Lock()

    @staticmethod
    def warm_up() -> None:
        """Load the compiled kernels now, and not under the first record."""
        Groups(1).add(variants(pack([b"warm up"]), _FEWEST_SHARED_WORDS), 1)

    def hold(self, decoded: Decoded, verdicts: Verdicts) -> None:
        """Make each record of a burst at least `unsure`, and say how large the burst is."""
        records = decoded.records or [message.origin.record for message in decoded.messages]
        if not self._may_have_authors(records):
            return
        (data, starts, ends), size = decoded.batch.texts, len(records)
        found = variants(Spans(data, starts[:size], ends[:size]), _FEWEST_SHARED_WORDS)
        authors, stated = self._authors(records), np.array(record_times(records), float)
        # In a backlog, only a record's own time can tell a flood from a talkative author.
        is_timed = (size <= _LIVE_BATCH) | ~np.isnan(stated)
        times = np.where(np.isnan(stated), time.time(), stated)
        with self._lock:
            posts = _Posts(np.arange(size) + self._groups.count, times, authors)
            sizes = self._copies(decoded.batch.texts, found, posts)
            for row, count in self._floods(posts, np.flatnonzero(is_timed & (authors != 0))):
                sizes[row] = max(sizes.get(row, 0), count)
        for row, count in sizes.items():
            verdicts.bursts[row] = count
            if verdicts.name(row) == CLEAN:
                verdicts.codes[row] = verdicts.names.index(UNSURE)

    def _may_have_authors(self, records: Sequence[Any]) -> bool:
        keys = {*self._fields, self._fields[0].partition(".")[0]}
        sample = records[:: len(records) // _SAMPLED_RECORDS + 1]
        return any(type(each) is dict and not keys.isdisjoint(each) for each in sample)

    def _authors(self, records: Sequence[Any]) -> Ints:
        """Return a hash of each record's author, since a name may be of any length, or else 0."""
        first = records[0] if type(records[0]) is dict else {}
        usual = next((field for field in self._fields if field in first), "")
        names = (
            name
            if type(each) is dict and type(name := each.get(usual)) is str and name
            else author_of(each, self._fields)
            for each in records
        )
        return np.array([0 if name is None else hash(str(name)) for name in names], np.int64)

    def _copies(self, texts: Spans, found: Variants, posts: _Posts) -> dict[int, int]:
        """Return the size of each row's raid, or of its flood of copies."""
        first, size = self._groups.count, len(posts.numbers)
        self._forget_before(first - _MOST_RECORDS)
        groups = self._groups.add(found, size)
        is_repeat = (groups != posts.numbers) | (size <= _LIVE_BATCH)
        is_repeat[groups[is_repeat & (groups >= first)] - first] = True
        sizes, early = dict[int, int](), defaultdict[Hashable, list[int]](list)
        for row in np.flatnonzero(is_repeat & (posts.authors != 0)).tolist():
            post = _Post(first + row, float(posts.times[row]), int(posts.authors[row]))
            text, group = texts.item(row).decode(errors="replace"), int(groups[row])
            for kind, least, by_authors in self._kinds(post.author, group, text):
                streak = self._streak(kind)
                streak.add(post, self._seconds)
                early[kind].append(row)
                if len(streak.authors if by_authors else streak.posts) >= least:
                    # Those of this batch that began the burst can still be held.
                    for each in early.pop(kind):
                        if first + each >= streak.posts[0].number:
                            sizes[each] = max(sizes.get(each, 0), len(streak.posts))
        return sizes

    def _kinds(self, author: int, group: int, text: str) -> Iterator[tuple[Hashable, int, bool]]:
        """Yield each streak that a copy counts for, its limit, and whether that is of authors."""
        if len(set(text.split())) >= _FEWEST_WORDS_REPEATED or "://" in text:
            yield (author, group), self._settings.copies, False
        if _is_telling(text):
            yield group, self._settings.authors, True

    def _floods(self, posts: _Posts, rows: Ints) -> Iterator[tuple[int, int]]:
        """Yield each of these rows that is in a flood of posts, with that flood's size."""
        if not len(rows):
            return
        first, least = int(posts.numbers[0]), self._settings.posts
        oldest = self._recent.numbers.searchsorted(first - _MOST_RECORDS)
        both: Any = zip(self._recent.select(slice(oldest, None)), posts.select(rows), strict=True)
        self._recent = recent = _Posts(*map(np.concatenate, both))
        own = np.flatnonzero(np.isin(recent.authors, posts.authors[rows]))
        numbers, times, authors = recent.select(own[np.argsort(recent.authors[own], kind="stable")])
        later, earlier = slice(least - 1, None), slice(1 - least)
        is_close = np.abs(times[later] - times[earlier]) <= self._seconds
        for author in np.unique(authors[later][is_close & (authors[later] == authors[earlier])]):
            part = slice(authors.searchsorted(author), authors.searchsorted(author, "right"))
            sizes, places = _flood_sizes(times[part], self._seconds, least), numbers[part] - first
            is_held = (sizes > 0) & (places >= 0)
            yield from zip(places[is_held].tolist(), sizes[is_held].tolist(), strict=True)

    def _streak(self, kind: Hashable) -> _Streak:
        self._streaks[kind] = streak = self._streaks.pop(kind, None) or _Streak()
        return streak

    def _forget_before(self, number: int) -> None:
        streaks = self._streaks
        while streaks and next(iter(streaks.values())).posts[-1].number < number:
            streaks.popitem(last=False)


def _flood_sizes(times: Doubles, seconds: float, least: int) -> Ints:
    """For each of one author's posts, count the first full window that it is in, or give 0."""
    # An export may list the newest first.
    elapsed = np.abs(np.diff(times, prepend=times[0])).cumsum()
    places, starts = np.arange(len(times)), elapsed.searchsorted(elapsed - seconds)
    counts = places - starts + 1
    full = np.append(places[counts >= least], len(times))
    ends = full[full.searchsorted(places)]
    sizes: Ints = np.append(counts, 0)[ends] * (np.append(starts, 0)[ends] <= places)
    return sizes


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
