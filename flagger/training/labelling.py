"""Adds labels to a model, or takes some away."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from flagger.model.file import with_metadata
from flagger.model.metadata import Calibration, Thresholds, log_odds
from flagger.model.model import UNTAUGHT_LOGIT, Model
from flagger.training.thresholds import DEFAULT_UPPER


def with_labels(model: Model, labels: Sequence[str]) -> Model:
    """Return the model with these labels. No message gets a new one yet, but it has priority."""
    metadata, cuts = model.metadata, model.metadata.thresholds
    never = UNTAUGHT_LOGIT + min(0, log_odds(max(cuts.lower, 1e-4)) + 2)
    intercepts = dict(zip(metadata.labels, metadata.intercepts, strict=True))
    for_mail = dict(zip(metadata.labels, metadata.mail_intercepts, strict=False))
    lines = dict(zip(metadata.labels, metadata.calibration.lines(len(intercepts)), strict=True))
    columns = np.equal.outer(metadata.labels, labels).astype(np.float32)
    mail_weights = None if model.mail_weights is None else model.mail_weights @ columns
    priority = [n for n in labels if n not in lines] + [n for n in cuts.priority if n in labels]
    return with_metadata(
        replace(model, weights=model.weights @ columns, mail_weights=mail_weights, held_out=None),
        labels=tuple(labels),
        intercepts=tuple(intercepts.get(name, never) for name in labels),
        mail_intercepts=tuple(for_mail.get(name, never) for name in labels if for_mail),
        calibration=Calibration.joined([lines.get(name, (1.0, 0.0)) for name in labels]),
        thresholds=Thresholds(
            {n: cuts.upper.get(n, DEFAULT_UPPER) for n in labels}, cuts.lower, tuple(priority)
        ),
    )
