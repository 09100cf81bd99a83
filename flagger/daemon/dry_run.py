"""Logs the verdicts that an inbox's files would get, and touches nothing."""

import time

import structlog

from flagger.daemon.service import IDLE_SECONDS, Service
from flagger.formats.files import Item, read_inbox_file
from flagger.pipeline.checking import in_batches
from flagger.transport.inbox import Inbox

log = structlog.get_logger()


def watch_inbox(service: Service, once: bool) -> None:
    config = service.config
    inbox = Inbox(config.inbox, config.settings.settle, lambda *_: None, lock=False)
    service.announce(str(config.inbox))
    judged: set[object] = set()
    while not service.signals.stop:
        present = inbox.look()
        fresh = (
            str(inbox.folder / name) for name, mark in present.items() if (name, mark) not in judged
        )
        options = service.config.settings.text_fields
        for batch in in_batches(item for path in fresh for item in read_inbox_file(path, options)):
            _log_verdicts(service, batch)
            if service.signals.stop:
                return
        judged = set(present.items())
        if once and inbox.next_settled is None:
            return
        service.wait(
            inbox.next_settled - time.monotonic() if once and inbox.next_settled else IDLE_SECONDS
        )


def _log_verdicts(service: Service, batch: list[Item]) -> None:
    verdicts = service.judge().messages([item.message for item in batch])
    for row, item in enumerate(batch):
        log.info("would route", id=item.place.rpartition("/")[2], **verdicts.event(row))
