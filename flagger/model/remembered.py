"""The training messages that a nearest-message model keeps. Other models keep none."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flagger.decode.spans import Bytes, Ints, pack
from flagger.message import Message


class Remembered(NamedTuple):
    classes: Ints
    data: Bytes
    ends: Ints
    """Of each message's text, then of its fields."""

    @classmethod
    def of(cls, messages: Sequence[Message], classes: Ints) -> "Remembered":
        data, _, ends = pack([part for m in messages for part in (m.text, m.fields)])
        return cls(classes, data, ends)

    def message(self, example: int) -> Message:
        start = self.ends[2 * example - 1] if example else 0
        middle, end = self.ends[2 * example : 2 * example + 2]
        return Message(self.data[start:middle].tobytes(), self.data[middle:end].tobytes())


NOTHING = Remembered.of([], np.zeros(0, np.int64))
