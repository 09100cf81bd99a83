"""The daemon on stdin, which cannot redeliver: what was read is held until it is in a queue."""

import sys
from pathlib import Path

import numpy as np
import structlog

from flagger import disk
from flagger.daemon.routing import Sorted, log_batch, sort_records
from flagger.daemon.service import IDLE_SECONDS, Service
from flagger.daemon.stream import judge_stream
from flagger.decode.json_text import find_field, parse_json
from flagger.disk import write_all
from flagger.errors import FlaggerError, describe
from flagger.judge.verdicts import Judged, JudgedLines
from flagger.sinks.delivery import Pieces, StreamDelivery
from flagger.sources.stdin import LineSource

log = structlog.get_logger()


def _last_cursor(judged: Judged) -> str | None:
    """Where journalctl is to go on. A summary repeats an old line, and says nothing about that."""
    if not isinstance(judged, JudgedLines) or judged.is_summary:
        return None
    for row in np.flatnonzero(judged.is_json)[::-1].tolist():
        if isinstance(cursor := find_field(parse_json(judged.messages.item(row)), "__CURSOR"), str):
            return cursor
    return None


class StdinLoop:
    def __init__(self, service: Service, cursor_file: Path | None) -> None:
        self._cursor_file = cursor_file
        self._service = service
        self._source = LineSource(sys.stdin.fileno())
        self._delivery = StreamDelivery()
        self._failure: OSError | None = None

    def run(self) -> None:
        service = self._service
        if not service.dry_run:
            service.prepare_queues()
        service.announce("stdin")
        if not service.dry_run:
            self._deliver({})  # publishes what a crash left behind
        for (verdicts, records), cursor in judge_stream(
            self._source, service.judge, self._sort, lambda: service.signals.stop, self._wait
        ):
            if service.dry_run:
                for row in verdicts.rows().tolist():
                    log.info("would route", id="stdin", **verdicts.event(row))
                continue
            self._deliver(records)
            log_batch("stdin", verdicts)
            service.meter.judged("stdin", verdicts)
            if cursor and self._cursor_file and not self._failure:
                disk.replace_file(self._cursor_file, cursor.encode(errors="replace"))
        service.notifier.stopping()
        if self._failure:
            raise FlaggerError(
                f"stopped while a queue could not be written ({describe(self._failure)}); "
                "any records that were held went to stdout"
            )

    def _sort(self, judged: Judged) -> tuple[Sorted, str | None]:
        cursor = _last_cursor(judged) if self._cursor_file else None
        return sort_records(judged, self._service.queues), cursor

    def _wait(self) -> None:
        self._service.wait(IDLE_SECONDS, self._source.descriptor)

    def _deliver(self, records: dict[str, Pieces]) -> None:
        service = self._service
        while True:
            try:
                self._delivery.deliver(service.queues, records)
                return service.resumed()
            except OSError as error:
                if service.signals.stop:
                    self._failure = error
                    break
                service.pause_for(error)
        for pieces in records.values():
            for piece in pieces:
                write_all(sys.stdout.fileno(), piece)
        return None
