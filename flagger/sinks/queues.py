"""The queues as a sink: files go whole, and lines as files of verdict records."""

import itertools
import logging
import os
import secrets
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import structlog

from flagger import disk
from flagger.decode.files import Mails
from flagger.decode.folders import is_batch
from flagger.errors import FlaggerError, describe
from flagger.judge.verdicts import Pieces, Verdicts
from flagger.message import CLEAN, FAILED, UNSURE
from flagger.sinks import delivery
from flagger.sinks.folders import Queues, Staging, with_suffix
from flagger.sinks.log import log_batch
from flagger.sinks.sink import Judged, Meter, Write
from flagger.sources.inbox.claims import Claims
from flagger.sources.inbox.loans import FileEnd, FilePart, WholeFiles

log = structlog.get_logger()

_ROTATE_AT_BYTES = 32 << 20
_OLD_LOGS = 4


class QueueSink:
    """`queues` says which queues are in use now. At a stop, a stream's last resort is stdout."""

    def __init__(
        self, queues: Callable[[], Queues], meter: Meter, is_stopping: Callable[[], bool]
    ) -> None:
        self._current_queues, self._meter, self._is_stopping = queues, meter, is_stopping
        self._queues = queues()
        """Those last written to. A file that is being split, and a recovery, stay with them."""
        self._stagings: dict[str, Staging] = {}
        """By verdict, what has been written of the file that is being split."""
        self._staged_mails: list[tuple[list[str], Verdicts]] = []
        self._unique = secrets.token_hex(4)

    def recover(self, claims: Claims) -> list[str]:
        """Settle whatever was under way, and return the claims that still need a verdict."""
        self._stagings, self._staged_mails = {}, []
        return delivery.recover(claims, self._queues)

    def prepare(self, judged: Judged) -> Write:
        loan, decoded, verdicts, _ = judged
        if isinstance(loan, WholeFiles):
            return partial(self._move_files, loan, judged)
        if isinstance(loan, FileEnd):
            return partial(self._commit_parts, loan)
        kept = [name for name in verdicts.counts() if name not in self._current_queues().discard]
        if not isinstance(loan, FilePart):
            records = {name: verdicts.line_records(decoded, [name]) for name in kept}
            return partial(self._write_stream, records, judged)
        files: list[tuple[str, str, Pieces]]
        if isinstance(loan.part, Mails):
            files = [
                (verdicts.name(row), name, [loan.part.raws[row]])
                for row, name in enumerate(_mail_names(loan, loan.part))
                if verdicts.name(row) in kept
            ]
        else:
            entry = loan.name if is_batch(loan.name) else with_suffix(loan.name, ".jsonl")
            files = [(name, entry, verdicts.line_records(decoded, [name])) for name in kept]
        return partial(self._stage_part, loan, files, judged)

    def _move_files(self, loan: WholeFiles, judged: Judged) -> None:
        """Deliver all that can be, and then raise the first OSError."""
        if self._stagings or self._staged_mails:
            self.recover(loan.claims)  # of a file that turned out to be unreadable
        queues = self._queues = self._current_queues()
        by_verdict, verdicts = defaultdict(list), judged.verdicts
        for name, code in zip(loan.names, verdicts.codes.tolist(), strict=True):
            by_verdict[verdicts.names[code]].append(name)
        delivered: dict[str, str] = {}
        errors = []
        for verdict, names in by_verdict.items():
            try:
                delivery.deliver_files(loan.claims, queues, verdict, names, delivered)
            except OSError as error:
                errors.append(error)
        if delivered:
            loan.claims.sync()
            verdicts.muted = [row for row, name in enumerate(loan.names) if name not in delivered]
            self._log_files(loan.names, verdicts, delivered)
            self._meter.judged("inbox", verdicts, judged.started)
        if errors:
            raise errors[0]

    def _log_files(self, names: list[str], verdicts: Verdicts, delivered: dict[str, str]) -> None:
        paths = [delivered.get(name, "") for name in names]
        codes, is_debugging = verdicts.codes.tolist(), log.is_enabled_for(logging.DEBUG)
        for row in verdicts.rows().tolist():
            verdict, entry = verdicts.names[codes[row]], paths[row].rpartition("/")[2]
            if verdict in self._queues.discard:
                verdicts.add_member(row, "discarded", True)
            elif entry != names[row]:
                verdicts.add_member(row, "name", names[row])
            if verdict not in (CLEAN, UNSURE):
                level = log.warning if verdict == FAILED else log.info
                level("routed", id=entry, **verdicts.event(row))
            elif is_debugging:
                log.debug("routed", id=entry, **verdicts.event(row))
        try:
            _append_to_verdict_log(self._queues.root, bytes(verdicts.path_records(paths)))
        except OSError as error:
            log.error("cannot write the verdict log", error=describe(error))

    def _stage_part(
        self, loan: FilePart, files: Iterable[tuple[str, str, Pieces]], judged: Judged
    ) -> None:
        if not self._stagings:
            self._queues = self._current_queues()
            loan.claims.sync()
        for verdict, name, pieces in files:
            if verdict not in self._stagings:
                self._stagings[verdict] = Staging(
                    self._queues[verdict], loan.claims.source, loan.name
                )
            with self._stagings[verdict].open(name) as file:
                file.writelines(pieces)
        if isinstance(loan.part, Mails):
            self._staged_mails.append((_mail_names(loan, loan.part), judged.verdicts))
        else:
            log_batch(judged)
        self._meter.judged("inbox", judged.verdicts, judged.started)

    def _commit_parts(self, loan: FileEnd) -> None:
        stagings, self._stagings = self._stagings, {}
        mails, self._staged_mails = self._staged_mails, []
        delivered: dict[str, str] = {}
        delivery.commit(loan.claims, [loan.name], dict.fromkeys(stagings.values(), delivered))
        for names, verdicts in mails:
            self._log_files(names, verdicts, delivered)

    def _write_stream(self, records: dict[str, Pieces], judged: Judged) -> None:
        name = f"{time.time_ns()}.{self._unique}.jsonl"
        try:
            delivery.deliver_stream(self._current_queues(), name, records)
        except OSError as error:
            if not self._is_stopping():
                raise
            for piece in itertools.chain.from_iterable(records.values()):
                disk.write_all(sys.stdout.fileno(), piece)
            raise FlaggerError(
                f"stopped while a queue could not be written ({describe(error)}); "
                "any records that were held went to stdout"
            ) from None
        log_batch(judged)
        self._meter.judged(judged.loan.name, judged.verdicts, judged.started)


def _mail_names(loan: FilePart, mails: Mails) -> list[str]:
    return [with_suffix(loan.name, f".{loan.first + row}.eml") for row in range(len(mails.raws))]


def _append_to_verdict_log(queues: Path, records: bytes) -> None:
    path = queues / "verdicts.log"
    with disk.locked_folder(queues):
        if path.exists() and path.stat().st_size >= _ROTATE_AT_BYTES:
            older = [path.with_name(f"{path.name}.{n}") for n in range(1, _OLD_LOGS + 1)]
            for source, target in reversed(list(itertools.pairwise([path, *older]))):
                if source.exists():
                    source.replace(target)
        with open(path, "a+b", opener=disk.private_opener) as file:
            if file.tell():
                # A crash or a full disk may have cut the last record short.
                file.seek(-1, os.SEEK_END)
                if file.read(1) != b"\n":
                    file.write(b"\n")
            file.write(records)
