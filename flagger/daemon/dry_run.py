"""Logs the verdicts that an inbox's files would get, and touches nothing."""

import contextlib
import itertools
import time

import structlog

from flagger import disk
from flagger.daemon.readers import read_claim
from flagger.daemon.service import IDLE_SECONDS, Service
from flagger.decode.files import is_batch
from flagger.decode.lines import frame, read_blocks
from flagger.errors import Unreadable
from flagger.sources.inbox.folder import Inbox

log = structlog.get_logger()


def watch_inbox(service: Service, once: bool) -> None:
    config = service.config
    inbox = Inbox(config.inbox, config.settings.settle, lambda *_: None, lock=False)
    service.announce(str(config.inbox))
    judged: set[object] = set()
    while not service.signals.stop:
        present = inbox.look()
        for name, mark in present.items():
            if (name, mark) not in judged and not service.signals.stop:
                with contextlib.suppress(FileNotFoundError, Unreadable):
                    _log_verdicts(service, name, inbox.descriptor)
        judged = set(present.items())
        if once and inbox.next_settled is None:
            return
        service.wait(
            inbox.next_settled - time.monotonic() if once and inbox.next_settled else IDLE_SECONDS
        )


def _log_verdicts(service: Service, name: str, folder: int) -> None:
    if is_batch(name):
        numbers = itertools.count(1)
        with disk.open_regular(name, folder) as file:
            for chunk in frame(read_blocks(file)):
                verdicts = service.judge().chunk(chunk, "jsonl").verdicts
                for row in verdicts.rows().tolist():
                    log.info("would route", id=f"{name}:{next(numbers)}", **verdicts.event(row))
    else:
        verdicts = service.judge().messages([read_claim(name, folder)])
        if disk.exists(name, folder):
            log.info("would route", id=name, **verdicts.event(0))
