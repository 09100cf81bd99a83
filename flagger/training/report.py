"""An evaluation as one HTML page with SVG charts. It has no script, and loads nothing."""

import math
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files
from string import Template

import numpy as np
from numpy.typing import ArrayLike
from sklearn.calibration import calibration_curve
from sklearn.metrics import precision_recall_curve, roc_curve

from flagger.message import FIXED_VERDICTS
from flagger.model.explain import strongest
from flagger.training.evaluate import Evaluation
from flagger.training.measures import LABEL_COLUMNS, Measurement

_BINS = 25
_TERMS = 15
_MISTAKES = 30
_FALSE_RATES = 0, 0.001, 0.003, 0.01, 0.02, 0.05, 0.1

_LEFT, _TOP, _WIDTH, _HEIGHT = 52, 12, 300, 240
_Ticks = Sequence[tuple[float, str]]
_QUARTERS: _Ticks = [(n / 4, f"{n / 4:g}") for n in range(5)]


def report_page(evaluation: Evaluation) -> str:
    """Return the HTML that `evaluate --report` writes."""
    model, measurement = evaluation.model, evaluation.measurement
    confusion = measurement.confusion()
    charts = [_histogram(evaluation)]
    if measurement.ranking_error is not None:
        charts = [
            _roc(measurement),
            _precision_recall(measurement),
            *charts,
            _calibration(measurement),
        ]
    template = Template(files(__package__).joinpath("report.html").read_text())
    return template.substitute(
        model=escape(model.metadata.id),
        summary=escape(f"{len(measurement.scores):,} messages; {evaluation.thresholds}."),
        notes="".join(f"<p class=note>{escape(note)}</p>" for note in evaluation.notes),
        figures=_table(("Figure", "Value, with its 95% interval"), measurement.figures().items()),
        labels=_table(
            ("Label", *map(str.capitalize, LABEL_COLUMNS)),
            ((name, *figures.cells()) for name, figures in measurement.by_label().items()),
        ),
        confusion=_table(
            ("Truth, verdict", *next(iter(confusion.values()))),
            ((truth, *row.values()) for truth, row in confusion.items()),
        ),
        charts="".join(charts),
        cuts="".join(_cut_tables(evaluation)),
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


def _cut_tables(evaluation: Evaluation) -> Iterator[str]:
    """For each label, show what other cuts would do: those that give round false-positive rates."""
    measurement, cuts = evaluation.measurement, evaluation.thresholds
    labels, is_clean = measurement.names[len(FIXED_VERDICTS) :], ~measurement.labelled
    columns = zip(labels, measurement.label_scores.T, measurement.has_labels.T, strict=True)
    for column, (label, scores, has_label) in enumerate(columns):
        if label not in cuts.upper or not (has_label.any() and is_clean.any()):
            continue
        has_other = np.delete(measurement.got_labels, column, axis=1).any(axis=1)
        found = np.quantile(scores[is_clean], 1 - np.array(_FALSE_RATES), method="higher")
        rounded_up = (math.ceil(cut * 1e6) / 1e6 for cut in found)
        rows = []
        for cut in sorted({*rounded_up, cuts.upper[label]}, reverse=True):
            is_above = scores > cut
            is_unsure = ~is_above & ~has_other & (measurement.scores >= cuts.lower)
            shares = (each.mean() for each in (is_above[is_clean], is_above[has_label], is_unsure))
            today = " (today)" * (cut == cuts.upper[label])
            rows.append((f"{cut:.6f}{today}", *(f"{share:.2%}" for share in shares)))
        yield _table((f"Cut for {label}", "False", "Caught", "Unsure"), rows)


def _term_tables(evaluation: Evaluation) -> Iterator[str]:
    model = evaluation.model
    for side in (*model.metadata.labels, "clean"):
        rows = (
            (entry.term, entry.kind, f"{entry.weights.get(side, max(entry.weights.values())):+.2f}")
            for entry in strongest(model, side, _TERMS)
        )
        yield _table((f"Towards {side}", "Kind", "Weight"), rows)


def _roc(measurement: Measurement) -> str:
    false_positives, caught, _ = roc_curve(
        measurement.labelled, measurement.scores, drop_intermediate=False
    )
    # What matters happens below 1 %, so this axis is logarithmic.
    across = 1 + np.log10(np.maximum(false_positives, 1e-4)) / 4
    ticks = [(n / 4, f"{10 ** (n - 2):g}%") for n in range(5)]
    return _chart("ROC", ("false-positive rate", "recall"), [_line(across, caught, "curve")], ticks)


def _precision_recall(measurement: Measurement) -> str:
    precision, recall, _ = precision_recall_curve(measurement.labelled, measurement.scores)
    return _chart(
        "Precision and recall", ("recall", "precision"), [_line(recall, precision, "curve")]
    )


def _histogram(evaluation: Evaluation) -> str:
    measurement, cuts = evaluation.measurement, evaluation.thresholds
    decades = math.ceil(math.log10(len(measurement.scores) + 1))
    marks = []
    for side, (style, rows) in enumerate(
        (("clean", ~measurement.labelled), ("label", measurement.labelled))
    ):
        counts, edges = np.histogram(measurement.scores[rows], _BINS, (0, 1))
        for count, edge in zip(counts, edges[:-1] + side / _BINS / 2, strict=True):
            marks.append(_bar(edge, edge + 0.5 / _BINS, math.log10(count + 1) / decades, style))
    marks += [_line([cut, cut], [0, 1], "cut") for cut in (cuts.lower, *cuts.upper.values())]
    ticks = [(math.log10(10**n + 1) / decades, f"{10**n:,}") for n in range(decades)]
    title = "Scores of clean (blue) and labelled (red), with the cuts"
    return _chart(title, ("score", "messages"), marks, y_ticks=ticks)


def _calibration(measurement: Measurement) -> str:
    observed, scores = calibration_curve(measurement.labelled, measurement.scores, n_bins=10)
    dots = [_dot(x, y, "clean") for x, y in zip(scores, observed, strict=True)]
    marks = [_line([0, 1], [0, 1], "cut"), _line(scores, observed, "curve"), *dots]
    return _chart("Calibration", ("score", "share that has a label"), marks)


def _x(value: float) -> float:
    return round(_LEFT + _WIDTH * value, 1)


def _y(value: float) -> float:
    return round(_TOP + _HEIGHT * (1 - value), 1)


def _line(xs: ArrayLike, ys: ArrayLike, style: str) -> str:
    pairs = zip(np.asarray(xs).tolist(), np.asarray(ys).tolist(), strict=True)
    points = dict.fromkeys(f"{_x(x)},{_y(y)}" for x, y in pairs)
    return f'<polyline class="{style}" points="{" ".join(points)}"/>'


def _dot(x: float, y: float, style: str) -> str:
    return f'<circle class="{style}" cx="{_x(x)}" cy="{_y(y)}" r="3.5"/>'


def _bar(left: float, right: float, height: float, style: str) -> str:
    size = f'width="{_x(right) - _x(left):.1f}" height="{_HEIGHT * height:.1f}"'
    return f'<rect class="{style}" x="{_x(left)}" y="{_y(height)}" {size}/>'


def _chart(
    title: str,
    axes: tuple[str, str],
    marks: Sequence[str],
    x_ticks: _Ticks = _QUARTERS,
    y_ticks: _Ticks = _QUARTERS,
) -> str:
    frame: list[str] = []
    for value, name in x_ticks:
        frame += _line([value, value], [0, 1], "grid"), _text(_x(value), _y(0) + 16, "middle", name)
    for value, name in y_ticks:
        frame += _line([0, 1], [value, value], "grid"), _text(_LEFT - 6, _y(value) + 4, "end", name)
    frame.append(_text(_x(0.5), _y(0) + 34, "middle", axes[0]))
    frame.append(f'<g transform="rotate(-90)">{_text(-_y(0.5), 12, "middle", axes[1])}</g>')
    drawing = "".join([*frame, *marks])
    svg = f'<svg viewBox="0 0 370 295" role="img" aria-label="{escape(title)}">{drawing}</svg>'
    return f"<figure><figcaption>{escape(title)}</figcaption>{svg}</figure>"


def _text(x: float, y: float, anchor: str, content: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(content)}</text>'
