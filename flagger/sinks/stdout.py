"""Stdout as a sink, for `filter`."""

import os
import sys
from collections.abc import Sequence

from flagger import disk
from flagger.errors import FlaggerError, describe
from flagger.sinks.sink import Judged, Write


class StdoutSink:
    """Writes a record for each line, or with `only`, just the lines with those verdicts."""

    def __init__(self, only: Sequence[str]) -> None:
        self._only = only
        self._descriptor = sys.stdout.fileno()
        disk.widen_pipe(self._descriptor)

    def prepare(self, judged: Judged) -> Write:
        _, decoded, verdicts, _ = judged
        only = self._only
        pieces = verdicts.input_lines(decoded, only) if only else verdicts.line_records(decoded)

        def write() -> None:
            try:
                for piece in pieces:
                    disk.write_all(self._descriptor, piece)
            except BrokenPipeError:
                os._exit(0)  # the reader has had enough, as `head` does
            except OSError as error:
                raise FlaggerError(describe(error)) from None  # a second try would repeat lines

        return write
