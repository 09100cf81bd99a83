"""The training messages that some models keep: for nearest neighbours, or as kinds of log line."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flagger.decode.spans import Bytes, Ints, pack
from flagger.message import Message


class Remembered(NamedTuple):
    """Holds training messages and their classes, packed as the model file stores them."""

    classes: Ints
    data: Bytes
    ends: Ints
    """Each message has two ends in `data`: that of its text, then that of its fields."""

    @classmethod
    def of(cls, messages: Sequence[Message], classes: Ints) -> Remembered:
        """Pack these messages. Class 0 is clean."""
        data, _, ends = pack([part for m in messages for part in (m.text, m.fields)])
        return cls(classes, data, ends)

    def message(self, example: int) -> Message:
        """Return the message with this number."""
        start = self.ends[2 * example - 1] if example else 0
        middle, end = self.ends[2 * example : 2 * example + 2]
        return Message(self.data[start:middle].tobytes(), self.data[middle:end].tobytes())


NOTHING = Remembered.of([], np.zeros(0, np.int64))
