"""The daemon's log as a sink, which is the dry run, and what other sinks say in it."""

import numpy as np
import structlog

from flagger.message import CLEAN, UNSURE
from flagger.sinks.sink import Judged, Write

log = structlog.get_logger()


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
