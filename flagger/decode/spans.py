"""Many byte strings held as one buffer, which is how kernels take them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Ints = NDArray[np.int64]


class Spans(NamedTuple):
    data: Bytes
    starts: Ints
    ends: Ints

    def item(self, index: int) -> bytes:
        return self.data[self.starts[index] : self.ends[index]].tobytes()

    def items(self) -> list[bytes]:
        data, bounds = self.data.tobytes(), (self.starts.tolist(), self.ends.tolist())
        return [data[start:end] for start, end in zip(*bounds, strict=True)]


def pack(items: Sequence[bytes]) -> Spans:
    lengths = np.fromiter(map(len, items), np.int64, len(items))
    ends = np.cumsum(lengths)
    return Spans(np.frombuffer(b"".join(items), np.uint8), ends - lengths, ends)


def split_lines(chunk: bytes) -> Spans:
    """Each line of a chunk, with its line ending."""
    data = np.frombuffer(chunk, np.uint8)
    ends = np.flatnonzero(data == ord("\n")) + 1
    if chunk and not chunk.endswith(b"\n"):
        ends = np.append(ends, len(chunk))
    return Spans(data, np.concatenate(([0], ends))[:-1], ends)
