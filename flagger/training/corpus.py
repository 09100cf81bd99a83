"""Reads labelled sources, accounting for every row."""

import contextlib
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from flagger.config import Config
from flagger.decode import labels
from flagger.decode.files import Item, read_examples, read_file, read_files, read_labelled_file
from flagger.decode.folders import files_below, is_maildir
from flagger.decode.log_records import record_time
from flagger.decode.options import ReadOptions, options_for
from flagger.errors import DataError, Unreadable
from flagger.message import CLEAN, NO_ORIGIN, Message, Origin, is_label
from flagger.model.metadata import Source
from flagger.state.store import Example, key_of
from flagger.workers import Workers, worker_count

LEARNED = "learned"
"""The place of a stored example."""

# Fewer files than this are parsed sooner than other processes can be started.
_WORTH_READERS, _FILES_PER_TASK = 2000, 256


@dataclass
class Corpus:
    messages: list[Message] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    """A message with several labels has them sorted, and joined by commas."""
    places: list[str] = field(default_factory=list)
    mapping: dict[tuple[str, str], None] = field(default_factory=dict)
    """Each value seen, with the label that it became."""
    skipped: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """Places, by the reason for skipping them."""

    def add(self, message: Message, label: str, place: str) -> None:
        self.messages.append(message)
        self.labels.append(label)
        self.places.append(place)

    def select(self, rows: Sequence[int]) -> Corpus:
        chosen = Corpus()
        for row in rows:
            chosen.add(self.messages[row], self.labels[row], self.places[row])
        return chosen

    def correct(self, examples: Sequence[Example], are_added: bool) -> None:
        """Drop the rows that stored examples contradict, or if they `are_added`, any copies."""
        if not (taught := {example.key: example.label for example in examples}):
            return
        kept = [
            row
            for row, label in enumerate(map(taught.get, map(key_of, self.messages)))
            if label is None or (label in self.labels[row].split(",") and not are_added)
        ]
        rest = self.select(kept)
        self.messages, self.labels, self.places = rest.messages, rest.labels, rest.places
        for example in examples if are_added else ():
            self.add(Message(example.text, example.fields), example.label, LEARNED)

    def sizes(self) -> dict[str, int]:
        """Count the messages with each label: clean first, then the labels by name."""
        sizes = Counter[str]()
        for joined, count in Counter(self.labels).items():
            sizes.update(dict.fromkeys(joined.split(","), count))
        return dict(sorted(sizes.items(), key=lambda i: (i[0] != CLEAN, i[0])))

    def rarest_labels(self) -> list[str]:
        """Return one label for each message: of several, the rarest, which says the most."""
        sizes = self.sizes()
        rarest = {each: min(each.split(","), key=sizes.__getitem__) for each in set(self.labels)}
        return [rarest[each] for each in self.labels]


def label_table(joined: Sequence[str], names: Sequence[str]) -> NDArray[np.bool_]:
    """Tell, as messages × names, which labels each message has. `joined` is as in a Corpus."""
    distinct = {each: number for number, each in enumerate(dict.fromkeys(joined))}
    table = np.array([[name in each.split(",") for name in names] for each in distinct], np.bool_)
    return table.reshape(len(distinct), len(names))[[distinct[each] for each in joined]]


def parse_sources(
    config: Config,
    specs: Sequence[str],
    label_column: str | None,
    encoding: str | None,
    renames: dict[str, str],
) -> list[Source]:
    """The sources named, or with none, the config's. The other arguments are flags."""
    settings = config.settings.training
    options = options_for(
        config.settings.format,
        config.settings.text_fields,
        label_column or settings.label_column,
        encoding or settings.encoding,
    )
    base = Path() if specs else config.path(".")
    return [
        parse_source(s, base, options, settings.labels | renames) for s in specs or settings.sources
    ]


def parse_source(spec: str, base: Path, options: ReadOptions, renames: dict[str, str]) -> Source:
    """Read `PATH` or `LABEL=PATH`. A path that exists wins, even with a `=` in it."""
    label, equals, path = spec.partition("=")
    if not equals or (base / spec).exists():
        label, path = "", spec
    if path.lower().startswith(("imap://", "imaps://")):
        raise DataError(
            "only `flagger retrain URL` reads an IMAP account; it keeps a copy for later"
        )
    absolute = os.path.abspath(base / os.path.expanduser(path))
    return Source(absolute, label or None, options, renames)


def read_corpus(sources: Iterable[Source], tick: Callable[[], object] = lambda: None) -> Corpus:
    corpus = Corpus()
    for source in sources:
        if not os.path.exists(source.path):
            raise DataError(f"{source.path}: no such file or folder")
        try:
            _read_source(corpus, source, tick)
        except Unreadable as error:
            raise DataError(f"{source.path}: {error}") from None
    return corpus


def _read_source(corpus: Corpus, source: Source, tick: Callable[[], object]) -> None:
    renames = {labels.tidy(value): name for value, name in source.renames.items()}
    known: dict[str, str] = {}
    for place, message, value in _items(source):
        tick()
        if isinstance(message, Unreadable):
            corpus.skipped[str(message)].append(place)
        elif not value or not value.strip():
            corpus.skipped["no label"].append(place)
        elif not message.fields and not message.text.strip():
            corpus.skipped["no text"].append(place)
        else:
            if value not in known:
                known[value] = label_of(value, renames, place)
                corpus.mapping[labels.tidy(value), known[value]] = None
            # A JSON record would take more memory than all the rest.
            if (record := message.origin.record) is not None:
                time = record_time(record)
                message = Message(message.text, origin=Origin(time=time) if time else NO_ORIGIN)
            corpus.add(message, known[value], place)


def label_of(value: str, renames: dict[str, str], place: str) -> str:
    """Return the label or labels that a value in the data stands for, as a Corpus holds them."""
    parts = [value] if labels.tidy(value) in renames else labels.split_labels(value)
    found = {labels.meaning(renames.get(labels.tidy(part), part)) for part in parts}
    for label in sorted(found - {CLEAN}):
        if not is_label(label):
            raise DataError(
                f"{place}: {label[:40]!r} cannot be a label, which names a queue's folder: use "
                "letters, digits, _ and -, and not unsure or failed. Rename it with "
                "--label VALUE=NAME, or choose another --label-column"
            )
    return ",".join(sorted(found - {CLEAN})) or CLEAN


def _items(source: Source) -> Iterator[Item]:
    path = Path(source.path)
    if source.label:
        yield from _items_labelled(path, source.label, source.options)
    elif not path.is_dir():
        yield from read_labelled_file(source.path, source.options)
    else:
        entries = [entry for entry in sorted(path.iterdir()) if not entry.name.startswith(".")]
        if is_maildir(path) or not any(entry.is_dir() for entry in entries):
            raise Unreadable(f"has no subfolder for each label; give it one, as in spam={path}")
        for entry in entries:
            if entry.is_dir():
                yield from _items_labelled(entry, entry.name, source.options)
            else:
                yield Item(str(entry), Unreadable("not in a label's subfolder"))


def _items_labelled(path: Path, label: str, options: ReadOptions) -> Iterator[Item]:
    if not path.is_dir():
        items = read_examples(str(path), options)
    elif len(files := list(files_below(path))) < _WORTH_READERS or worker_count() == 1:
        items = (item for file in files for item in read_file(file, options))
    else:
        items = _read_side_by_side(files, options)
    return (Item(place, message, label) for place, message, _ in items)


def _read_side_by_side(files: list[str], options: ReadOptions) -> Iterator[Item]:
    workers = Workers(partial(read_files, options=options), worker_count())
    with contextlib.closing(workers), ThreadPoolExecutor(worker_count()) as threads:
        for items in threads.map(workers.call, batched(files, _FILES_PER_TASK, strict=False)):
            yield from items
