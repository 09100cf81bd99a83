"""A batch of decoded messages, as the judge and its kernels take it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flagger.decode.lines import LongLine
from flagger.decode.spans import Ints, Spans, pack
from flagger.errors import Unreadable
from flagger.message import NO_ORIGIN, Message, Origin

_OVERLAP_BYTES = 1024


class Batch(NamedTuple):
    """One row for each message, then one for each further reading of a message."""

    texts: Spans
    fields: Spans
    owners: Ints
    """The message that each further reading belongs to."""

    @property
    def size(self) -> int:
        return len(self.texts.ends) - len(self.owners)

    @property
    def is_mail(self) -> NDArray[np.bool_]:
        """Tell for each row whether it is of a mail."""
        return self.fields.ends > self.fields.starts

    def select(self, rows: Ints) -> Batch:
        """Return these rows, each as a message of its own."""
        texts, fields = (
            Spans(s.data, s.starts[rows], s.ends[rows]) for s in (self.texts, self.fields)
        )
        return Batch(texts, fields, self.owners[:0])

    @classmethod
    def of_texts(cls, texts: Spans) -> Batch:
        nothing = np.zeros(len(texts.ends), np.int64)
        return cls(texts, Spans(texts.data, nothing, nothing), nothing[:0])

    @classmethod
    def of(cls, messages: Sequence[Message]) -> Batch:
        others = [
            (row, text) for row, message in enumerate(messages) for text in message.other_readings
        ]
        texts = [message.text for message in messages] + [text for _, text in others]
        fields = [message.fields for message in messages]
        fields += [fields[row] for row, _ in others]
        return cls(pack(texts), pack(fields), np.array([row for row, _ in others], np.int64))

    def in_stretches(self, size: int) -> Batch:
        """Cut each text longer than `size` bytes into overlapping readings of that size."""
        data, starts, ends = self.texts
        long_rows = np.flatnonzero(ends - starts > size)
        if not len(long_rows):
            return self
        step = size - _OVERLAP_BYTES
        rows, new_starts = np.array([
            (row, min(start, ends[row] - size))
            for row in long_rows
            for start in range(starts[row] + step, ends[row] - _OVERLAP_BYTES, step)
        ]).T  # fmt: skip
        starts = np.append(starts, new_starts)
        every_row = np.append(np.arange(len(ends)), rows)
        fields = self.fields
        return Batch(
            Spans(data, starts, np.minimum(ends[every_row], starts + size)),
            Spans(fields.data, fields.starts[every_row], fields.ends[every_row]),
            np.append(np.arange(self.size), self.owners)[every_row[self.size :]],
        )


@dataclass
class InputLines:
    """The lines that a batch came from."""

    raw: Spans
    """Each line byte for byte."""
    wrapped: Spans
    """What each verdict record wraps: the line as UTF-8, without its ending."""
    is_json: NDArray[np.bool_]
    originals: dict[int, bytes]
    """The lines that were not UTF-8."""


@dataclass
class Decoded:
    """What the decoder gives every entrance. A row that cannot be read is empty, with an error."""

    batch: Batch
    errors: dict[int, str]
    messages: Sequence[Message] = ()
    """Lines have none, so that they need no Python object each."""
    records: Sequence[Any] = ()
    """The JSON of each row, if it is of lines that were read as JSON."""
    users: Sequence[str] = ()
    """Whose each message is, where that is known."""
    lines: InputLines | LongLine | None = None

    @classmethod
    def of(cls, messages: Sequence[Message | Unreadable], users: Sequence[str] = ()) -> Decoded:
        """Put single messages together."""
        errors = {row: str(m) for row, m in enumerate(messages) if isinstance(m, Unreadable)}
        readable = [Message(b"") if isinstance(m, Unreadable) else m for m in messages]
        return cls(Batch.of(readable), errors, readable, users=users)

    def message(self, row: int) -> Message:
        """Return one row as a message."""
        if self.messages:
            return self.messages[row]
        origin = Origin(record=self.records[row]) if self.records else NO_ORIGIN
        return Message(self.batch.texts.item(row), origin=origin)
