"""The Python API."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flagger.decode.texts import Text, as_message, as_messages, batch_of
from flagger.errors import DataError
from flagger.model import explain as explaining
from flagger.model import model as core
from flagger.model.file import encode_model, load_model
from flagger.model.metadata import STARTER
from flagger.recipes import find_recipe
from flagger.state import model_store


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
        return self._model.judge(batch_of(texts)).scores

    def classify(self, text: Text) -> str:
        """The verdict: a label, `unsure` or `clean`."""
        return self._model.verdicts[int(self._model.judge(batch_of([text])).verdicts[0])]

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
