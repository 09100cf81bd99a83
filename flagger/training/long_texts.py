"""Chooses how long texts are judged, so that padding hides nothing and length condemns nothing.

It goes by held-out messages: as they are, and the clean ones joined in sixes.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flagger.decode.spans import Ints
from flagger.message import Message
from flagger.model.decision import probabilities
from flagger.model.kernel import Doubles
from flagger.model.metadata import NEVER, LongTexts, log_odds
from flagger.model.model import Model, discounted, excess_length, with_windows
from flagger.training.thresholds import TAIL_STEP, false_positive_rate, level_passed, upper_cut

FEWEST_CLEAN = 20
_JOINED = 6
_MOST_JOINS, _MOST_JOINED_BYTES = 4000, 4 << 20
# Six messages have six chances of a false alarm. Joined they get fewer: at 0.1 % and 2 %, these.
_RATES, _JOINED_RATES = (0, 0.001, 0.02, 1), (0, 0.006, 0.037, 1)
# Windows may take this share of a label's false-positive rate, and whole joins of the joined rate.
_SHARE = 0.5
_USUAL_QUANTILE = 0.9
_DISCOUNTS = np.arange(0, 6.1, 0.5)


class HeldOut(NamedTuple):
    """Holds the log odds, as messages × labels, of whole texts and of their worst windows."""

    whole: Doubles
    windows: Doubles
    tokens: Ints


class Choice(NamedTuple):
    """Holds one label's settings and cut, and the held-out log odds that follow from them."""

    long_texts: LongTexts
    cut: float
    logits: Doubles


def score_held_out(
    folds: Iterable[tuple[Model, Ints]], messages: Sequence[Message], is_clean: NDArray[np.bool_]
) -> tuple[HeldOut, HeldOut]:
    """Score each fold's rows with its model, and then joins of its clean ones."""
    chance, alone, joined = np.random.default_rng(0), list[HeldOut](), list[HeldOut]()
    for model, rows in folds:
        clean = [messages[row] for row in rows[is_clean[rows]]]
        size = _JOINED * sum(len(message.text) for message in clean) / max(len(clean), 1) + 1
        count = min(_MOST_JOINS, _MOST_JOINED_BYTES / size, 2 * int(is_clean.sum()))
        shape = math.ceil(count * len(clean) / is_clean.sum()), _JOINED
        sixes = ([clean[n] for n in six] for six in chance.integers(len(clean) or 1, size=shape))
        joins = [Message(b" ".join(each.text for each in six), six[0].fields) for six in sixes]
        for found, some in (alone, [messages[row] for row in rows]), (joined, joins):
            scored = model.first_margins(some)
            logits = model.unadjusted_logits(scored), model.window_logits(scored)
            found.append(HeldOut(*logits, scored.tokens))
    first, second = (map(np.concatenate, zip(*each, strict=True)) for each in (alone, joined))
    return HeldOut(*first), HeldOut(*second)


def _choose(
    alone: HeldOut,
    joined: HeldOut,
    is_clean: NDArray[np.bool_],
    column: int,
    cut: float,
    rate: float,
) -> Choice:
    joined_rate = float(np.interp(rate, _RATES, _JOINED_RATES))
    usual = int(np.quantile(alone.tokens, _USUAL_QUANTILE)) + 1
    leads, excess = joined.whole[:, column] - log_odds(cut), excess_length(joined.tokens, usual)
    enough = (d for d in _DISCOUNTS if np.mean(leads > d * excess) <= _SHARE * joined_rate)
    discount = float(next(enough, _DISCOUNTS[-1]))
    discounts = discount * excess_length(alone.tokens, usual)
    whole = discounted(alone.whole[:, column], discounts, log_odds(cut))

    windows = alone.windows[:, column]
    # The joins repeat their messages, and so show no more of the tail than those do.
    rarest = max(joined_rate, _JOINED / is_clean.sum())
    level = max(
        level_passed(joined.windows[:, column], rarest * len(leads))
        + TAIL_STEP * math.log(rarest / joined_rate),
        level_passed(windows[is_clean], _SHARE * rate * is_clean.sum()),
        log_odds(cut),
    )
    # The cut makes room for the clean texts that their windows condemn.
    needed = upper_cut(probabilities(np.where(windows > level, NEVER, whole)[is_clean]), rate)
    cut = max(cut, needed or 0)
    allowance = round(max(level - log_odds(cut), 0), 3)
    logits = with_windows(whole, windows - allowance, [log_odds(cut)])
    return Choice(LongTexts(allowance, usual, discount), cut, logits)


def choose_all(
    alone: HeldOut,
    joined: HeldOut,
    is_clean: NDArray[np.bool_],
    cuts: Mapping[str, float],
    rates: Mapping[str, float],
) -> dict[str, Choice]:
    """Choose for each label, whose `cuts` are in the order of the columns."""
    return {
        label: _choose(alone, joined, is_clean, column, cut, false_positive_rate(label, rates))
        for column, (label, cut) in enumerate(cuts.items())
    }
