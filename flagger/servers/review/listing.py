"""Asks the index which messages a reviewer sees, and finds them in the queues."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec

from flagger.errors import Refusal
from flagger.message import FAILED
from flagger.servers.review.entries import QueueEntry, entries_in, split_id
from flagger.servers.review.index import Index, words_query

FIRST_PAGE = f"{1 << 62}.0"
"""This cursor comes before every card."""

_COLUMNS = "number, folder, name, digest, size, arrived, family, is_reviewed, is_taught"


class View(msgspec.Struct, frozen=True, kw_only=True):
    """Says which messages are listed, and whether near-copies are one card."""

    queue: str = ""
    """Only what waits in this queue. With none, all that waits, or all that a search finds."""
    search: str = ""
    grouped: bool = False
    upto: int | None = None
    """Leave out the messages that were found after the listing which gave this number."""


class Row(NamedTuple):
    """Holds what the index knows of one message."""

    number: int
    folder: str
    name: bytes
    digest: str
    size: int
    """A file of records may have the very same line several times."""
    arrived: int
    family: int
    is_reviewed: bool
    is_taught: bool

    @property
    def queue(self) -> str:
        """Return the name of its queue."""
        return self.folder.partition("/")[0]

    @property
    def key(self) -> str:
        """Return a name that it keeps until somebody decides or moves it."""
        return f"{self.number}/{self.is_reviewed:d}/{self.folder}"


class Listed(NamedTuple):
    """Holds the newest message of a card, and how many the card stands for."""

    row: Row
    copies: int


def waiting(index: Index) -> dict[str, int]:
    """Count the messages that wait in each queue."""
    query = "SELECT folder, sum(size) FROM entries WHERE is_reviewed = 0 GROUP BY folder"
    counts = index.database.execute(query)
    return {folder.removesuffix("/new"): n for folder, n in counts if folder.endswith("/new")}


def listed(index: Index, view: View, after: str, most: int) -> tuple[list[Listed], int]:
    """Return the cards after a cursor, the newest first, and the number of messages in them all."""
    if not (cursor := re.fullmatch(r"([0-8]?\d{1,18})\.(\d{1,18})", after or FIRST_PAGE, re.ASCII)):
        raise Refusal(400, "`after` must be the `next` of an earlier page")
    where, values = _conditions(view)
    groups = "folder, is_reviewed, family" if view.grouped else "number"
    query = f"""
        WITH cards AS MATERIALIZED (
            SELECT number, max(arrived) AS time, sum(size) AS copies FROM entries
            WHERE {where} GROUP BY {groups})
        SELECT {_COLUMNS}, copies, (SELECT sum(copies) FROM cards) FROM (
            SELECT * FROM cards WHERE (time, number) < (?, ?)
            ORDER BY time DESC, number DESC LIMIT ?
        ) JOIN entries USING (number) ORDER BY time DESC, number DESC"""
    found = index.database.execute(query, [*values, *map(int, cursor.groups()), most]).fetchall()
    return [Listed(Row(*row), copies) for *row, copies, _ in found], found[0][-1] if found else 0


def cursor_after(card: Listed) -> str:
    """Return the `after` of the page that follows this card."""
    return f"{card.row.arrived}.{card.row.number}"


def standing(index: Index, keys: Iterable[str]) -> list[Row]:
    """Return the messages with these keys that nobody has decided or moved since."""
    wanted = dict.fromkeys(keys)
    numbers = json.dumps([key.partition("/")[0] for key in wanted])
    where = "number IN (SELECT CAST(value AS INTEGER) FROM json_each(?))"
    by_key = {row.key: row for row in _rows(index, where, [numbers])}
    return [by_key[key] for key in wanted if key in by_key]


def chosen(index: Index, view: View, keys: Sequence[str] | None) -> list[list[Row]]:
    """Return the messages of each of these cards, or of all in the view, each card's own first.

    Of several keys that name one card, the first counts.
    """
    where, values = _conditions(view)
    own = None if keys is None else standing(index, keys)
    if own is not None and not view.grouped:
        return [[row] for row in own]

    def card_of(row: Row) -> object:
        return (row.folder, row.is_reviewed, row.family) if view.grouped else row.number

    cards = defaultdict(list, {card_of(row): [row] for row in reversed(own or ())})
    if own is not None:
        where += " AND family IN (SELECT value FROM json_each(?))"
        values.append(json.dumps([row.family for row in own]))
    for row in _rows(index, f"{where} ORDER BY arrived DESC", values):
        if own is None or (card_of(row) in cards and row != cards[card_of(row)][0]):
            cards[card_of(row)].append(row)
    return list(cards.values())


def with_id(index: Index, queue: str, id: str) -> list[Row]:
    """Return the message in a queue's `new` that has this id. A whole file's name will do."""
    (name, digest), folder = split_id(id), f"{queue}/new"
    if not name or b"/" in name or b"\0" in name or name.startswith(b"."):
        return []
    index.reread(folder, name)
    rows = _rows(index, "folder = ? AND name = ? AND ? IN ('', digest)", [folder, name, digest])
    return rows if len(rows) == 1 else []


def located(index: Index, rows: Iterable[Row]) -> dict[Row, QueueEntry]:
    """Find messages in the queues, reading each file once. Those that have gone are left out."""
    by_file = defaultdict[tuple[str, bytes], dict[str, Row]](dict)
    for row in rows:
        by_file[row.folder, row.name][row.digest] = row
    found = {}
    for file, wanted in by_file.items():
        for entry in entries_in(index.path(*file)):
            if entry.digest in wanted:
                found[wanted.pop(entry.digest)] = entry
                if not wanted:
                    break
        if wanted:
            index.reread(*file)
    return found


def _rows(index: Index, where: str, values: Sequence[Any]) -> list[Row]:
    query = f"SELECT {_COLUMNS} FROM entries WHERE {where}"
    return list(map(Row._make, index.database.execute(query, values)))


def _conditions(view: View) -> tuple[str, list[Any]]:
    conditions, values = ["+number <= ?"], list[Any]([min(max(view.upto or 1 << 62, 0), 1 << 62)])
    search = view.search.strip()
    if view.queue:
        conditions.append("folder = ? AND is_reviewed = 0")
        values.append(f"{view.queue}/new")
    elif not search:
        conditions.append(f"is_reviewed = 0 AND folder LIKE '%/new' AND folder != '{FAILED}/new'")
    name, digest = split_id(search)
    if len(digest) == 16 and digest.isalnum():
        conditions.append("digest = ?")
        search, values = os.fsdecode(name), [*values, digest]
    if search:
        # With the plus, SQLite walks the index of families, which is quicker for a common word.
        conditions.append("+number IN (SELECT rowid FROM words(?))")
        values.append(words_query(search) or '""')
    return " AND ".join(conditions), values
