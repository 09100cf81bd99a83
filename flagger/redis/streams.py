"""One prefix's input, read as a consumer group, and its outputs."""

import json
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from flagger.redis.connection import BrokerError, Shard

GROUP = "flagger"
# An entry that has been pending this long is taken to be a dead worker's.
RECLAIM_SECONDS = 20
_SILENT_SECONDS = 10
_COUNTING_SECONDS = 1

StreamEntry = list[Any]
"""Its id, and a flat list of its fields' names and values."""


def _script(name: str) -> bytes:
    files = (Path(__file__).parent / f"{part}.lua" for part in ("common", name))
    return b"\n".join(file.read_bytes() for file in files)


_JOIN, _FINISH, _TIDY = map(_script, ("join", "finish", "tidy"))


class Results(NamedTuple):
    """What becomes of some neighbouring entries, in their order."""

    ids: list[bytes]
    verdicts: Sequence[str]
    """The names of the outputs."""
    outputs: Iterable[int]
    """For each entry, an index into `verdicts` from 1, or 0 to discard it."""
    records: list[bytes]
    carried: Mapping[int, list[bytes]]
    """By row, the fields that go along with the record."""


def output_key(shard: Shard, verdict: str) -> str:
    return shard.key("_in" if verdict == "in" else verdict)


class Consumer:
    def __init__(self, shard: Shard, name: str) -> None:
        self._shard = shard
        self._name = name
        self.input = shard.key("in")

    def read(self, count: int, wait_seconds: float) -> list[StreamEntry]:
        block = ("BLOCK", round(wait_seconds * 1000)) if wait_seconds else ()
        command = "XREADGROUP", "GROUP", GROUP, self._name, "COUNT", count, *block
        streams = self._call(*command, "STREAMS", self.input, ">")
        return list(streams[0][1]) if streams else []

    def overdue(self, count: int) -> list[tuple[bytes, int]]:
        """The ids that nobody is working on, with how often each has been handed out."""
        idle = "IDLE", RECLAIM_SECONDS * 1000
        pending = self._call("XPENDING", self.input, GROUP, *idle, "-", "+", count)
        return [(id, deliveries) for id, _, _, deliveries in pending]

    def claim(self, id: bytes) -> StreamEntry | None:
        """None if another worker was quicker, or a producer has deleted it."""
        found = self._call("XCLAIM", self.input, GROUP, self._name, RECLAIM_SECONDS * 1000, id)
        if found == [None]:  # how Redis 6 says that it was deleted
            self._call("XACK", self.input, GROUP, id)
        return found[0] if found else None

    def keep(self, ids: list[bytes]) -> None:
        """Show that they are still being worked on, and have killed nobody."""
        self._call("XCLAIM", self.input, GROUP, self._name, 0, *ids, "RETRYCOUNT", 1, "JUSTID")

    def count_pending(self) -> int:
        return int(self._call("XPENDING", self.input, GROUP)[0])

    def finish(self, results: Results) -> int:
        """Write out and acknowledge those that are still pending. Returns their number."""
        keys = [self.input, *(output_key(self._shard, name) for name in results.verdicts)]
        arguments: list[Any] = [GROUP, bytes(results.outputs), *results.ids, *results.records]
        for row, fields in results.carried.items():
            arguments += row + 1, len(fields), *fields
        return int(self._call("EVAL", _FINISH, len(keys), *keys, *arguments))

    def tidy(self, model_id: str, retention: Mapping[str, float]) -> None:
        """Report this worker's model, and drop what nobody needs any more."""
        outputs = (output_key(self._shard, name) for name in retention)
        keys = [self.input, self._shard.key("_workers"), *outputs]
        kept = (round(seconds * 1000) for seconds in retention.values())
        self._call("EVAL", _TIDY, len(keys), *keys, GROUP, self._name, model_id, *kept)

    def leave(self) -> None:
        self._shard.call("HDEL", self._shard.key("_workers"), self._name)

    def _call(self, *command: Any) -> Any:
        try:
            return self._shard.call(*command)
        except BrokerError as error:
            if not any(word in str(error) for word in ("NOGROUP", "UNBLOCKED", "no such key")):
                raise
        self._shard.call("EVAL", _JOIN, 1, self.input, GROUP)
        return self._shard.call(*command)


class Progress(NamedTuple):
    lag: int
    """Entries that no worker has read."""
    pending: int
    workers: dict[str, str]
    """The model of each that is alive."""
    outputs: dict[str, int]


def progress(shard: Shard, verdicts: Iterable[str]) -> Progress:
    key, group = shard.key("in"), {}
    length = shard.call("XLEN", key)
    for flat in shard.call("XINFO", "GROUPS", key) if shard.call("EXISTS", key) else ():
        if (metadata := dict(zip(flat[::2], flat[1::2], strict=True)))[b"name"] == GROUP.encode():
            group = metadata
    pending, lag = group.get(b"pending", 0), group.get(b"lag")
    now, flat = int(shard.call("TIME")[0]), shard.call("HGETALL", shard.key("_workers"))
    workers = {
        name.decode(errors="replace"): report["model"]
        for name, report in sorted(zip(flat[::2], map(json.loads, flat[1::2]), strict=True))
        if now - report["seen"] <= _SILENT_SECONDS
    }
    outputs = {name: shard.call("XLEN", output_key(shard, name)) for name in verdicts}
    if lag is None:  # before Redis 7, or after a deletion
        lag = _count_unread(shard, group[b"last-delivered-id"], length) if group else length
    return Progress(max(min(lag, length - pending), 0), pending, workers, outputs)


def _count_unread(shard: Shard, last_read: bytes, length: int) -> int:
    """Count on both sides of `last_read` until one ends. Out of time, give an upper bound."""
    page = """
        local found = redis.call(ARGV[1], KEYS[1], ARGV[2], ARGV[3], "COUNT", 200)
        return found[1] and {#found, found[#found][1]}"""
    count = partial(shard.call, "EVAL", page, 1, shard.key("in"))
    unread, read, after, before = 0, 0, b"(" + last_read, last_read
    deadline = time.monotonic() + _COUNTING_SECONDS
    while found := count("XRANGE", after, "+"):
        unread, after = unread + found[0], b"(" + found[1]
        if not (found := count("XREVRANGE", before, "-")) or time.monotonic() > deadline:
            return length - read
        read, before = read + found[0], b"(" + found[1]
    return unread
