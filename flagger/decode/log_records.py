"""Reads JSON records that programs log: their level, what else tells an error, and their time."""

import contextlib
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import msgspec

DETAILS = "\x1e"
"""In a log record's text, this separates the message from its level and other details."""

LEVELS = {
    **dict.fromkeys(("trace", "debug", "dbug", "fine", "verbose", "dbg", "trc"), "info"),
    **dict.fromkeys(("info", "information", "notice", "inf"), "info"),
    **dict.fromkeys(("warn", "warning", "wrn"), "warning"),
    **dict.fromkeys(("err", "error", "eror", "severe", "crit", "critical", "alert"), "error"),
    **dict.fromkeys(("emerg", "emergency", "fatal", "ftl", "panic", "dpanic"), "error"),
}
"""What each name of a level comes to."""

_LEVEL_KEYS = (
    *("level", "lvl", "severity", "levelname", "level_name"),
    *("log.level", "loglevel", "@l", "Level"),
)
_NUMBERED_LEVELS = {10: "trace", 20: "debug", 30: "info", 40: "warn", 50: "error", 60: "fatal"}
_MESSAGE_KEYS = "msg", "message", "event", "@m", "@mt", "Message", "log", "text"
_DETAIL_KEYS = frozenset((
    *("logger", "logger_name", "name", "component", "service", "method"),
    *("status", "status_code", "statusCode", "code"),
    *("http.status_code", "http.response.status_code"),
    *("error", "err", "exception", "exc_info", "stack", "stack_trace", "stacktrace"),
))  # fmt: skip
_NESTED_KEYS = "err", "error", "exception", "res", "response", "http"
_TIME_KEYS = (
    *("__REALTIME_TIMESTAMP", "timestamp", "ts", "time", "date", "created_at"),
    *("@timestamp", "@t", "asctime"),
)
_DETAIL_CHARS = 200

MARKS = frozenset((*_LEVEL_KEYS, "log"))
"""A record with none of these members is not a program's log record."""


def log_text(record: dict[str, Any], is_known_log: bool = False) -> str | None:
    """Return a log record as one text, or None if nothing shows that it is one."""
    if record.get("stream") in ("stdout", "stderr") and type(line := record.get("log")) is str:
        return unwrapped_json(line.rstrip("\r\n"))  # Docker's wrapper
    level = _level_of(record)
    if not (level or is_known_log):
        return None
    key = next((key for key in _MESSAGE_KEYS if type(record.get(key)) is str), None)
    members = [(name, value) for name, value in record.items() if not key or name in _DETAIL_KEYS]
    for name in _NESTED_KEYS:
        if type(inner := record.get(name)) is dict:
            members += [(n, v) for n, v in inner.items() if n in _DETAIL_KEYS or n == "message"]
    details = [f"<{level}>"] if level else []
    for name, value in members:
        if type(value) is int or (type(value) is str and value):
            details.append(f"{name}={str(value)[:_DETAIL_CHARS].partition('\n')[0]}")
    return f"{record[key] if key else ''}{DETAILS}{' '.join(details)}"


def unwrapped_json(line: str) -> str:
    """Return a log line with the JSON record that it ends in, if any, as text."""
    start, record = parsed_tail(line)
    return line if record is None else f"{start}{log_text(record, is_known_log=True)}"


def parsed_tail(line: str) -> tuple[str, dict[str, Any] | None]:
    """Return a line's prefix, and the JSON record that is the rest of it."""
    if (place := line.find('{"')) >= 0:
        with contextlib.suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            return line[:place], msgspec.json.decode(line[place:])
    return line, None


def record_time(record: Any) -> float | None:
    """Return when a record was written, from ISO 8601 or from a count of seconds or their parts."""
    for key in _TIME_KEYS if type(record) is dict else ():
        if key in record and (seconds := _seconds(record[key])):
            return seconds
    return None


def record_times(records: Sequence[Any]) -> list[float | None]:
    """Return each record's time. Most have it where the first one does, which is tried first."""
    first = records[0] if records and type(records[0]) is dict else {}
    key = next((key for key in _TIME_KEYS if key in first), None)
    return [
        (key and type(each) is dict and _seconds(each.get(key))) or record_time(each)
        for each in records
    ]


def _seconds(value: Any) -> float | None:
    try:
        if type(value) is str and ":" in value:  # a date alone would put a day into one second
            return datetime.fromisoformat(value).timestamp()
        number = float(value)
    except TypeError, ValueError, OverflowError, OSError:
        return None
    for _ in range(4):
        if number < 1e11:
            return number if number > 1e8 else None
        number /= 1000
    return None


def _level_of(record: dict[str, Any]) -> str | None:
    for key in _LEVEL_KEYS:
        if type(value := record.get(key)) is str and value.lower() in LEVELS:
            return value.lower()
        if type(value) is int and "msg" in record and "pid" in record:  # as pino and bunyan write
            return _NUMBERED_LEVELS.get(value)
    inner = record.get("log")  # as the Elastic Common Schema nests it
    return _level_of({"level": inner.get("level")}) if type(inner) is dict else None
