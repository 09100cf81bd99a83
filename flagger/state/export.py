"""Corrections as JSON Lines, from which another store can be filled."""

import json
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Annotated

import msgspec

from flagger.errors import DataError
from flagger.message import EVERYONE
from flagger.state.database import FORGOTTEN, UNKNOWN_TIME, Correction

_EPOCH, _MICROSECOND = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)


class _Record(msgspec.Struct):
    time: Annotated[datetime, msgspec.Meta(tz=True)] | None
    user: str | None
    label: str
    text: str
    fields: str
    raw: bytes | None
    key: bytes


def shown_date(time: int) -> str:
    """Return a correction's time as people read it, in the local zone."""
    date = _date_of(time)
    return f"{date.astimezone():%Y-%m-%d %H:%M}" if date else "-"


def _date_of(time: int) -> datetime | None:
    return None if time == UNKNOWN_TIME else _EPOCH + time // 1000 * _MICROSECOND


def exported(correction: Correction) -> bytes:
    """Return a correction as one line of JSON, in ASCII so that it is safe on a terminal."""
    key, user, label, time, *texts, raw = correction
    text, fields = (each.decode(errors="replace") for each in texts)
    record = _Record(_date_of(time), user or None, label, text, fields, raw or None, key)
    return json.dumps(msgspec.to_builtins(record), separators=(",", ":")).encode() + b"\n"


def imported(lines: Iterable[bytes], name: str) -> Iterator[Correction]:
    """Yield the corrections in an export. Raise DataError at a line that holds none."""
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                yield _correction(msgspec.json.decode(line, type=_Record))
        except (msgspec.DecodeError, ValueError) as error:
            raise DataError(
                f"{name}:{number}: not from `corrections --json` ({error}); nothing was changed"
            ) from None


def _correction(record: _Record) -> Correction:
    time = (record.time - _EPOCH) // _MICROSECOND * 1000 if record.time else UNKNOWN_TIME
    content = record.text.encode(), record.fields.encode(), record.raw or b""
    correction = Correction(record.key, record.user or EVERYONE, record.label, time, *content)
    if not correction.is_valid() or record.label == FORGOTTEN or record.user == EVERYONE:
        raise ValueError("its key, user, label or time cannot be one")
    return correction
