"""Chooses how far above its cut a window must be, so that long clean texts keep their verdict."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from flagger.decode.spans import Ints
from flagger.message import Message
from flagger.model.kernel import Doubles
from flagger.model.model import Model
from flagger.training.thresholds import TAIL_STEP, false_positive_rate, level_passed

FEWEST_CLEAN = 20
_JOINED = 6
_MOST_JOINS, _MOST_JOINED_BYTES = 4000, 4 << 20
# Of a label's false-positive rate, windows may take this share, and the cut then makes room for it.
_SHARE_OF_RATE = 0.5
# Six messages have six chances of a false alarm. Joined, they get fewer: at 0.1 % and 2 %, these.
_RATES, _JOINED_RATES = (0, 0.001, 0.02, 1), (0, 0.005, 0.03, 1)


def held_out_windows(
    folds: Iterable[tuple[Model, Ints]], messages: Sequence[Message], is_clean: NDArray[np.bool_]
) -> tuple[Doubles, Doubles]:
    """Return the windows' log odds for each fold's rows, and for its clean ones joined in sixes."""
    chance, alone, joined = np.random.default_rng(0), [], []
    for model, rows in folds:
        clean, share = rows[is_clean[rows]], len(rows) / len(messages)
        size = _JOINED * sum(len(messages[row].text) for row in clean) / max(len(clean), 1) + 1
        count = min(_MOST_JOINS, _MOST_JOINED_BYTES / size, 2 * int(is_clean.sum())) * share
        sixes = (
            chance.choice(clean, _JOINED, len(clean) < _JOINED)
            for _ in range(int(count) * bool(len(clean)))
        )
        joins = [_join([messages[row] for row in six]) for six in sixes]
        logits = model.window_logits(model.first_margins([*(messages[n] for n in rows), *joins]))
        alone.append(logits[: len(rows)])
        joined.append(logits[len(rows) :])
    return np.vstack(alone), np.vstack(joined)


def _join(messages: Sequence[Message]) -> Message:
    return Message(b" ".join(message.text for message in messages), messages[0].fields)


def window_levels(
    clean: Doubles, joined: Doubles, labels: Sequence[str], rates: Mapping[str, float]
) -> Doubles:
    """Return for each label the log odds that few enough clean texts have a window above."""
    levels = []
    for label, alone, together in zip(labels, clean.T, joined.T, strict=True):
        rate = false_positive_rate(label, rates)
        joined_rate = float(np.interp(rate, _RATES, _JOINED_RATES))
        # The joins repeat their messages, and so show no more of the tail than those do.
        rarest = max(joined_rate, _JOINED / len(alone))
        level = level_passed(together, rarest * len(together))
        level += TAIL_STEP * math.log(rarest / joined_rate)
        levels.append(max(level, level_passed(alone, _SHARE_OF_RATE * rate * len(alone))))
    return np.array(levels)
