"""Draws the traffic sample from what is judged. No message ever waits for it, or fails by it."""

import atexit
import contextlib
import heapq
import math
import os
import threading
import time
from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from flagger.config import Config
from flagger.decode.batch import Decoded
from flagger.errors import FlaggerError, describe
from flagger.features.tokeniser import STRETCH_BYTES
from flagger.judge.verdicts import Verdicts
from flagger.message import Message
from flagger.model.kernel import Scorer
from flagger.model.model import Model
from flagger.state import traffic

# A message that is this much newer than another is e times as likely to be kept.
_AGEING_SECONDS = 7 * 86400
_MOST_PER_WRITE = 500
_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 1.0, 10.0
_PAUSE_PER_SECOND_OF_WORK = 50


class _Drawn(NamedTuple):
    priority: float
    time: float
    verdict: str
    id: int
    message: Message
    scorer: Scorer


class Sampler:
    """A weighted reservoir: each message gets a random priority, and the highest are kept.

    So any number of processes can fill one sample, whatever their volumes. Thread-safe.
    """

    def __init__(self, config: Config, warn: Callable[[str], None]) -> None:
        self._path, self._size = config.traffic, config.settings.traffic_sample
        self._warn = warn
        self._has_warned = False
        self._chance = np.random.default_rng()
        self._drawn: list[_Drawn] = []
        self._least = -math.inf
        self._pause = _SHORTEST_PAUSE_SECONDS
        self._drawing, self._writing = threading.Lock(), threading.Lock()

    def offer(self, model: Model, decoded: Decoded, verdicts: Verdicts) -> None:
        """Draw from the messages of a batch that the model itself decided."""
        if not (model.metadata.is_adjustable and isinstance(scorer := model.scorer, Scorer)):
            return
        now, batch = time.time(), decoded.batch
        with self._drawing:
            draws = self._chance.standard_exponential(batch.size)
            rows = np.flatnonzero(draws < math.exp(min(now / _AGEING_SECONDS - self._least, 9)))
            was_idle = not self._drawn
            for row in rows[np.argsort(draws[rows])[:_MOST_PER_WRITE]].tolist():
                if row not in verdicts.notes and (text := batch.texts.item(row)).strip():
                    priority = now / _AGEING_SECONDS - math.log(draws[row])
                    message = Message(text[:STRETCH_BYTES], batch.fields.item(row))
                    drawn = priority, now, verdicts.name(row), traffic.id_of(text), message, scorer
                    self._drawn.append(_Drawn(*drawn))
            if len(self._drawn) >= _MOST_PER_WRITE * 1.2:
                self._drawn = heapq.nlargest(_MOST_PER_WRITE, self._drawn, attrgetter("priority"))
                self._least = self._drawn[-1].priority
            if was_idle and self._drawn:
                atexit.unregister(self._write)
                atexit.register(self._write)
                timer = threading.Timer(self._pause, self._write)
                timer.daemon = True
                timer.start()

    def _write(self) -> None:
        with self._writing:
            with self._drawing:
                drawn, self._drawn = self._drawn, []
            started = time.thread_time()
            try:
                if drawn:
                    self._store(drawn)
            except (FlaggerError, OSError) as error:
                if not self._has_warned:
                    self._has_warned = True
                    self._warn(describe(error))
            work = time.thread_time() - started
            pause = _PAUSE_PER_SECOND_OF_WORK * work  # the first write may have had to compile
            self._pause = min(max(pause, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)

    def _store(self, drawn: list[_Drawn]) -> None:
        self._least = least = traffic.least_priority(self._path, self._size)
        sampled = []
        for priority, when, verdict, id, message, scorer in drawn:
            if priority > least:
                features, coverage, is_korean = scorer.hashed(message)
                row = id, priority, when, verdict, coverage, is_korean, features.tobytes()
                sampled.append(traffic.Sampled(*row))
        if sampled:
            traffic.add(self._path, self._size, sampled)


def sampler_for(
    config: Config, warn: Callable[[str], None], may_create_state: bool = False
) -> Sampler | None:
    """Return a sampler, unless the sample is off, has nowhere to go, or would be of log lines."""
    if not config.settings.traffic_sample:
        with contextlib.suppress(OSError):
            config.traffic.unlink()
        return None
    has_place = may_create_state or os.access(config.traffic.parent, os.W_OK)
    return Sampler(config, warn) if has_place and not config.settings.reads_logs else None
