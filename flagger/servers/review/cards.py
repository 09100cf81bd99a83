"""A message as the review page shows it."""

import re
from collections.abc import Sequence

import msgspec

from flagger.decode.mime import header_text
from flagger.judge.judge import Judge
from flagger.message import Message
from flagger.model.explain import explain, highlighted
from flagger.servers.review.listing import Found

_SHOWN_CHARS = 32 << 10
_SHOWN_CLUES = 6
_BLANK_LINES = re.compile(r"\n\s*\n")


class Clue(msgspec.Struct):
    field: str
    term: str
    weight: float


class Card(msgspec.Struct):
    """With the verdict that it would get now."""

    id: str
    time: float
    verdict: str
    score: float | None = None
    note: str = ""
    label: str = ""
    headers: dict[str, str] = {}
    pieces: list[tuple[str, float]] = []
    """The text that decided, each piece with its pull: from -1, clean, to 1, the label."""
    opening: str = ""
    """How the message begins, if the text that decided is hidden or comes later."""
    clues: list[Clue] = []


def cards(judge: Judge, found: Sequence[Found]) -> list[Card]:
    outcomes = judge.messages([message for _, _, message in found]).each()
    shown = []
    for (id, time, message), (verdict, score, note, _) in zip(found, outcomes, strict=True):
        card = Card(id, time, verdict, score)
        if note:
            card.note = "corrected" if note[0] == "correction" else f"{note[0]}: {note[1]}"
        if isinstance(message, Message):
            _fill(card, judge, message)
        shown.append(card)
    return shown


def _fill(card: Card, judge: Judge, message: Message) -> None:
    explanation, headers = explain(judge.model, message, judge.thresholds), message.origin.headers
    card.label = card.verdict if card.verdict in judge.labels else explanation.label
    card.headers = {
        name: header_text(headers[name][0]).encode(errors="replace").decode()[:300]
        for name in ("from", "to")
        if name in headers
    }
    card.pieces = highlighted(judge.model, explanation, _tidy(explanation.text))
    card.clues = [Clue(*clue) for clue in explanation.clues[:_SHOWN_CLUES]]
    if nearest := explanation.neighbour:
        card.clues = [Clue(f"nearest, {nearest.label}", nearest.text[:300], card.clues[0].weight)]
    if not message.text.startswith(explanation.text[:-1].encode()):
        card.opening = _tidy(message.text[:_SHOWN_CHARS].decode(errors="replace"))


def _tidy(text: str) -> str:
    lines = (" ".join(line.split()) for line in text[:_SHOWN_CHARS].splitlines())
    return _BLANK_LINES.sub("\n\n", "\n".join(lines)).strip()
