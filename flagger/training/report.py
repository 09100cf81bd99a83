"""An evaluation as one HTML page, with no script and nothing loaded from outside."""

import math
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files
from string import Template

import numpy as np
from sklearn.calibration import calibration_curve
from sklearn.metrics import precision_recall_curve, roc_curve

from flagger.model.listing import strongest
from flagger.training.charts import bar, chart, dot, line
from flagger.training.evaluate import Evaluation
from flagger.training.measures import Measurement

_BINS = 25
_TERMS = 15
_MISTAKES = 30


def report_page(evaluation: Evaluation) -> str:
    model, outcome = evaluation.model, evaluation.outcome
    confusion = outcome.confusion()
    charts = [_histogram(evaluation)]
    if outcome.ranking_error is not None:
        charts = [_roc(outcome), _precision_recall(outcome), *charts, _calibration(outcome)]
    template = Template(files(__package__).joinpath("report.html").read_text())
    return template.substitute(
        model=escape(model.metadata.id),
        summary=escape(f"{len(outcome.scores):,} messages; {evaluation.thresholds}."),
        notes="".join(f"<p class=note>{escape(note)}</p>" for note in evaluation.notes),
        figures=_table(("Figure", "Value, with its 95% interval"), outcome.figures().items()),
        confusion=_table(
            ("Truth, verdict", *next(iter(confusion.values()))),
            ((truth, *row.values()) for truth, row in confusion.items()),
        ),
        charts="".join(charts),
        terms="".join(_term_tables(evaluation)),
        mistakes=_table(
            ("Label", "Verdict", "Score", "Text", "Place"),
            (
                (m.label, m.verdict, f"{m.score:.4f}", m.text, m.place)
                for m in evaluation.worst_mistakes(_MISTAKES)
            ),
        ),
    )


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def cells(tag: str, values: Sequence[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(v))}</{tag}>" for v in values) + "</tr>"

    return f"<table>{cells('th', header)}{''.join(cells('td', row) for row in rows)}</table>"


def _term_tables(evaluation: Evaluation) -> Iterator[str]:
    model = evaluation.model
    for side in (*model.metadata.labels, "clean"):
        rows = (
            (entry.term, entry.kind, f"{entry.weights.get(side, max(entry.weights.values())):+.2f}")
            for entry in strongest(model, side, _TERMS)
        )
        yield _table((f"Towards {side}", "Kind", "Weight"), rows)


def _roc(outcome: Measurement) -> str:
    false_positives, caught, _ = roc_curve(
        outcome.labelled, outcome.scores, drop_intermediate=False
    )
    # What matters happens below 1 %, so this axis is logarithmic.
    across = 1 + np.log10(np.maximum(false_positives, 1e-4)) / 4
    ticks = [(n / 4, f"{10 ** (n - 2):g}%") for n in range(5)]
    return chart("ROC", ("false-positive rate", "recall"), [line(across, caught, "curve")], ticks)


def _precision_recall(outcome: Measurement) -> str:
    precision, recall, _ = precision_recall_curve(outcome.labelled, outcome.scores)
    return chart(
        "Precision and recall", ("recall", "precision"), [line(recall, precision, "curve")]
    )


def _histogram(evaluation: Evaluation) -> str:
    outcome, cuts = evaluation.outcome, evaluation.thresholds
    decades = math.ceil(math.log10(len(outcome.scores) + 1))
    marks = []
    for side, (style, rows) in enumerate(
        (("clean", ~outcome.labelled), ("label", outcome.labelled))
    ):
        counts, edges = np.histogram(outcome.scores[rows], _BINS, (0, 1))
        for count, edge in zip(counts, edges[:-1] + side / _BINS / 2, strict=True):
            marks.append(bar(edge, edge + 0.5 / _BINS, math.log10(count + 1) / decades, style))
    marks += [line([cut, cut], [0, 1], "cut") for cut in (cuts.lower, *cuts.upper.values())]
    ticks = [(math.log10(10**n + 1) / decades, f"{10**n:,}") for n in range(decades)]
    title = "Scores of clean (blue) and labelled (red), with the cuts"
    return chart(title, ("score", "messages"), marks, y_ticks=ticks)


def _calibration(outcome: Measurement) -> str:
    observed, scores = calibration_curve(outcome.labelled, outcome.scores, n_bins=10)
    dots = [dot(x, y, "clean") for x, y in zip(scores, observed, strict=True)]
    marks = [line([0, 1], [0, 1], "cut"), line(scores, observed, "curve"), *dots]
    return chart("Calibration", ("score", "share that has a label"), marks)
