"""Takes claimed inbox files through the pipeline and into their queues."""

import contextlib
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import structlog

from flagger.daemon.readers import read_claim
from flagger.decode.files import is_batch
from flagger.decode.lines import Chunk, frame, read_blocks
from flagger.decode.spans import split_lines
from flagger.errors import Unreadable, describe
from flagger.judge.judge import Judge
from flagger.judge.verdicts import Judged, Meter, Verdicts, member
from flagger.message import CLEAN, FAILED, UNSURE, Message
from flagger.sinks import delivery, verdict_log
from flagger.sinks.delivery import Pieces
from flagger.sinks.queues import Queues
from flagger.sources.inbox.claims import CRASHES_TO_BLAME, Claims, CrashCounts

log = structlog.get_logger()

BLAME = f"the process died {CRASHES_TO_BLAME} times while reading this message alone"

Messages = list[Message | Unreadable]


class Sorted(NamedTuple):
    verdicts: Verdicts
    records: dict[str, Pieces]
    """By verdict, less those that are discarded."""


def sort_records(judged: Judged, queues: Queues) -> Sorted:
    kept = [name for name in judged.verdicts.counts() if name not in queues.discard]
    return Sorted(judged.verdicts, {name: judged.records([name]) for name in kept})


def log_batch(source: str, verdicts: Verdicts) -> None:
    counts = verdicts.counts()
    level = log.info if counts.keys() - {CLEAN, UNSURE} else log.debug
    highest = float(np.nan_to_num(verdicts.scores).max())
    level("routed batch", id=source, verdicts=counts, score=highest, model=verdicts.model_id)


class Router:
    """`pulse` is called often, to show that a long batch is making progress."""

    def __init__(
        self, claims: Claims, queues: Queues, judge: Judge, pulse: Callable[[], None], meter: Meter
    ) -> None:
        self._meter = meter
        self._claims = claims
        self._queues = queues
        self._judge = judge
        self._pulse = pulse

    def route(
        self, names: list[str], deaths: CrashCounts | None = None, messages: Messages | None = None
    ) -> None:
        """Deliver all that can be, then raise the first OSError.

        With `deaths`, the files were in hand at a crash, and each message is tried alone.
        `messages` are those of the files that are no batches, if they have been read already.
        """
        batches = [name for name in names if is_batch(name)]
        files = [name for name in names if not is_batch(name)]
        errors = self._route_files(files, deaths, messages) if files else []
        for name in batches:
            try:
                if errors:
                    delivery.recover(self._claims, self._queues)
                self._route_batch(name, deaths)
            except OSError as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def _route_files(
        self, names: list[str], deaths: CrashCounts | None, messages: Messages | None
    ) -> list[OSError]:
        read = self._read if deaths is None else partial(self._read_alone, deaths)
        started = time.perf_counter()
        verdicts = self._judge.messages(messages or [read(name) for name in names])
        verdicts.started = started
        by_verdict = defaultdict(list)
        for row, name in enumerate(names):
            by_verdict[verdicts.name(row)].append(name)
        delivered: dict[str, str] = {}
        errors = []
        for verdict, group in by_verdict.items():
            try:
                delivery.deliver_files(self._claims, self._queues, verdict, group, delivered)
            except OSError as error:
                errors.append(error)
            self._pulse()
        self._claims.sync()
        self._log_files(names, verdicts, delivered)
        verdicts.muted = [row for row, name in enumerate(names) if name not in delivered]
        self._meter.judged("inbox", verdicts)
        return errors

    def _read(self, name: str) -> Message | Unreadable:
        self._pulse()
        return read_claim(name, self._claims.descriptor)

    def _read_alone(self, deaths: CrashCounts, name: str) -> Message | Unreadable:
        if deaths.count(name) >= CRASHES_TO_BLAME:
            return Unreadable(BLAME)
        with deaths.watching(name):
            message = self._read(name)
            self._judge.messages([message])
        return message

    def _log_files(self, names: list[str], verdicts: Verdicts, delivered: dict[str, str]) -> None:
        rows = [row for row, name in enumerate(names) if name in delivered]
        paths = [delivered.get(name, "") for name in names]
        extras, codes = {}, verdicts.codes.tolist()
        is_debugging = log.is_enabled_for(logging.DEBUG)
        for row in rows:
            verdict, entry = verdicts.names[codes[row]], paths[row].rpartition("/")[2]
            if verdict in self._queues.discard:
                extras[row] = member("discarded", True)
            elif entry != names[row]:
                extras[row] = member("name", names[row])
            if verdict not in (CLEAN, UNSURE):
                level = log.warning if verdict == FAILED else log.info
                level("routed", id=entry, **verdicts.event(row))
            elif is_debugging:
                log.debug("routed", id=entry, **verdicts.event(row))
        try:
            records = verdicts.path_records(paths, np.array(rows, np.int64), extras)
            verdict_log.append(self._queues.root, bytes(records))
        except OSError as error:
            log.error("cannot write the verdict log", error=describe(error))

    def _route_batch(self, name: str, deaths: CrashCounts | None) -> None:
        def batches() -> Iterator[dict[str, Pieces]]:
            for number, chunk in enumerate(frame(read_blocks(file))):
                for judged in self._judge_chunk(chunk, f"{name}/{number}", deaths):
                    self._pulse()
                    verdicts, records = sort_records(judged, self._queues)
                    yield records
                    log_batch(name, verdicts)
                    self._meter.judged("inbox", verdicts)

        try:
            file = self._claims.read(name)
        except Unreadable:
            self._claims.give_back(name)
            return
        with file:
            delivery.deliver_records(self._claims, self._queues, name, batches())

    def _judge_chunk(
        self, chunk: Chunk, suspect: str, deaths: CrashCounts | None
    ) -> Iterator[Judged]:
        """A chunk in which the process has died is tried line by line."""
        died = deaths.count(suspect) if deaths else 0
        if died and isinstance(chunk, bytes) and len((lines := split_lines(chunk)).ends) > 1:
            for number in range(len(lines.ends)):
                yield from self._judge_chunk(lines.item(number), f"{suspect}/{number}", deaths)
        elif died >= CRASHES_TO_BLAME and isinstance(chunk, bytes):
            yield self._judge.refuse(chunk, Unreadable(BLAME))
        else:
            with deaths.watching(suspect) if deaths else contextlib.nullcontext():
                judged = self._judge.chunk(chunk, "jsonl")
            yield judged
