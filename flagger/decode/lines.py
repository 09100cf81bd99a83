"""Cuts a byte stream into runs of whole lines, in bounded memory."""

import codecs
import tempfile
from collections.abc import Iterable, Iterator
from functools import partial
from typing import IO

from flagger.decode import limits

BLOCK_BYTES = limits.MIB


class LongLine:
    """A line past the limit, kept whole in a temporary file."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - closed when collected
        self.has_newline = False

    def __del__(self) -> None:
        self._file.close()

    def append(self, data: bytes) -> None:
        self._file.write(data)

    def blocks(self) -> Iterator[bytes]:
        """The line, without its newline."""
        self._file.seek(0)
        return iter(partial(self._file.read, 3 << 18), b"")  # base64 works in threes

    def whole(self) -> Iterator[bytes]:
        """Yield the line as it came."""
        yield from self.blocks()
        yield b"\n" * self.has_newline

    def texts(self) -> Iterator[str]:
        return codecs.iterdecode(self.blocks(), "utf-8", "replace")


Chunk = bytes | LongLine


class Framer:
    """Turns blocks of any size up to the line limit into chunks that end where a line does."""

    def __init__(self) -> None:
        self._partial = bytearray()
        self._long: LongLine | None = None
        self._at_start = True
        self._utf16: codecs.IncrementalDecoder | None = None

    @property
    def is_mid_line(self) -> bool:
        return bool(self._partial) or self._long is not None

    def feed(self, block: bytes) -> Iterator[Chunk]:
        block = self._transcoded(block)
        first_end = block.find(b"\n")
        head = block if first_end < 0 else block[:first_end]
        if self._long is None and len(self._partial) + len(head) > limits.LINE_BYTES:
            self._long = LongLine()
            self._long.append(self._take_partial())
        if self._long is not None:
            self._long.append(head)
            if first_end < 0:
                return
            self._long.has_newline = True
            yield from self.finish()
            block = block[first_end + 1 :]
        end = block.rfind(b"\n") + 1
        whole = self._take_partial() + block[:end] if end else b""
        self._partial += block[end:]
        if whole:
            yield whole

    def finish(self) -> Iterator[Chunk]:
        """The last line, if it had no newline."""
        last, self._long = self._long or self._take_partial(), None
        if last:
            yield last

    def _take_partial(self) -> bytes:
        taken = bytes(self._partial)
        self._partial.clear()
        return taken

    def _transcoded(self, block: bytes) -> bytes:
        # PowerShell redirects to UTF-16, whose newlines are not single bytes.
        if self._at_start and block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            self._utf16 = codecs.getincrementaldecoder("utf-16")("replace")
        self._at_start = False
        return self._utf16.decode(block).encode() if self._utf16 else block


def read_blocks(file: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(file.read, BLOCK_BYTES), b"")


def frame(blocks: Iterable[bytes]) -> Iterator[Chunk]:
    framer = Framer()
    for block in blocks:
        yield from framer.feed(block)
    yield from framer.finish()
