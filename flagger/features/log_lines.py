"""Reads log lines as programs write them, and gives each one's template and time.

A template is the line's words, without colours, wrappers and punctuation. `#` stands for a run of
parts that vary by their form, `<level>` for a declared level, `status-N` for a status, and `>` for
indentation. Model files hold templates, so a change here needs a new unit.
"""

import math
import re
import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flagger.decode.log_records import log_text, parsed_tail, record_time, record_times
from flagger.decode.spans import Spans, pack
from flagger.features.log_scan import DATE_BYTES, NO_CLOCK, NO_ZONE, SINCE_1970, Marks, scan

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})"
_DATES = [
    re.compile(rf"(?<!\d){form}[ t:_,-]{{1,2}}\Z".encode(), re.IGNORECASE)
    for form in (
        r"(?P<year>\d{4})[-/.]?(?P<month>\d\d)[-/.]?(?P<day>\d\d)",
        rf"(?P<day>\d\d)[-/ ]{_MONTH}[-/ ](?P<year>\d{{4}})",
        rf"{_MONTH} +(?P<day>\d\d?)",
        r"(?P<year>\d\d)/(?P<month>\d\d)/(?P<day>\d\d)",
        r"(?P<month>\d\d)[-.]?(?P<day>\d\d)",
    )
]
_EPOCH = datetime.fromtimestamp(0, UTC).replace(tzinfo=None)


class LogLines(NamedTuple):
    """Holds what was read of a batch of lines."""

    templates: Spans
    times: NDArray[np.float64]
    """Seconds since 1970, or NaN for a line that does not say."""


def read_log_lines(texts: Spans, records: Sequence[Any] = ()) -> LogLines:
    """Read lines. If they came from JSON `records`, those may tell their times."""
    templates, marks = scan(texts)
    times = _times(marks)
    if len(rows := np.flatnonzero(marks.has_json)):
        lines, stated = zip(*(_from_json(texts.item(row)) for row in rows.tolist()), strict=True)
        inner, _ = scan(pack(lines))
        templates.starts[rows], templates.ends[rows] = (
            inner.starts + len(templates.data),
            inner.ends + len(templates.data),
        )
        templates = templates._replace(data=np.concatenate([templates.data, inner.data]))
        times[rows] = np.where(np.isnan(stated), times[rows], stated)
    if records:
        known = np.array(record_times(records), float)
        times[: len(known)] = np.where(np.isnan(known), times[: len(known)], known)
    return LogLines(templates, times)


def _from_json(line: bytes) -> tuple[bytes, float]:
    start, record = parsed_tail(line.decode(errors="replace"))
    if record is None:
        return line, math.nan
    text = f"{start}{log_text(record, is_known_log=True)}"
    return text.encode(errors="replace"), record_time(record) or math.nan


def _times(marks: Marks) -> NDArray[np.float64]:
    """A date is parsed only where it differs from that of the line before."""
    times = np.where(marks.zones == SINCE_1970, marks.clocks, np.nan)
    rows = np.flatnonzero((marks.clocks != NO_CLOCK) & (marks.zones != SINCE_1970))
    if not len(rows):
        return times
    dates, clocks, zones = marks.dates[rows], marks.clocks[rows], marks.zones[rows]
    hours = np.where(zones == NO_ZONE, clocks // 3600, -1)
    is_same = (dates[1:] == dates[:-1]).all(axis=1) & (hours[1:] == hours[:-1])
    is_new, today = np.append(True, ~is_same), time.localtime()[:2]
    changes = zip(
        dates[is_new].view(f"V{DATE_BYTES}").ravel().tolist(), hours[is_new].tolist(), strict=True
    )
    midnights = np.array([_midnight(date, hour, today) for date, hour in changes])
    times[rows] = midnights[np.cumsum(is_new) - 1] + clocks - np.where(hours < 0, zones, 0)
    return times


@lru_cache(1 << 12)
def _midnight(before_clock: bytes, local_hour: int, today: tuple[int, int]) -> float:
    """Return when a date began: in UTC, or by the local zone's offset in this hour of it."""
    if not (found := next(filter(None, (form.search(before_clock) for form in _DATES)), None)):
        return math.nan
    name = found["month"].decode().lower()
    month = _MONTHS.index(name) + 1 if name in _MONTHS else int(name)
    year = int(found.groupdict().get("year") or today[0] - (month > today[1] + 6))
    try:
        day = datetime(year + 2000 * (year < 100), month, int(found["day"]))
        if local_hour < 0:
            return (day - _EPOCH).total_seconds()
        return (day + timedelta(hours=local_hour)).timestamp() - 3600 * local_hour
    except ValueError, OverflowError, OSError:
        return math.nan
