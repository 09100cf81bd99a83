"""The Python API: load, train and use a model, on lists, arrays or data frames of texts."""

import io
import math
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
lazy from flagger.decode.mail import read_message
lazy from flagger.training.build import build
lazy from flagger.training.corpus import Corpus, label_of

Text = str | bytes | None

# How Python, numpy and pandas print a missing value, which spares importing pandas.
_MISSING = "None", "nan", "<NA>", "NaT"


class Model:
    """A trained model, which can be shared by threads, copied and pickled.

    A text is a `str`, or the `bytes` of a mail or text file. None and NaN count as empty.
    """

    def __init__(self, model: core.Model) -> None:
        self._model = model

    def __getstate__(self) -> bytes:
        # As its model file, which holds no per-thread state and which later versions can read.
        return encode_model(self._model)

    def __setstate__(self, state: bytes) -> None:
        self._model = load_model(Path("<pickle>"), io.BytesIO(state))

    def __repr__(self) -> str:
        return f"<flagger.Model {self.id}: {self._model.metadata.recipe}, {', '.join(self.labels)}>"

    @property
    def id(self) -> str:
        """The id names this model in verdict records."""
        return self._model.metadata.id

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels are the verdicts that the model gives besides `clean` and `unsure`."""
        return self._model.metadata.labels

    def score(self, texts: Iterable[Text]) -> NDArray[np.float64]:
        """Return each text's probability of not being clean."""
        return self._model.predict(batch_of(texts)).scores

    def scores(self, texts: Iterable[Text]) -> dict[str, NDArray[np.float64]]:
        """Return, for each label, each text's probability of having it."""
        found = self._model.predict(batch_of(texts)).label_scores
        return dict(zip(self.labels, found.T, strict=True))

    def classify(self, text: Text) -> str:
        """Return the verdict: a label, `unsure` or `clean`."""
        (verdict,) = self._model.predict(Batch.of([_as_message(text)])).verdicts
        return self._model.verdicts[int(verdict)]

    def explain(self, text: Text) -> explaining.Explanation:
        """Return what pushed the score each way, or for a nearest-message model, the neighbour."""
        return explaining.explain(self._model, _as_message(text))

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

    chosen = find_recipe(recipe).with_settings(settings)
    messages = list(map(_as_message, as_column(texts)))
    if not hasattr(labels, "__array__") and not isinstance(labels, str):
        labels = [str(each) if isinstance(each, list | tuple) else each for each in labels]
    values = list(map(str, as_column(labels, "labels")))
    if len(messages) != len(values):
        raise DataError(f"{len(messages):,} texts, but {len(values):,} labels")
    if missing := [n for n, value in enumerate(values) if value in _MISSING or not value]:
        raise DataError(f"text {missing[0]} has no label")
    names = {value: label_of(value, {}, "labels") for value in set(values)}
    corpus = Corpus(messages, [names[value] for value in values], [""] * len(values))
    return Model(build(corpus, chosen).model)


def as_table(values: Iterable[object]) -> NDArray[np.object_]:
    """Return the rows of a list, array, Series or DataFrame as a 2-D array, without any index."""
    if not hasattr(values, "__array__"):
        values = list(values)
        if not (values and isinstance(values[0], list | tuple | np.ndarray)):
            return np.fromiter(values, object, len(values))[:, None]
    table = np.asarray(values, object)
    return table.reshape(len(table), math.prod(table.shape[1:]))


def as_column(values: Iterable[object], what: str = "texts") -> list[Any]:
    """Return one value for each row. A table must have a single column."""
    if isinstance(values, str | bytes) or _is_missing(values):
        raise TypeError(f"expected a list of {what}, not a single one")
    table = as_table(values)
    if (columns := table.shape[1]) != 1:
        raise DataError(
            f"expected one column of {what}, not {columns:,}; select one, as in frame[name]"
        )
    column: list[Any] = table[:, 0].tolist()
    return column


def batch_of(texts: Iterable[Text]) -> Batch:
    """Return a column of texts as the kernels read it."""
    column = as_column(texts)
    try:
        return Batch.of_texts(pack(list(map(str.encode, column))))
    except TypeError, UnicodeError:
        return Batch.of(list(map(_as_message, column)))


def _as_message(text: object) -> Message:
    if isinstance(text, str):
        return Message(text.encode(errors="replace"))
    if isinstance(text, bytes):
        return read_message(text)
    if _is_missing(text):
        return Message(b"")  # pandas reads an empty cell as NaN
    raise TypeError(f"a text must be str or bytes, not {type(text).__name__}")


def _is_missing(value: object) -> bool:
    return not isinstance(value, Iterable) and str(value) in _MISSING
