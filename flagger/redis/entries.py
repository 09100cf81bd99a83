"""A stream's entries as messages, and the output streams as a sink.

An entry holds a `text`, a `json` record or a `mail`, and any fields of the user's own.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence

import msgspec
import numpy as np

from flagger.config import Config
from flagger.decode import limits
from flagger.decode.batch import Decoded, InputLines
from flagger.decode.files import read_bytes
from flagger.decode.records import decode_items
from flagger.decode.spans import pack
from flagger.errors import Unreadable
from flagger.message import Message
from flagger.redis.streams import Consumer, Results, StreamEntry
from flagger.sinks.log import log_batch
from flagger.sinks.sink import Judged, Meter, Write
from flagger.sources.source import Loan

_TEXT, _JSON, _MAIL = _KINDS = b"text", b"json", b"mail"
_LINE_KINDS = _TEXT, _JSON
_OUR_FIELDS = b"record", b"source"
_MOST_FIELDS = 1000

_Groups = dict[bytes | str, tuple[list[int], list[bytes]]]
"""The rows and contents of each kind of entry, or of each reason to fail."""


class Entries(Loan):
    """Neighbouring entries of one input. With a `refusal`, they fail unread."""

    def __init__(
        self,
        consumer: Consumer,
        entries: list[StreamEntry],
        text_fields: Sequence[str],
        refusal: str | None = None,
    ) -> None:
        super().__init__(f"{consumer.input} {entries[0][0].decode()}")
        self.consumer, self.ids = consumer, [entry[0] for entry in entries]
        self._entries, self._text_fields, self._refusal = entries, text_fields, refusal
        self.carried: dict[int, list[bytes]] = {}
        """By row, the fields that go along with the record."""
        self.unwrapped: list[int] = []
        """The rows whose record wraps no message, since their content is carried."""
        self.size = 1
        """The bytes that the sink has written."""

    def decode(self) -> Decoded:
        groups: _Groups = defaultdict(lambda: ([], []))
        for row, (_, fields) in enumerate(self._entries):
            kind, content = fields[0], fields[1]
            is_plain = len(fields) == 2 and kind in _LINE_KINDS
            if self._refusal or not is_plain or len(content) > limits.TEXT_BYTES:
                kind, content, self.carried[row] = _take_apart(fields, self._refusal)
            rows, contents = groups[kind]
            rows.append(row)
            contents.append(content)
        self.unwrapped = [r for kind in groups if kind not in _LINE_KINDS for r in groups[kind][0]]
        if len(groups) == 1 and not self.unwrapped:
            return decode_items(contents, kind == _JSON, self._text_fields)
        return self._decode_mixed(groups)

    def _decode_mixed(self, groups: _Groups) -> Decoded:
        size = len(self._entries)
        messages: list[Message | Unreadable] = [Message(b"")] * size
        wrapped, is_json, originals = [b""] * size, np.zeros(size, np.bool_), dict[int, bytes]()
        for kind, (rows, contents) in groups.items():
            if kind not in _LINE_KINDS:
                for row, raw in zip(rows, contents, strict=True):
                    messages[row] = Unreadable(kind) if isinstance(kind, str) else read_bytes(raw)
                continue
            part = decode_items(contents, kind == _JSON, self._text_fields)
            assert isinstance(part.lines, InputLines)
            is_json[rows] = part.lines.is_json
            originals |= {rows[place]: raw for place, raw in part.lines.originals.items()}
            for place, line in enumerate(part.lines.wrapped.items()):
                error, row = part.errors.get(place), rows[place]
                messages[row] = Unreadable(error) if error else part.message(place)
                wrapped[row] = line
        decoded, lines = Decoded.of(messages), pack(wrapped)
        decoded.lines = InputLines(lines, lines, is_json, originals)
        return decoded


def _take_apart(fields: list[bytes], refusal: str | None) -> tuple[bytes | str, bytes, list[bytes]]:
    """The kind or the reason to fail, the content, and all that the record will not hold."""
    if len(fields) > 2 * _MOST_FIELDS:
        too_many = limits.past_limit(_MOST_FIELDS, "fields in an entry")
        return str(too_many), b"", [b"msgpack", msgspec.msgpack.encode(fields)]
    carried = list(fields)
    carried[::2] = [b"input." + name if name in _OUR_FIELDS else name for name in fields[::2]]
    places = [place for place in range(0, len(fields), 2) if fields[place] in _KINDS]
    if refusal or len(places) != 1:
        return refusal or "an entry needs exactly one of text, json and mail", b"", carried
    kind, content = fields[places[0] : places[0] + 2]
    if kind != _MAIL:
        if len(content) > limits.TEXT_BYTES:
            return str(limits.past_limit(limits.TEXT_BYTES, "bytes of text")), b"", carried
        del carried[places[0] : places[0] + 2]
    return kind, content, carried


class StreamSink:
    """Writes entries to their verdicts' streams and acknowledges them, in one script."""

    def __init__(self, config: Callable[[], Config], meter: Meter) -> None:
        self._config, self._meter = config, meter

    def prepare(self, judged: Judged) -> Write:
        loan, decoded, verdicts, started = judged
        assert isinstance(loan, Entries)
        records = b"".join(verdicts.line_records(decoded)).split(b"\n")[:-1]
        bare = verdicts.each() if loan.unwrapped else []
        for row in loan.unwrapped:
            records[row] = bare[row].record
        kept = [name for name in verdicts.counts() if name not in self._config().settings.discard]
        numbers = np.array([kept.index(name) + 1 if name in kept else 0 for name in verdicts.names])
        results = Results(loan.ids, kept, numbers[verdicts.codes].tolist(), records, loan.carried)
        loan.size = sum(map(len, records)) + sum(sum(map(len, f)) for f in loan.carried.values())

        def write() -> None:
            if loan.consumer.finish(results):
                log_batch(judged)
                self._meter.judged("redis", verdicts, started)

        return write
