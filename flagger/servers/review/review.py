"""All that a reviewer can ask or do. One thread calls it, so no listing sees a move half done."""

import contextlib
import sqlite3
import time
from collections.abc import Iterator

import msgspec

from flagger.decode.labels import meaning
from flagger.errors import FlaggerError, Refusal
from flagger.message import CLEAN, FIXED_VERDICTS, SPAM, UNSURE, is_label
from flagger.servers.batcher import Daemon
from flagger.servers.review import listing
from flagger.servers.review.cards import Card, queued_cards
from flagger.servers.review.decisions import Decisions
from flagger.servers.review.index import Index
from flagger.servers.review.listing import Listed, View
from flagger.servers.review.useful import WEIGHED_CARDS, Usefulness
from flagger.state import model_store, store
from flagger.state.volume import KEPT_DAYS, Volume

_PAGE_CARDS, _USEFUL_CARDS = 12, 20
_REQUEST_SECONDS, _STEP_SECONDS = 1.0, 0.03


class Overview(msgspec.Struct):
    queues: dict[str, int]
    """How many messages wait in each."""
    clean: int
    labels: list[str]
    model: str
    revision: int
    """It changes whenever a listing might."""
    is_filling: bool
    """The index does not hold every message yet."""


class Page(msgspec.Struct):
    messages: list[Card]
    next: str | None
    """While this is set there may be more, even after an empty page."""
    total: int = 0
    """The number of messages in the view, with all copies."""
    upto: int = 0
    """Pass this with a decision, so that it leaves out what has arrived since."""


class Cards(View, frozen=True, kw_only=True):
    """Names cards of a view by their keys."""

    keys: tuple[str, ...] = ()


class Decision(Cards, frozen=True, kw_only=True):
    """It is for one message by `queue` and `id`, for cards by their `keys`, or for `all`."""

    label: str
    id: str = ""
    all: bool = False
    is_new_label: bool = False


class Decided(msgspec.Struct):
    undo: str
    messages: int


class Restored(msgspec.Struct):
    queue: str
    id: str


class Day(msgspec.Struct):
    date: str
    verdicts: dict[str, int]
    corrections: int


class History(msgspec.Struct):
    days: list[Day]
    retrain: model_store.RetrainNote | None


class Review:
    """The index is made when it is first needed, so a daemon that nobody reviews has none."""

    def __init__(self, daemon: Daemon, volume: Volume) -> None:
        self._daemon, self._volume = daemon, volume
        self._decisions, self._usefulness = Decisions(daemon), Usefulness()
        self._open_index: Index | None = None

    def keep_up(self) -> bool:
        """Do a little of the background work, and tell whether more is waiting."""
        if self._open_index or self._daemon.config.review_index.exists():
            with self._index(follows=False) as index:
                if index.follow(_STEP_SECONDS):
                    return True
                index.purge()
        return False

    def overview(self) -> Overview:
        """Count what waits."""
        with self._index() as index:
            counts, labels = listing.waiting(index), self._labels()
            queues = {name: counts.get(name, 0) for name in (UNSURE, *labels)}
            model, clean = self._daemon.current().model.metadata.id, counts.get(CLEAN, 0)
            return Overview(queues, clean, labels, model, index.revision, index.is_filling)

    def page(self, view: View, after: str, by_usefulness: bool, may_be_partial: bool) -> Page:
        """Return the next cards of a view."""
        with self._index(view) as index:
            if index.is_filling and not may_be_partial:
                index.follow(_REQUEST_SECONDS)
                return Page([], after or listing.FIRST_PAGE)
            most = WEIGHED_CARDS if by_usefulness else _PAGE_CARDS
            found, total = listing.listed(index, view, after, most)
            cursor = listing.cursor_after(found[-1]) if len(found) == most else None
            if by_usefulness:
                model, examples = self._daemon.current().model, self._daemon.config.examples
                found = self._usefulness.first(index, model, examples, found, _USEFUL_CARDS)
                cursor = None
            return Page(self._cards(index, found), cursor, total, index.highest)

    def copies(self, cards: Cards) -> Page:
        """Return, with only their keys and counts, those of these cards that still stand."""
        with self._index(cards) as index:
            found = listing.chosen(index, cards, cards.keys)
            brief = [Card("", key=c[0].key, copies=sum(row.size for row in c)) for c in found]
            return Page(brief, None, upto=index.highest)

    def decide(self, asked: Decision) -> Decided:
        """Record the label, and move the messages."""
        label, known = asked.label, (CLEAN, *self._labels())
        if asked.is_new_label and label not in known:
            label = meaning(label.strip())
            if label != CLEAN and not is_label(label):
                raise Refusal(422, "a label is one word of letters, digits, _ and -")
        elif label not in known:
            raise Refusal(422, f"the label must be one of {', '.join(known)}")
        if asked.all and asked.upto is None:
            raise Refusal(422, "a decision on all needs the `upto` of the listing that was seen")
        with self._index(asked, follows=False) as index:
            if asked.id:
                cards = [[row] for row in listing.with_id(index, asked.queue, asked.id)]
            else:
                cards = listing.chosen(index, asked, None if asked.all else asked.keys)
            return Decided(*self._decisions.decide(index, cards, label))

    def undo(self, ticket: str) -> Restored:
        """Take a decision back, and name the first of its messages."""
        with self._index(follows=False) as index:
            row, id = self._decisions.undo(index, ticket)
            return Restored(row.queue, id)

    def history(self) -> History:
        """Return the figures of the last days."""
        config, since = self._daemon.config, time.time() - KEPT_DAYS * 86400
        taught = store.corrections_by_day(config.examples, since)
        days = [Day(day, each, taught.get(day, 0)) for day, each in self._volume.by_day().items()]
        return History(days, model_store.last_retrain(config.retrain_note))

    def _labels(self) -> list[str]:
        existing = {queue.path.name for queue in self._daemon.queues.existing()}
        labels = existing.union(self._daemon.current().labels).difference(FIXED_VERDICTS)
        return sorted(labels, key=lambda label: (label == SPAM, label))

    def _cards(self, index: Index, found: list[Listed]) -> list[Card]:
        entries = listing.located(index, (card.row for card in found))
        present = [(card, entries[card.row]) for card in found if card.row in entries]
        return queued_cards(self._daemon.current(), index.options, present)

    @contextlib.contextmanager
    def _index(self, view: View | None = None, follows: bool = True) -> Iterator[Index]:
        if view and view.queue and view.queue not in (names := (*FIXED_VERDICTS, *self._labels())):
            raise Refusal(404, f"the queue must be one of {', '.join(names)}")
        config, index = self._daemon.config, self._open_index
        wanted = self._daemon.queues.root.absolute(), config.settings.read_options
        if index and (index.queues, index.options) != wanted:
            self._close_index()
            index = None
        try:
            self._open_index = index = index or Index(config.review_index, *wanted)
            if follows:
                index.follow(_REQUEST_SECONDS, only_quick=True)
            yield index
        except sqlite3.Error as error:
            self._close_index()
            config.review_index.unlink(missing_ok=True)
            raise FlaggerError(f"the review index is started afresh, after: {error}") from None

    def _close_index(self) -> None:
        if self._open_index:
            self._open_index.close()
        self._open_index = None
