"""A message as the review page shows it."""

import contextlib
import re
from collections.abc import Sequence
from itertools import islice

import msgspec

from flagger.decode.links import hosts_of
from flagger.decode.options import ReadOptions
from flagger.errors import Unreadable
from flagger.judge.judge import Judge
from flagger.message import Message
from flagger.model.explain import explain, highlighted
from flagger.servers.review.entries import SHOWN_BYTES, QueueEntry, facts_of, printable
from flagger.servers.review.listing import Listed

_SHOWN_CLUES, _SHOWN_LINKS, _LINKS_READ = 6, 12, 300
_BLANK_LINES = re.compile(r"\n\s*\n")
# The other kinds of clue, such as subwords and the shapes of headers, tell a person nothing.
_READABLE_CLUES = re.compile(
    r"(first |last )?word|phrase|signal|disguise|language|caution|kind of line|from|subject|link"
)
_HOST_IN_WORDS = re.compile(r"\b(?:[a-z\d-]{1,63}\.){1,8}[a-z]{2,20}\b")


class Clue(msgspec.Struct):
    field: str
    term: str
    weight: float


class Link(msgspec.Struct):
    host: str
    """Where it really leads."""
    text: str
    misleads: bool
    """Its text names another host."""


class Card(msgspec.Struct):
    """With the verdict that it would get now."""

    verdict: str
    score: float | None = None
    note: str = ""
    rule: str = ""
    """The rule that gives the verdict, and will give it again whatever is decided."""
    label: str = ""
    id: str = ""
    key: str = ""
    """Names the card in a decision, until it is decided or moved."""
    name: str = ""
    queue: str = ""
    state: str = ""
    """It is waiting, reviewed, or taken by a consumer."""
    time: float = 0
    """When it arrived in a queue."""
    copies: int = 1
    headers: dict[str, str] = {}
    """A mail's main headers, or a record's other members."""
    links: list[Link] = []
    attachments: list[str] = []
    pieces: list[tuple[str, float]] = []
    """The text that decided, each piece with its pull: from -1, clean, to 1, the label."""
    opening: str = ""
    """How the message begins, if the text that decided is hidden or comes later."""
    is_cut: bool = False
    """The text is longer than can be shown."""
    clues: list[Clue] = []


def cards(judge: Judge, messages: Sequence[Message | Unreadable]) -> list[Card]:
    """Judge messages, and say why each gets its verdict."""
    shown = []
    for message, outcome in zip(messages, judge.messages(messages).each(), strict=True):
        card = Card(outcome.verdict, outcome.score)
        match outcome.note:
            case "correction", _:
                card.note = "corrected"
            case kind, detail:
                card.note = printable(f"{kind}: {detail}")
                card.rule = str(detail) if kind == "rule" else ""
        if isinstance(message, Message):
            _fill(card, judge, message)
        shown.append(card)
    return shown


def queued_cards(
    judge: Judge, options: ReadOptions, found: Sequence[tuple[Listed, QueueEntry]]
) -> list[Card]:
    """Return the cards of those of these entries that are still there."""
    read = []
    for listed, entry in found:
        with contextlib.suppress(OSError):
            read.append((listed, entry, entry.read(options)))
    shown = cards(judge, [message for _, _, message in read])
    for card, ((row, copies), entry, message) in zip(shown, read, strict=True):
        card.id, card.key, card.name = entry.id, row.key, row.name.decode(errors="replace")
        card.queue, card.time, card.copies = row.queue, row.arrived / 1e9, copies
        is_taken = row.folder.endswith("/cur")
        card.state = "reviewed" if row.is_reviewed else "taken" if is_taken else "waiting"
        if isinstance(message, Unreadable):
            card.pieces = [(_tidy(entry.opening()), 0)]
        if not card.note and isinstance(size := entry.verdict_record().get("burst"), int):
            card.note = f"part of a burst of {size:,}"
    return shown


def _fill(card: Card, judge: Judge, message: Message) -> None:
    explanation, origin = explain(judge.model, message, judge.thresholds), message.origin
    card.label = card.verdict if card.verdict in judge.labels else explanation.label
    card.headers = facts_of(message)
    card.links = _links(origin.links)
    card.attachments = list(map(printable, origin.targets[len(origin.links) :][:_SHOWN_LINKS]))
    card.pieces = highlighted(judge.model, explanation, _tidy(explanation.text))
    card.is_cut = len(message.text) > SHOWN_BYTES
    readable = (
        Clue(field, term, weight)
        for field, term, weight in explanation.clues
        if _READABLE_CLUES.fullmatch(field) and round(weight, 1) and any(map(str.isalnum, term))
    )
    card.clues = [*islice(readable, _SHOWN_CLUES)] or [Clue(*c) for c in explanation.clues[:1]]
    if nearest := explanation.neighbour:
        card.clues = [Clue(f"nearest, {nearest.label}", nearest.text[:300], card.clues[0].weight)]
    if not message.text.startswith(explanation.text[:-1].encode()):
        card.opening = _tidy(message.text[:SHOWN_BYTES].decode(errors="replace"))


def _links(links: Sequence[tuple[str, str | None]]) -> list[Link]:
    """Return one link for each host, with those that mislead first."""
    by_host: dict[str, Link] = {}
    for target, text in links[:_LINKS_READ]:
        for host in hosts_of([target], len(target)) if text is not None else ():
            words = printable(" ".join((text or "").split()))
            named = [each.removeprefix("www.") for each in _HOST_IN_WORDS.findall(words.lower())]
            misleads = bool(named) and not any(f".{host}".endswith(f".{each}") for each in named)
            if misleads or host not in by_host:
                by_host[host] = Link(printable(host), words, misleads)
    return sorted(by_host.values(), key=lambda link: not link.misleads)[:_SHOWN_LINKS]


def _tidy(text: str) -> str:
    lines = (" ".join(line.split()) for line in text[:SHOWN_BYTES].splitlines())
    return _BLANK_LINES.sub("\n\n", "\n".join(lines)).strip()
