"""Tells endpoints of labels and bursts: gathered, at least once, and never in the way of routing.

What an endpoint has yet to hear is one digest of bounded size, which is saved before its batch is
routed. A thread for each endpoint sends it.
"""

import contextlib
import fcntl
import hashlib
import itertools
import json
import os
import threading
import time
from collections import Counter
from pathlib import Path
from typing import Any

import msgspec
import structlog

from flagger import disk
from flagger.config import Config, seconds_in
from flagger.decode.batch import Decoded
from flagger.errors import describe
from flagger.judge.verdicts import Verdicts
from flagger.message import CLEAN, FIXED_VERDICTS
from flagger.sinks.endpoints import Digest, Undelivered, sender
from flagger.sinks.log import message_id

log = structlog.get_logger()

_MOST_RECORDS, _TEXT_BYTES, _RECORD_CHARS = 20, 1000, 4000
_QUIET_SECONDS, _GATHER_SECONDS = 2.0, 20.0
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 900.0
_LAST_TRY_SECONDS = 3.0


class Notifications:
    """Serves the config's endpoints. It is safe to use from several threads."""

    def __init__(self, config: Config) -> None:
        settings = config.settings
        self._wanted = settings.notify_on
        folder, interval = config.path(settings.state) / "notify", settings.notify_interval
        self._endpoints = [
            _Endpoint(url, number, folder, seconds_in(interval))
            for number, url in enumerate(dict.fromkeys(settings.notify), 1)
        ]

    def tell(self, decoded: Decoded, verdicts: Verdicts) -> None:
        """Note what a batch holds that is worth a notification."""
        wanted = self._wanted or set(verdicts.names).difference(FIXED_VERDICTS)
        in_bursts = [row for row in verdicts.bursts if verdicts.name(row) != CLEAN]
        rows = list(dict.fromkeys([*in_bursts, *verdicts.rows(wanted).tolist()]))
        if known := verdicts.continuing | verdicts.already_told:
            rows = [row for row in rows if row not in known]
        if rows:
            records = [_record(decoded, verdicts, row) for row in rows[:_MOST_RECORDS]]
            counts = dict(Counter(map(verdicts.name, rows)))
            for endpoint in self._endpoints:
                endpoint.add(Digest(len(rows), counts, len(in_bursts), records))

    def close(self) -> None:
        """Try for a moment to send what is left. The rest waits for the next run."""
        deadline = time.monotonic() + _LAST_TRY_SECONDS
        for endpoint in self._endpoints:
            endpoint.hurry()
        for endpoint in self._endpoints:
            endpoint.thread.join(max(deadline - time.monotonic(), 0))


def _record(decoded: Decoded, verdicts: Verdicts, row: int) -> dict[str, Any]:
    message = decoded.message(row)
    text = message.text[:_TEXT_BYTES].decode(errors="ignore")
    record = verdicts.event(row) | {"text": text}
    if id := message_id(message):
        record["message_id"] = id
    elif not message.fields:
        original = text if message.origin.record is None else message.origin.record
        with contextlib.suppress(TypeError, ValueError):
            if len(json.dumps(original, allow_nan=False)) <= _RECORD_CHARS:
                record["message"] = original
    return record


class _Endpoint:
    def __init__(self, url: str, number: int, folder: Path, interval: float) -> None:
        self._send, self._interval = sender(url), interval
        self._log = log.bind(endpoint=number)
        self._file = _claim_spool(folder, hashlib.sha256(url.encode()).hexdigest()[:16])
        self._unsent = Digest()
        with contextlib.suppress(FileNotFoundError, ValueError, msgspec.ValidationError):
            self._unsent = msgspec.convert(json.loads(self._file.read_bytes()), Digest)
        self._changed = threading.Condition()
        self._first_at = self._latest_at = self._allowed_at = 0.0
        self._is_closing = self._is_failing = self._cannot_save = False
        self.thread = threading.Thread(target=self._work, daemon=True)
        self.thread.start()

    def add(self, news: Digest) -> None:
        with self._changed:
            unsent, self._latest_at = self._unsent, time.monotonic()
            self._first_at = self._first_at if unsent.count else self._latest_at
            self._keep(_sum(unsent, news, 1, (unsent.records + news.records)[:_MOST_RECORDS]))
            self._changed.notify()

    def hurry(self) -> None:
        with self._changed:
            self._is_closing = True
            self._changed.notify()

    def _keep(self, unsent: Digest) -> None:
        """It is not synced, since that would slow routing. So a power cut may lose it."""
        self._unsent, temporary = unsent, self._file.with_suffix(".tmp")
        try:
            with open(temporary, "w", opener=disk.private_opener) as file:
                file.write(json.dumps(msgspec.to_builtins(unsent)))
            temporary.replace(self._file)
            self._cannot_save = False
        except OSError as error:
            if not self._cannot_save:
                self._log.error("cannot spool notifications", error=describe(error))
            self._cannot_save = True

    def _next_digest(self) -> Digest | None:
        with self._changed:
            while not self._is_closing:
                gathered = min(self._latest_at + _QUIET_SECONDS, self._first_at + _GATHER_SECONDS)
                wait = max(gathered, self._allowed_at) - time.monotonic()
                if self._unsent.count and wait <= 0:
                    return self._unsent
                self._changed.wait(wait if self._unsent.count else None)
            return self._unsent if self._unsent.count and not self._is_failing else None

    def _work(self) -> None:
        pause = _FIRST_PAUSE
        while sent := self._next_digest():
            try:
                self._send(sent)
            except Undelivered as error:
                if not self._is_failing:
                    self._log.error("cannot notify; will keep trying", error=str(error))
                wait = min(max(pause, error.seconds), _LONGEST_PAUSE)
                self._is_failing, pause = True, min(2 * pause, _LONGEST_PAUSE)
            else:
                self._log.info("notified", count=sent.count)
                self._is_failing, wait, pause = False, self._interval, _FIRST_PAUSE
                with self._changed:
                    later = self._unsent.records[len(sent.records) :]
                    self._keep(_sum(self._unsent, sent, -1, later))
            self._allowed_at = time.monotonic() + wait


def _sum(first: Digest, second: Digest, sign: int, records: list[dict[str, Any]]) -> Digest:
    verdicts = Counter(first.verdicts)
    verdicts.update({name: sign * count for name, count in second.verdicts.items()})
    count, bursts = first.count + sign * second.count, first.bursts + sign * second.bursts
    return Digest(count, dict(+verdicts), bursts, records)


def _claim_spool(folder: Path, name: str) -> Path:
    """Return the first spool that no other daemon has. Its lock lasts as long as the process."""
    disk.make_folder(folder)
    for number in itertools.count():
        lock = disk.private_opener(f"{folder}/{name}-{number}.lock", os.O_CREAT | os.O_RDWR)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except BlockingIOError:
            os.close(lock)
    return folder / f"{name}-{number}.json"
