"""Lines from a pipe or file as they come. It never waits for a batch to fill."""

import os
import select
import sys
import time
from collections import deque
from pathlib import Path

from flagger import disk
from flagger.config import Settings
from flagger.decode.batch import Decoded
from flagger.decode.json_text import find_field
from flagger.decode.lines import BLOCK_BYTES, Chunk, Framer
from flagger.decode.records import decode_lines
from flagger.judge.judge import Judge
from flagger.sources.source import IDLE_SECONDS, WORTH_A_THREAD_BYTES, Loan, Source

_REST_OF_LINE_SECONDS = 0.5


class LineLoan(Loan):
    """A run of whole lines from a stream."""

    def __init__(
        self, name: str, chunk: Chunk, settings: Settings, has_cursors: bool = False
    ) -> None:
        super().__init__(name, isinstance(chunk, bytes) and len(chunk) > WORTH_A_THREAD_BYTES)
        self._chunk, self._settings, self._has_cursors = chunk, settings, has_cursors
        self.cursor: str | None = None

    def decode(self) -> Decoded:
        settings = self._settings
        decoded = decode_lines(self._chunk, settings.reads_json, settings.read_options.text_fields)
        if self._has_cursors:
            cursors = (find_field(record, "__CURSOR") for record in reversed(decoded.records))
            self.cursor = next((cursor for cursor in cursors if isinstance(cursor, str)), None)
        return decoded


class StdinSource(Source):
    """With a `cursor_file`, each commit stores where journalctl is to go on after a restart."""

    name = "stdin"
    can_redeliver = False
    is_endless = True

    def __init__(self, cursor_file: Path | None = None, wakeup: disk.Wakeup | None = None) -> None:
        super().__init__(wakeup)
        self._descriptor = sys.stdin.fileno()
        self._cursor_file = cursor_file
        self._framer = Framer()
        self._chunks: deque[Chunk] = deque()
        self._has_ended = False
        disk.widen_pipe(self._descriptor)

    def __str__(self) -> str:
        return self.name

    def lend(self, judge: Judge) -> Loan | None:
        if self.is_stopping and not self._has_ended:
            self._finish_line()
        elif not self._chunks and self._has_input(0):
            self._read(BLOCK_BYTES)
        if not self._chunks:
            return None
        return LineLoan(self.name, self._chunks.popleft(), judge.settings, bool(self._cursor_file))

    def commit(self, loan: Loan) -> None:
        if self._cursor_file and isinstance(loan, LineLoan) and loan.cursor:
            disk.replace_file(self._cursor_file, loan.cursor.encode(errors="replace"))

    def wait(self) -> None:
        self.wakeup.wait(IDLE_SECONDS, self._descriptor)

    def is_drained(self) -> bool:
        return self._has_ended

    def _has_input(self, timeout: float) -> bool:
        return not self._has_ended and bool(select.select([self._descriptor], [], [], timeout)[0])

    def _read(self, size: int) -> None:
        block = os.read(self._descriptor, size)
        self._has_ended = not block
        self._chunks += self._framer.feed(block) if block else self._framer.finish()

    def _finish_line(self) -> None:
        """A line that was begun is read to its end, and not a byte further."""
        deadline = time.monotonic() + _REST_OF_LINE_SECONDS
        while self._framer.is_mid_line and (left := deadline - time.monotonic()) > 0:
            if self._has_input(left):
                self._read(1)
        self._has_ended = True
        self._chunks += self._framer.finish()
