"""Turns a stream of log lines into incidents: events of several lines, surges and silences.

It goes by the lines' own times, so a replay gives the same answers as the live stream. Unlike the
judge's stages it remembers, so one thread gives it the batches in order.
"""

import math
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flagger.decode.batch import Decoded
from flagger.decode.records import decode_lines
from flagger.decode.spans import Ints
from flagger.features.log_lines import LogLines
from flagger.features.log_meaning import TracePart
from flagger.jit import at, kernel
from flagger.judge.verdicts import Verdicts
from flagger.message import CLEAN, FAILED, FIXED_VERDICTS, FLAGGED, UNSURE
from flagger.model.kernel import Doubles
from flagger.model.metadata import RATE_SECONDS
from flagger.model.model import Model

_SURGE_FACTOR, _FEWEST_IN_SURGE = 5, 30
_SILENCE_FACTOR, _SHORTEST_SILENCE = 3, 60.0
_INCIDENT_SECONDS = 900.0
"""Alerts of one kind are one incident until there has been none for this long."""
_EVENT_SECONDS = 5.0
_UNKNOWN_SLOTS, _MOST_OPEN_INCIDENTS = 4096, 10_000
_CLEAN, _UNSURE, _FAILED = map(FIXED_VERDICTS.index, (CLEAN, UNSURE, FAILED))


class _Rates(NamedTuple):
    """Holds a cell for each of the model's kinds, and then some that unknown kinds share."""

    surge_limits: Doubles
    silence_limits: Doubles
    windows: Doubles
    """The number of the window in which it last came."""
    counts: Doubles
    """Kinds × 2: its lines in the window before that, and in that one."""
    is_surging: NDArray[np.bool_]
    last_times: Doubles
    """When it last came. It is NaN until it has, and again once its silence has been told."""


class _Event(NamedTuple):
    """Describes the event that the last line belongs to."""

    verdict: str = CLEAN
    score: float = 0.0
    last_part: TracePart = TracePart.BLANK
    """The part of the last line. A blank line counts only where it ends the event."""
    time: float = math.nan


class Incidents:
    """Follows one stream for one model of logs."""

    def __init__(self, model: Model) -> None:
        assert model.novelty
        self.model, self._novelty = model, model.novelty
        self._known = len(self._novelty.patterns)
        self._usual, gaps = np.zeros((2, size := self._known + _UNKNOWN_SLOTS))
        for number, rhythm in enumerate(model.metadata.rhythms):
            self._usual[number], gaps[number] = rhythm.usual_count, rhythm.longest_gap
        self._rates = _Rates(
            np.maximum(_SURGE_FACTOR * self._usual, _FEWEST_IN_SURGE),
            np.where(gaps, np.maximum(_SILENCE_FACTOR * gaps, _SHORTEST_SILENCE), np.inf),
            np.zeros(size),
            np.zeros((size, 2)),
            np.zeros(size, np.bool_),
            np.full(size, np.nan),
        )
        self._gaps, self._event = gaps, _Event()
        self._clock, self._clock_read_at = math.nan, time.monotonic()
        self._last_alerts: dict[object, float] = {}
        self._silences: list[tuple[int, float, float]] = []
        """Each kind that is yet to be told of, when it last came, and for how long it has not."""
        self._last_silence = -math.inf, 0.0

    def follow(self, lines: LogLines, verdicts: Verdicts) -> None:
        """Take the next lines. Change the verdicts that depend on earlier ones."""
        size = len(verdicts.codes)
        kinds, inverse = self._novelty.kinds(lines.templates)
        numbers, parts = (
            np.array([kind[2:4] for kind in kinds], int).reshape(-1, 2)[inverse[:size]].T
        )
        times = self._with_clock(lines.times[:size])
        if self.model.metadata.rhythms:
            slots = np.where(numbers < 0, self._known + numbers % _UNKNOWN_SLOTS, numbers)
            is_counted = np.isin(parts, (TracePart.NONE, TracePart.ERROR, TracePart.INSIDE))
            surges, silences = np.zeros((2, size))
            _count(self._rates, np.where(is_counted, slots, -1), times, surges, silences)
            for row in np.flatnonzero(silences).tolist():
                self._silences.append((slots[row], times[row] - silences[row], silences[row]))
            for row in np.flatnonzero(surges).tolist():
                program = lines.templates.item(row).partition(b" ")[0]
                self._raise_surge(verdicts, row, surges[row], slots[row], program, times[row])
        self._join_events(parts, times, verdicts)
        for row in np.flatnonzero(verdicts.codes > _FAILED).tolist():
            if row not in verdicts.continuing and not self._is_new(numbers[row], times[row]):
                verdicts.already_told.add(row)

    def silences(self) -> Iterator[tuple[Decoded, Verdicts]]:
        """Give one alert for each regular kind that has stopped."""
        rates, now = self._rates, self._clock + time.monotonic() - self._clock_read_at
        for slot in np.flatnonzero(now - rates.last_times > rates.silence_limits).tolist():
            self._silences.append((slot, rates.last_times[slot], now - rates.last_times[slot]))
            rates.last_times[slot] = np.nan
        found, self._silences = self._silences, []
        for slot, since, seconds in found:
            if seconds - _clock_change(since, seconds) <= rates.silence_limits[slot]:
                continue
            # Kinds that stop together are one incident.
            (then, gap), longest = self._last_silence, self._gaps[slot]
            if is_new := abs(since - then) > max(gap, longest):
                self._last_silence = since, longest
            text = f"[silent for {seconds:,.0f} s] {self._novelty.patterns[slot]}\n"
            verdicts = Verdicts.of_one(self.model.metadata.id, self._label if is_new else UNSURE)
            silence = {"seconds": round(seconds), "usual_seconds": math.ceil(longest)}
            verdicts.details[0] = {"silence": silence}
            yield decode_lines(text.encode(), are_json=False), verdicts

    @property
    def _label(self) -> str:
        labels = self.model.metadata.labels
        return FLAGGED if FLAGGED in labels else labels[0]

    def _with_clock(self, stated: Doubles) -> Doubles:
        """A line that states no time has that of the last one which did."""
        rows = np.flatnonzero(~np.isnan(stated))
        times: Doubles = np.r_[self._clock, stated[rows]][np.cumsum(~np.isnan(stated))]
        if len(rows):
            self._clock, self._clock_read_at = float(stated[rows[-1]]), time.monotonic()
        return times

    def _is_new(self, kind: object, now: float) -> bool:
        """Note an alert, and tell whether it begins an incident."""
        now = time.time() if math.isnan(now) else now
        last, self._last_alerts[kind] = self._last_alerts.pop(kind, -math.inf), now
        if len(self._last_alerts) > _MOST_OPEN_INCIDENTS:
            del self._last_alerts[next(iter(self._last_alerts))]
        return abs(now - last) > _INCIDENT_SECONDS

    def _raise_surge(
        self, verdicts: Verdicts, row: int, count: float, slot: int, program: bytes, now: float
    ) -> None:
        if row in verdicts.notes or verdicts.codes[row] > _FAILED:
            return
        # An attack makes several of a program's kinds surge.
        verdicts.change(row, self._label if self._is_new(program, now) else UNSURE)
        rates = (round(float(each) * 60 / RATE_SECONDS, 1) for each in (count, self._usual[slot]))
        verdicts.details[row] = {"surge": dict(zip(("per_minute", "usual"), rates, strict=True))}

    def _join_events(self, parts: Ints, times: Doubles, verdicts: Verdicts) -> None:
        """Give each further line of an event the verdict of its first."""

        def begun_by(row: int) -> _Event:
            verdict = CLEAN if verdicts.codes[row] == _FAILED else verdicts.name(row)
            part = TracePart.NONE if parts[row] == TracePart.INSIDE else TracePart(parts[row])
            return _Event(verdict, verdicts.scores[row], part, times[row])

        event = self._event
        for row in np.flatnonzero(parts).tolist():
            part = TracePart(parts[row])
            event = begun_by(row - 1) if row and not parts[row - 1] else event
            is_late = abs(times[row] - event.time) > _EVENT_SECONDS
            is_worse = verdicts.codes[row] > _FAILED and event.verdict in (CLEAN, UNSURE)
            if part == TracePart.BLANK:
                if event.last_part != TracePart.LINK:
                    event = event._replace(last_part=part)
            elif is_worse and event.last_part in (TracePart.NONE, TracePart.BLANK):
                event = begun_by(row)
            elif _continues(part, event) and not is_late and row not in verdicts.notes:
                if event.verdict in verdicts.names:
                    verdicts.change(row, event.verdict, event.score)
                    verdicts.continuing.add(row)
                part = TracePart.FRAME if part == TracePart.INSIDE else part
                event = event._replace(last_part=part)
            else:
                event = begun_by(row)
        self._event = begun_by(len(parts) - 1) if len(parts) and not parts[-1] else event


def _clock_change(since: float, seconds: float) -> int:
    """Local times are ambiguous when the clocks go back, so an hour then seems to be missing."""
    return max(time.localtime(since).tm_gmtoff - time.localtime(since + seconds).tm_gmtoff, 0)


def _continues(part: TracePart, event: _Event) -> bool:
    last = event.last_part
    if part in (TracePart.FRAME, TracePart.LINK) or last == TracePart.LINK:
        return True
    if part == TracePart.INSIDE or (part == TracePart.ERROR and last == TracePart.FRAME):
        # A new error must not hide behind the frames of a known one.
        return last in (TracePart.FRAME, TracePart.START) and (
            part == TracePart.INSIDE or event.verdict != CLEAN
        )
    return last == TracePart.NONE and event.verdict not in (CLEAN, UNSURE)


@kernel
def _count(rates: _Rates, slots: Ints, times: Doubles, surges: Doubles, silences: Doubles) -> None:
    """Count lines. Note the count at each line that begins a surge, and each silence that ends."""
    for row in range(len(slots)):
        now = times[row]
        if slots[row] < 0 or math.isnan(now):
            continue
        slot, window = at(slots[row]), np.floor(now / RATE_SECONDS)
        if now - rates.last_times[slot] > rates.silence_limits[slot]:
            silences[row] = now - rates.last_times[slot]
        rates.last_times[slot] = now
        # A line may be a little late, and then counts for the present window.
        passed = window - rates.windows[slot]
        if not -1 <= passed <= 0:
            rates.counts[slot, 0], rates.counts[slot, 1] = rates.counts[slot, 1] * (passed == 1), 0
            rates.windows[slot] = window
        rates.counts[slot, 1] += 1
        overlap = min(rates.windows[slot] + 1 - now / RATE_SECONDS, 1.0)
        count = rates.counts[slot, 1] + overlap * rates.counts[slot, 0]
        if count > rates.surge_limits[slot] and not rates.is_surging[slot]:
            surges[row], rates.is_surging[slot] = count, True
        elif count < rates.surge_limits[slot] / 2:
            rates.is_surging[slot] = False
