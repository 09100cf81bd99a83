"""Judges a stream's entries, each of which holds a `text`, a `json` record or a `mail`."""

from collections import defaultdict

import msgspec
import numpy as np
from numpy.typing import NDArray

from flagger.decode import limits
from flagger.decode.mail import read_or_refuse
from flagger.errors import Unreadable
from flagger.judge.judge import Judge
from flagger.judge.verdicts import Verdicts
from flagger.redis.streams import Results, StreamEntry

_TEXT, _JSON, _MAIL = _KINDS = b"text", b"json", b"mail"
_LINE_KINDS = _TEXT, _JSON
_OUR_FIELDS = b"record", b"source"
_MOST_FIELDS = 1000


def judge_entries(
    judge: Judge, entries: list[StreamEntry], refusal: Unreadable | None = None
) -> tuple[Results, Verdicts]:
    """With a `refusal`, they fail unread."""
    groups: dict[bytes | str, tuple[list[int], list[bytes]]] = defaultdict(lambda: ([], []))
    carried = {}
    for row, (_, fields) in enumerate(entries):
        kind: bytes | str = fields[0]
        content = fields[1]
        is_plain = len(fields) == 2 and kind in _LINE_KINDS and len(content) <= limits.TEXT_BYTES
        if refusal or not is_plain:
            kind, content, carried[row] = _take_apart(fields, refusal)
        rows, contents = groups[kind]
        rows.append(row)
        contents.append(content)
    size = len(entries)
    whole = Verdicts(
        judge.model.metadata.id, judge.verdicts, np.empty(size, int), np.empty(size), {}
    )
    records = np.empty(size, object)
    for kind, (rows, contents) in groups.items():
        verdicts, records[rows] = _judge_kind(judge, kind, contents)
        whole.codes[rows], whole.scores[rows] = verdicts.codes, verdicts.scores
    kept = [name for name in whole.counts() if name not in judge.settings.discard]
    numbers = np.array([kept.index(name) + 1 if name in kept else 0 for name in whole.names])
    ids = [entry[0] for entry in entries]
    return Results(ids, kept, numbers[whole.codes].tolist(), records.tolist(), carried), whole


def _take_apart(
    fields: list[bytes], refusal: Unreadable | None
) -> tuple[bytes | str, bytes, list[bytes]]:
    """The kind or the reason to fail, the content, and all that the record will not hold."""
    if len(fields) > 2 * _MOST_FIELDS:
        too_many = limits.past_limit(_MOST_FIELDS, "fields in an entry")
        return str(too_many), b"", [b"msgpack", msgspec.msgpack.encode(fields)]
    carried = list(fields)
    carried[::2] = [b"input." + name if name in _OUR_FIELDS else name for name in fields[::2]]
    places = [place for place in range(0, len(fields), 2) if fields[place] in _KINDS]
    if refusal or len(places) != 1:
        return str(refusal or "an entry needs exactly one of text, json and mail"), b"", carried
    kind, content = fields[places[0] : places[0] + 2]
    if kind != _MAIL:
        if len(content) > limits.TEXT_BYTES:
            return str(limits.past_limit(limits.TEXT_BYTES, "bytes of text")), b"", carried
        del carried[places[0] : places[0] + 2]
    return kind, content, carried


def _judge_kind(
    judge: Judge, kind: bytes | str, contents: list[bytes]
) -> tuple[Verdicts, NDArray[np.object_]]:
    if kind in _LINE_KINDS:
        judged = judge.items(contents, is_json=kind == _JSON)
        verdicts, records = judged.verdicts, b"".join(judged.records()).split(b"\n")[:-1]
    else:
        verdicts = judge.messages(
            [Unreadable(kind) if isinstance(kind, str) else read_or_refuse(c) for c in contents]
        )
        records = [outcome.record for outcome in verdicts.outcomes()]
    return verdicts, np.array(records, object)
