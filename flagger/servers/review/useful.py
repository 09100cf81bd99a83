"""The order "most useful first": which waiting cards are weighed, and what is kept of them."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from flagger.features.hashed import Hashed
from flagger.message import Message
from flagger.model.file import load_model
from flagger.model.kernel import Scorer
from flagger.model.metadata import STARTER
from flagger.model.model import Model
from flagger.servers.review.index import Index
from flagger.servers.review.listing import Listed, located
from flagger.state import store
lazy from flagger.training.usefulness import most_useful

WEIGHED_CARDS = 3000
"""Only this many of the newest cards are weighed."""

_NEWEST_CORRECTIONS = 1000
_WEIGHED_BYTES = 2000


class Usefulness:
    """Keeps the features of the messages that it weighed last, since reading them is slow."""

    def __init__(self) -> None:
        self._model_id = ""
        self._known: dict[int | bytes, Hashed] = {}

    def first(
        self, index: Index, model: Model, examples: Path, cards: Sequence[Listed], most: int
    ) -> list[Listed]:
        """Return the cards whose decisions would teach most, the best first."""
        model = model if model.metadata.is_adjustable else _starter()
        known = self._known if model.metadata.id == self._model_id else {}
        scorer = model.scorer
        assert isinstance(scorer, Scorer)

        def hashed(text: bytes, fields: bytes) -> Hashed:
            return scorer.hashed(Message(text[:_WEIGHED_BYTES], fields))

        unread = (card.row for card in cards if card.row.number not in known)
        for row, entry in located(index, unread).items():
            try:
                if isinstance(message := entry.read(index.options), Message):
                    known[row.number] = hashed(message.text, message.fields)
            except FileNotFoundError:
                continue
        cards = [card for card in cards if card.row.number in known]
        taught = store.newest_examples(examples, _NEWEST_CORRECTIONS)
        self._model_id = model.metadata.id
        self._known = {card.row.number: known[card.row.number] for card in cards}
        self._known |= {e.key: known.get(e.key) or hashed(e.text, e.fields) for e in taught}
        pool = [self._known[card.row.number] for card in cards]
        labelled = [(self._known[example.key], example.label) for example in taught]
        return [cards[place] for place in most_useful(model, pool, labelled, most)] if pool else []


@cache
def _starter() -> Model:
    return load_model(STARTER)
