"""What commands print: results, warnings and training's progress, made safe for a terminal."""

import contextlib
import os
import re
import sys
from collections.abc import Sequence
from typing import Any

import click
lazy from tqdm import tqdm

from flagger.disk import write_all
lazy from flagger.state.store import Example, shown_date
lazy from flagger.training.corpus import Corpus
lazy from flagger.training.evaluate import Evaluation
lazy from flagger.training.measures import LABEL_COLUMNS, Measurement
lazy from flagger.training.train import Trained

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

_FEWEST_FOR_FIGURES = 20
_MOST_NAMED = 20


def harmless(text: str) -> str:
    """Escape the control characters by which a user's text could drive the terminal."""
    return text if text.isprintable() else _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def warn(text: object) -> None:
    """Say on stderr what went wrong."""
    click.echo(f"flagger: {harmless(str(text))}", err=True)


def write_out(data: bytes | memoryview) -> None:
    """Write results at once. When the reader has had enough, as `head` does, leave quietly."""
    try:
        write_all(sys.stdout.fileno(), data)
    except BrokenPipeError:
        os._exit(0)


def corpus_lines(corpus: Corpus) -> list[str]:
    """Describe what was read, how its labels were mapped and what was skipped."""
    sizes = ", ".join(f"{count:,} {name}" for name, count in list(corpus.sizes().items())[:60])
    lines = [f"Read {len(corpus.messages):,} messages: {sizes or 'none'}"]
    if corpus.mapping:
        lines.append("Labels: " + ", ".join(f"{a} -> {b}" for a, b in sorted(corpus.mapping)[:60]))
    for reason, places in list(corpus.skipped.items())[:20]:
        examples = ", ".join(places[:3]) + ", ..." * (len(places) > 3)
        lines.append(f"Skipped {len(places):,}: {reason} ({examples})")
    if rest := sum(map(len, list(corpus.skipped.values())[20:])):
        lines.append(f"Skipped {rest:,} more for other reasons")
    return lines


def _named(title: str, examples: list[tuple[str, str]]) -> list[str]:
    lines = [f"  {label:8} {place}" for label, place in examples[:_MOST_NAMED]]
    lines += [f"  and {len(examples) - _MOST_NAMED:,} more"] * (len(examples) > _MOST_NAMED)
    return [title, *lines] if lines else []


def measurement_lines(measurement: Measurement) -> list[str]:
    """Lay out a measurement's figures and its confusion table."""
    lines = [f"  {name:38}{value}" for name, value in measurement.figures().items()]
    if len(by_label := measurement.by_label()) > 1:
        rows = {"label": LABEL_COLUMNS} | {name: each.cells() for name, each in by_label.items()}
        lines += ["", *(f"  {n:16}" + "".join(f" {c:>15}" for c in row) for n, row in rows.items())]
    confusion = measurement.confusion()
    columns = next(iter(confusion.values()))
    lines += ["", f"  {'truth, verdict':16}" + "".join(f" {name:>10}" for name in columns)]
    for truth, row in confusion.items():
        lines.append(f"  {truth:16}" + "".join(f" {count:10,}" for count in row.values()))
    return lines


def evaluation_lines(evaluation: Evaluation) -> list[str]:
    """Lay out all that `evaluate` prints, with the worst mistakes."""
    metadata, measurement = evaluation.model.metadata, evaluation.measurement
    lines = [f"Model {metadata.id}: {evaluation.thresholds}", *evaluation.notes, ""]
    lines += [
        f"On {len(measurement.scores):,} messages (with 95% intervals):",
        *measurement_lines(measurement),
    ]
    if mistakes := evaluation.worst_mistakes(10):
        lines += "", "Worst mistakes, which are often wrong labels:"
        lines += [f"  {m.label:8} {m.score:.4f}  {m.place}: {m.text[:80]}" for m in mistakes]
    return lines


def _progress_bar(**options: Any) -> Any:

    return tqdm(disable=None, leave=False, **options)


class Console:
    """Reports progress on stdout, with a progress bar if stderr is a terminal."""

    def __init__(self, to_stderr: bool = False) -> None:
        self._to_stderr = to_stderr
        self._bar = _progress_bar(desc="Reading", unit=" messages")

    def read_one(self) -> None:
        """Advance the bar by one message."""
        self._bar.update()

    def read_all(self, corpus: Corpus) -> None:
        """Print what was read, and start the bar for training."""
        self.say(*corpus_lines(corpus))
        self._bar = _progress_bar(desc="Training", total=1, unit="fit")

    def fitting(self, done: int, total: int) -> None:
        """Move the bar to `done` of `total` fits."""
        self._bar.total, self._bar.n = total, done
        self._bar.refresh()

    def trained(self, corpus: Corpus, trained: Trained) -> None:
        """Print a new model's cuts, the labels that look wrong and the held-out figures."""
        metadata = trained.model.metadata
        self.say(
            f"Recipe {metadata.recipe}, {len(trained.model.lengths):,} features",
            f"Cuts: {metadata.thresholds}",
            *trained.notes,
        )
        named = [(corpus.labels[row], corpus.places[row]) for row in sorted(trained.distrusted)]
        self.say(*_named("These labels look wrong, so they had no say in the cuts:", named))
        labelled = trained.held_out.labelled
        if min(labelled.sum(), (~labelled).sum()) >= _FEWEST_FOR_FIGURES:
            title = f"To expect, from {len(labelled):,} held-out messages (with 95% intervals):"
            self.say("", title, *measurement_lines(trained.held_out), "")
        elif metadata.classifier.kind != "novelty":
            self.say(
                f"There are no figures, which take {_FEWEST_FOR_FIGURES} clean and "
                f"{_FEWEST_FOR_FIGURES} labelled examples, held out."
            )

    def doubt(self, corrections: Sequence[Example]) -> None:
        """Print the corrections that look wrong."""

        # By their time, since this output goes to a journal, which is no place for their text.
        named = [(example.label, f"taught {shown_date(example.time)}") for example in corrections]
        self.say(*_named("These corrections look wrong; see `flagger corrections`:", named))

    def say(self, *lines: str) -> None:
        """Close the bar, and print these lines."""
        self._bar.close()
        stream = sys.stderr if self._to_stderr else sys.stdout
        # A reader that has left, as `head` does, must not cost the new model.
        with contextlib.suppress(BrokenPipeError):
            write_all(stream.fileno(), "".join(f"{harmless(line)}\n" for line in lines).encode())
