"""The training messages that some models keep: for nearest neighbours, or as kinds of log line."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flagger.decode.spans import Bytes, Ints, Spans, pack
from flagger.features.templates import is_severe
from flagger.message import Message
from flagger.model.kernel import Doubles

# Margins, which the `logs` recipe does not calibrate: ±4 is a score of 0.98 or 0.02.
_SURE, _UNSURE = 4.0, 0.0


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


class Novelty:
    """Bounds a log line's margin by whether its kind was seen in training, and with what label."""

    def __init__(self, remembered: Remembered) -> None:
        self._labelled: dict[bytes, set[bool]] = defaultdict(set)
        for example, group in enumerate(remembered.classes.tolist()):
            self._labelled[remembered.message(example).text].add(group > 0)

    def clamp(self, template: bytes, margin: float) -> tuple[float, str]:
        """Return the margin, held to what is known of the line's kind, and the reason."""
        seen = self._labelled.get(template)
        if seen is None:
            if is_severe(template.decode(errors="replace")):
                return max(margin, _SURE), "never seen, and severe"
            return (max(margin, _UNSURE), "never seen") if template else (-_SURE, "no words")
        if seen == {False}:
            return min(margin, -_SURE), "seen as normal"
        return (
            (max(margin, _SURE), "seen with a label")
            if seen == {True}
            else (margin, "seen as both")
        )

    def adjust(self, templates: Spans, margins: Doubles) -> Doubles:
        """Shift each line's margins together, so that the highest is clamped."""
        highest = margins.max(axis=1)
        lines = list(zip(templates.items(), highest.tolist(), strict=True))
        kinds = {line: self.clamp(*line)[0] for line in set(lines)}
        held = list(map(kinds.__getitem__, lines))
        adjusted: Doubles = margins + (held - highest)[:, None]
        return adjusted
