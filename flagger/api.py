"""The Python API."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flagger.decode.batch import Batch
from flagger.decode.spans import pack
from flagger.errors import DataError
from flagger.message import Message
from flagger.model import explain as explaining
from flagger.model import model as core
from flagger.model.file import encode_model, load_model
from flagger.model.metadata import STARTER
from flagger.recipes import find_recipe
from flagger.state import model_store

Text = str | bytes


class Model:
    """Thread-safe. A text is a `str`, or the `bytes` of a mail or text file."""

    def __init__(self, model: core.Model) -> None:
        self._model = model

    def __repr__(self) -> str:
        return f"<flagger.Model {self.id}: {self._model.metadata.recipe}, {', '.join(self.labels)}>"

    @property
    def id(self) -> str:
        """As in verdict records."""
        return self._model.metadata.id

    @property
    def labels(self) -> tuple[str, ...]:
        return self._model.metadata.labels

    def score(self, texts: Iterable[Text]) -> NDArray[np.float64]:
        """Each text's probability of not being clean."""
        return self._model.predict(batch_of(texts)).scores

    def classify(self, text: Text) -> str:
        """The verdict: a label, `unsure` or `clean`."""
        return self._model.verdicts[int(self._model.predict(batch_of([text])).verdicts[0])]

    def explain(self, text: Text) -> explaining.Explanation:
        """What pushed the score each way, or for a nearest-message model, the neighbour."""
        return explaining.explain(self._model, as_message(text))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file atomically. A daemon that uses that file picks it up."""
        with model_store.changing(Path(path)):
            model_store.install(Path(path), encode_model(self._model), keep_previous=False)


def load(path: str | os.PathLike[str] | None = None) -> Model:
    """Read a model file, or with no path, the starter model."""
    return Model(load_model(STARTER if path is None else Path(path)))


def train(
    texts: Iterable[Text], labels: Iterable[object], recipe: str = "default", **settings: Any
) -> Model:
    """Fit and calibrate a model. Labels mean what they mean to `flagger retrain`."""
    from flagger.training.build import build
    from flagger.training.corpus import Corpus, label_of

    chosen = find_recipe(recipe).with_settings(settings)
    messages, values = as_messages(texts), list(map(str, labels))
    if len(messages) != len(values):
        raise DataError(f"{len(messages):,} texts, but {len(values):,} labels")
    if missing := [n for n, value in enumerate(values) if value in ("None", "nan", "<NA>", "")]:
        raise DataError(f"text {missing[0]} has no label")
    names = {value: label_of(value, {}, "labels") for value in set(values)}
    corpus = Corpus(messages, [names[value] for value in values], [""] * len(values))
    return Model(build(corpus, chosen).model)


def as_message(text: Text) -> Message:
    if isinstance(text, str):
        return Message(text.encode(errors="replace"))
    if not isinstance(text, bytes):
        raise TypeError(f"a text must be str or bytes, not {type(text).__name__}")
    from flagger.decode.mail import read_message

    return read_message(text)


def as_messages(texts: Iterable[Text]) -> list[Message]:
    return list(map(as_message, _listed(texts)))


def batch_of(texts: Iterable[Text]) -> Batch:
    listed = _listed(texts)
    try:
        return Batch.of_texts(pack(list(map(str.encode, listed))))  # type: ignore[arg-type]
    except (TypeError, UnicodeError):
        return Batch.of(as_messages(listed))


def _listed(texts: Iterable[Text]) -> list[Text]:
    if isinstance(texts, Text):
        raise TypeError("expected a list of texts, not a single one")
    return list(texts)
