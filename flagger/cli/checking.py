"""The work of `check`: it scores files on every core, and says what it found."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched

import click

from flagger.cli.terminal import harmless
from flagger.decode.files import Item, read_file
from flagger.decode.folders import files_of
from flagger.decode.options import ReadOptions
from flagger.errors import FlaggerError
from flagger.judge.judge import Judge
from flagger.judge.verdicts import Verdicts
from flagger.message import Message
from flagger.model import explain as explaining
from flagger.model.model import Model
from flagger.workers import WorkerDied, Workers, worker_count
lazy from flagger.judge.incidents import Incidents

_FIRST_FILES, _FILES_PER_TASK = 16, 256
_BATCH_ITEMS = 4096
_BATCH_BYTES = 4 << 20
_SHOWN_CLUES = 8
_SHOWN_CHARS = 2000


def check_paths(
    paths: Sequence[str],
    options: ReadOptions,
    report: Callable[[list[Item]], bytes],
    with_origins: bool,
) -> Iterator[bytes]:
    """Yield what `report` says of each batch of messages, in order."""

    def reports(files: Sequence[str]) -> Iterator[bytes]:
        items: Iterable[Item] = (item for file in files for item in read_file(file, options))
        return map(report, _in_batches(items if with_origins else map(_without_origin, items)))

    files = files_of(paths)
    if len(files) <= _FILES_PER_TASK or worker_count() == 1:
        yield from reports(files)
        return
    # The first few are judged here, so that the workers inherit all that gets loaded for them.
    yield from reports(files[:_FIRST_FILES])
    tasks = batched(files[_FIRST_FILES:], _FILES_PER_TASK, strict=False)
    workers = Workers(lambda task: b"".join(reports(task)), worker_count(), forks=True)
    try:
        with contextlib.closing(workers), ThreadPoolExecutor(worker_count()) as threads:
            yield from threads.map(workers.call, tasks)
    except WorkerDied as error:
        raise FlaggerError(f"{error}; the output is incomplete") from None


def _without_origin(item: Item) -> Item:
    """A batch that keeps every header does not fit the processor's cache."""
    place, message, _ = item
    return (
        Item(place, Message(*message[:3]))
        if isinstance(message, Message) and message.fields
        else item
    )


def _in_batches(items: Iterable[Item]) -> Iterator[list[Item]]:
    batch: list[Item] = []
    size = 0
    for item in items:
        batch.append(item)
        size += len(item.message.text) if isinstance(item.message, Message) else 0
        if len(batch) == _BATCH_ITEMS or size > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _judged(judge: Judge, user: str, items: list[Item]) -> Verdicts:
    verdicts = judge.messages([item.message for item in items], [user] * len(items))
    if verdicts.log_lines:
        Incidents(judge.model).follow(verdicts.log_lines, verdicts)
    return verdicts


def as_json(judge: Judge, user: str, explain: bool, items: list[Item]) -> bytes:
    """Judge a batch, and return its verdict records."""
    verdicts = _judged(judge, user, items)
    for row, (_, message, _) in enumerate(items if explain else ()):
        if isinstance(message, Message):
            verdicts.add_member(row, "explanation", _explanation_json(judge, message))
    return bytes(verdicts.path_records([item.place for item in items], all_scores=True))


def as_text(judge: Judge, user: str, explain: bool, items: list[Item]) -> bytes:
    """Judge a batch, and return a line for each message."""
    verdicts = _judged(judge, user, items)
    names = [verdicts.names[code] for code in verdicts.codes.tolist()]
    lines, scores = [], verdicts.scores.tolist()
    for row, (place, message, _) in enumerate(items):
        if not isinstance(message, Message):
            lines.append(f"{names[row]:8} {'-':9}  {harmless(f'{place}: {message}')}")
            continue
        lines.append(f"{names[row]:8} {scores[row]:.7f}  {harmless(place)}")
        if row in verdicts.notes:
            cause, name = verdicts.notes[row]
            lines[-1] += harmless(f" (rule {name})") if cause == "rule" else " (correction)"
        if explain:
            lines += _explanation_lines(judge, message)
    return "\n".join([*lines, ""]).encode()


def _explanation_json(judge: Judge, message: Message) -> dict[str, object]:
    explanation = explaining.explain(judge.model, message, judge.thresholds)
    label, margin, bias, clues, _, neighbour, part = explanation
    found = {"label": label, "margin": margin, "bias": bias, "clues": [c._asdict() for c in clues]}
    found |= {"part": part} if part else {}
    return found | ({"neighbour": neighbour._asdict()} if neighbour else {})


def _explanation_lines(judge: Judge, message: Message) -> list[str]:
    explanation = explaining.explain(judge.model, message, judge.thresholds)
    if explanation.neighbour:
        row, label, similarity, text = explanation.neighbour
        return [
            f"  nearest: row {row}, {label}, similarity {similarity:.4g}",
            f"  {harmless(' '.join(text[:_SHOWN_CHARS].split()))}",
            f"  {explanation.margin:+8.3f}  margin",
            "",
        ]
    lines = _coloured(judge.model, explanation) if sys.stdout.isatty() else []
    if explanation.part:
        lines.append(f"  decided by this part: {harmless(explanation.part[:_SHOWN_CHARS])}")
    for sign, side in (1, explanation.label), (-1, "clean"):
        clues = [clue for clue in explanation.clues if sign * clue.weight > 0]
        lines.append(f"  towards {side}:")
        lines += [
            f"  {c.weight:+8.3f}  {c.field}: {harmless(c.term)}" for c in clues[:_SHOWN_CLUES]
        ]
        if rest := clues[_SHOWN_CLUES:]:
            lines.append(f"  {sum(clue.weight for clue in rest):+8.3f}  {len(rest)} weaker clues")
    return [
        *lines,
        f"  {explanation.bias:+8.3f}  bias",
        f"  {explanation.margin:+8.3f}  margin",
        "",
    ]


def _coloured(model: Model, explanation: explaining.Explanation) -> list[str]:
    """The text, red where it pushed towards the label and green where towards clean."""
    text = " ".join(explanation.text[:_SHOWN_CHARS].split())
    styled = [
        click.style(harmless(piece), "red" if pull > 0 else "green", bold=abs(pull) > 0.5)
        if pull
        else harmless(piece)
        for piece, pull in explaining.highlighted(model, explanation, text)
    ]
    return ["  " + "".join(styled)]
