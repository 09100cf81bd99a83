"""Reads lines from a pipe or file as they come, and never waits for a batch to fill."""

import os
import select
import time

from flagger.decode.lines import BLOCK_BYTES, Chunk, Framer
from flagger.disk import widen_pipe

_REST_OF_LINE_SECONDS = 0.5


class LineSource:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.ended = False
        self._framer = Framer()
        widen_pipe(descriptor)

    def has_input(self, timeout: float = 0) -> bool:
        return not self.ended and bool(select.select([self.descriptor], [], [], timeout)[0])

    def read(self, size: int = BLOCK_BYTES) -> list[Chunk]:
        """What is there now. Call it when `has_input`, or it waits."""
        block = os.read(self.descriptor, size)
        self.ended = not block
        return list(self._framer.feed(block) if block else self._framer.finish())

    def stop(self) -> list[Chunk]:
        """End early. A line that was begun is read to its end, and not a byte further."""
        chunks: list[Chunk] = []
        deadline = time.monotonic() + _REST_OF_LINE_SECONDS
        while self._framer.is_mid_line and (left := deadline - time.monotonic()) > 0:
            if self.has_input(left):
                chunks += self.read(1)
        self.ended = True
        return [*chunks, *self._framer.finish()]
