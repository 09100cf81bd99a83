"""An IMAP account's Junk folder as a sink. Spam is moved there, and all else stays where it is."""

import structlog

from flagger.message import CLEAN, SPAM
from flagger.sinks.log import message_id
from flagger.sinks.sink import Judged, Meter, Write
from flagger.sources.imap.source import MailLoan

log = structlog.get_logger()


class JunkSink:
    """A write that fails is never repeated: the source finishes its moves when it reconnects."""

    def __init__(self, meter: Meter) -> None:
        self._meter = meter

    def prepare(self, judged: Judged) -> Write:
        loan, verdicts = judged.loan, judged.verdicts
        if not isinstance(loan, MailLoan):
            return lambda: None

        def write() -> None:
            names = list(map(verdicts.name, range(len(loan.mails))))
            pairs = list(zip(loan.mails, names, strict=True))
            loan.settle(
                [m for m, name in pairs if name != SPAM], [m for m, name in pairs if name == SPAM]
            )
            for row, name in enumerate(names):
                (log.debug if name == CLEAN else log.info)(
                    "junked" if name == SPAM else "left in place",
                    message_id=message_id(judged.decoded.message(row)),
                    user=loan.user,
                    **verdicts.event(row),
                )
            self._meter.judged("imap", verdicts, judged.started)

        return write
