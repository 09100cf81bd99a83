"""The daemon's log as a sink, which is the dry run, and what other sinks say in it."""

import numpy as np
import structlog

from flagger.message import CLEAN, UNSURE, Message
from flagger.sinks.sink import Judged, Write

log = structlog.get_logger()

_LOGGED_ID_CHARS = 250


class LogSink:
    """Logs the verdict that each message would be routed by."""

    def prepare(self, judged: Judged) -> Write:
        loan, verdicts = judged.loan, judged.verdicts

        def write() -> None:
            for row in verdicts.rows().tolist():
                log.info("would route", id=loan.place(row), **verdicts.event(row))

        return write


def log_batch(judged: Judged) -> None:
    """Log one line for a batch that was delivered."""
    verdicts = judged.verdicts
    if counts := verdicts.counts():
        level = log.info if counts.keys() - {CLEAN, UNSURE} else log.debug
        highest, id = float(np.nan_to_num(verdicts.scores).max()), judged.loan.name
        level("routed batch", id=id, verdicts=counts, score=highest, model=verdicts.model_id)


def message_id(message: Message) -> str | None:
    """Return a mail's Message-ID, as it is logged."""
    ids = message.origin.headers.get("message-id")
    return ids[0].strip()[:_LOGGED_ID_CHARS] if ids else None
