"""What corrections add to a model, and how much of that may change a verdict."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flagger.decode.spans import Ints
from flagger.features.dictionary import Dictionary
from flagger.model.kernel import Doubles
from flagger.model.metadata import NEVER, Caution

# A suspicion that is held back rests this far below the cut in log odds, where it is `unsure`.
_SUSPICION_BELOW_CUT = 1.0
_FOREIGN_COVERAGE = 0.6

KINDS = "text", "foreign text", "mail", "foreign mail"
"""What is ordinary for one of these says little about another."""


class Adjustment(NamedTuple):
    """A linear function of the corrections' terms, with no intercept."""

    dictionary: Dictionary
    weights: NDArray[np.float32]
    """Features × labels, in units of the model's margins."""
    fingerprints: NDArray[np.uint32]
    """A checksum of each correction with its label, which tells a later retrain what is gone."""


def kinds_of(is_mail: NDArray[np.bool_], coverage: Doubles) -> Ints:
    """Return each message's index into KINDS. A foreign one has few words that the model knows."""
    return 2 * is_mail.astype(np.int64) + (coverage < _FOREIGN_COVERAGE)


def adjusted(
    logits: Doubles,
    shifts: Doubles,
    is_strange: NDArray[np.bool_],
    cuts: Sequence[float],
    cautions: Sequence[Caution],
) -> Doubles:
    """Add the adjustment's shifts to the log odds, less what would cross a cut too narrowly.

    They give no label to a message that `is_strange`.
    """
    to_label, to_unlabel = np.array([(c.to_label, c.to_unlabel) for c in cautions]).T
    to_label = np.where(is_strange[:, None], NEVER, to_label)
    upper = np.array(cuts)
    room = np.maximum(upper - _SUSPICION_BELOW_CUT - logits, 0)
    had_label = logits > upper
    result: Doubles = logits + shifts - np.clip(shifts - room, 0, to_label)
    result += had_label * np.clip(-shifts, 0, to_unlabel)
    if len(upper) > 1:
        # The likeliest label decides, so a mere suspicion of one must not outbid another.
        is_above = result > upper
        is_outbid = (had_label & is_above).any(axis=1, keepdims=True) & ~is_above
        np.minimum(result, logits, out=result, where=is_outbid)
    return result
