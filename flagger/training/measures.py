"""The figures by which a model is judged."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv
from sklearn.metrics import roc_auc_score

from flagger.decode.spans import Ints
from flagger.message import CLEAN, FIXED_VERDICTS, UNSURE
from flagger.model.decision import Prediction, decide
from flagger.model.kernel import Doubles
from flagger.model.metadata import ModelMetadata
from flagger.training.corpus import label_table

_RATE_NAMES = {
    "accuracy": "accuracy (score above 0.5)",
    "false_positive_rate": "false positives (clean, got a label)",
    "miss_rate": "missed (labelled, called clean)",
    "unsure_rate": "unsure",
    "precision": "precision",
    "recall": "recall",
}


class Rate(NamedTuple):
    """Counts the hits among some messages."""

    hits: int
    total: int

    @property
    def share(self) -> float | None:
        """Return the share of hits, or None if there are no messages."""
        return self.hits / self.total if self.total else None

    @property
    def interval(self) -> tuple[float, float]:
        """Return the share's 95 % Clopper-Pearson interval."""
        rest = self.total - self.hits
        return (
            float(betaincinv(self.hits, rest + 1, 0.025)) if self.hits else 0.0,
            float(betaincinv(self.hits + 1, rest, 0.975)) if rest else 1.0,
        )

    def __str__(self) -> str:
        if not self.total:
            return "no examples"
        low, high = self.interval
        return f"{self.share:.2%} ({self.hits:,} of {self.total:,}; {low:.2%} to {high:.2%})"


def rate(hits: NDArray[np.bool_]) -> Rate:
    """Return the rate of true values."""
    return Rate(int(hits.sum()), len(hits))


def ranking_error(scores: Doubles, labelled: NDArray[np.bool_]) -> float | None:
    """Return 100 × (1 − area under the ROC curve), or None without both kinds of message."""
    if labelled.all() or not labelled.any():
        return None
    return 100 * (1 - float(roc_auc_score(labelled, scores)))


class LabelFigures(NamedTuple):
    """Says how well one label is given."""

    ranking_error: float | None
    precision: Rate
    recall: Rate
    false_positive_rate: Rate
    """The rate is that of clean messages."""

    def as_json(self) -> dict[str, float | None]:
        """Return the figures as `evaluate --json` prints them, with the number of examples."""
        figures = {n: v.share if isinstance(v, Rate) else v for n, v in self._asdict().items()}
        return {"messages": self.recall.total} | figures

    def cells(self) -> list[str]:
        """Return the figures as people read them, under LABEL_COLUMNS."""
        error, rates = self.ranking_error, (self.precision, self.recall, self.false_positive_rate)
        shares = ["-" if each.share is None else f"{each.share:.2%}" for each in rates]
        return [f"{self.recall.total:,}", "-" if error is None else f"{error:.3g}", *shares]


LABEL_COLUMNS = "messages", "ranking error", "precision", "recall", "false positives"


class Measurement(NamedTuple):
    """Holds what a model said of messages whose labels are known."""

    names: tuple[str, ...]
    """The model's verdicts, then any label in the data that the model lacks."""
    truths: Ints
    """Of a message's several labels, this is the one that is its verdict, or else the first."""
    verdicts: Ints
    scores: Doubles
    has_labels: NDArray[np.bool_]
    """This and the next two are messages × labels, for the labels in `names`."""
    got_labels: NDArray[np.bool_]
    label_scores: Doubles

    @classmethod
    def of(
        cls,
        prediction: Prediction,
        labels: Sequence[str],
        truths: Sequence[str],
        order: Sequence[str] = (),
    ) -> Measurement:
        """Set a prediction for `labels` beside a corpus's. Those in `order` are listed first."""
        named = (name for joined in sorted(set(truths)) for name in joined.split(","))
        names = tuple(dict.fromkeys([*FIXED_VERDICTS, *order, *labels, *named]))
        codes = np.array([names.index(name) for name in (*FIXED_VERDICTS, *labels)])
        verdicts, has = codes[prediction.verdicts], label_table(truths, names)
        got, scores = np.zeros_like(has), np.zeros(has.shape)
        fixed = len(FIXED_VERDICTS)
        got[:, codes[fixed:]], scores[:, codes[fixed:]] = (
            prediction.is_above,
            prediction.label_scores,
        )
        first = np.where(has[np.arange(len(has)), verdicts], verdicts, has.argmax(axis=1))
        tables = has[:, fixed:], got[:, fixed:], scores[:, fixed:]
        return cls(names, first, verdicts, prediction.scores, *tables)

    @property
    def labelled(self) -> NDArray[np.bool_]:
        """Tell which messages truly have a label, and so are not clean."""
        return self.truths >= len(FIXED_VERDICTS)

    @property
    def got_label(self) -> NDArray[np.bool_]:
        """Tell which messages the model gave a label."""
        return self.verdicts >= len(FIXED_VERDICTS)

    @property
    def ranking_error(self) -> float | None:
        """Return the scores' ranking error, or None without both kinds of message."""
        return ranking_error(self.scores, self.labelled)

    def rates(self) -> dict[str, Rate]:
        """Return accuracy, precision and the other rates, by their names in JSON."""
        labelled, got_label = self.labelled, self.got_label
        return {
            "accuracy": rate((self.scores > 0.5) == labelled),
            "false_positive_rate": rate(got_label[~labelled]),
            "miss_rate": rate(self.verdicts[labelled] == self.names.index(CLEAN)),
            "unsure_rate": rate(self.verdicts == self.names.index(UNSURE)),
            "precision": rate(labelled[got_label]),
            "recall": rate(got_label[labelled]),
        }

    def figures(self) -> dict[str, str]:
        """Return the ranking error and the rates, named and written for people to read."""
        error = self.ranking_error
        ranking = {"ranking error": "needs both classes" if error is None else f"{error:.3g}"}
        return ranking | {_RATE_NAMES[name]: str(value) for name, value in self.rates().items()}

    def by_label(self) -> dict[str, LabelFigures]:
        """Return the figures of each label, whichever other labels its messages have."""
        tables = self.has_labels.T, self.got_labels.T, self.label_scores.T
        return {
            name: LabelFigures(
                ranking_error(scores, has),
                rate(has[got]),
                rate(got[has]),
                rate(got[~self.labelled]),
            )
            for name, has, got, scores in zip(
                self.names[len(FIXED_VERDICTS) :], *tables, strict=True
            )
        }

    def confusion(self) -> dict[str, dict[str, int]]:
        """Count, for each true class, how many messages got each verdict."""
        shown = [name for name in self.names if name not in FIXED_VERDICTS] + [UNSURE, CLEAN]
        return {
            self.names[truth]: {
                name: int((self.verdicts[self.truths == truth] == self.names.index(name)).sum())
                for name in shown
            }
            for truth in np.unique(self.truths)
        }


def measure_at_cuts(metadata: ModelMetadata, logits: Doubles, truths: Sequence[str]) -> Measurement:
    """Return what a model with this metadata says, given its log odds for labelled messages."""
    return Measurement.of(decide(logits, metadata, metadata.thresholds), metadata.labels, truths)
