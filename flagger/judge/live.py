"""Follows the model and the stored examples, so that a change takes effect between two batches."""

import contextlib
import gc
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

from flagger.config import Config, check_verdict_names, seconds_in
from flagger.errors import FlaggerError, describe
from flagger.judge.bursts import Bursts
from flagger.judge.corrections import Corrections
from flagger.judge.judge import Judge, Stage
from flagger.judge.sampling import Sampler
from flagger.model.file import load_model
from flagger.model.metadata import live_path
from flagger.model.model import Model
from flagger.state.database import Locked

_FIRST_WAIT_SECONDS = 2.0
"""For a lock on the corrections, at the start. Later looks do not wait at all."""
_RETRY_SECONDS = 1.0


def load_judge(
    config: Config, warn: Callable[[str], None], sampler: Sampler | None = None
) -> Judge:
    """Return a judge for one job. `warn` hears why, if it has to do without the corrections."""
    corrections = LiveCorrections(config.examples).current(
        lambda error: warn(f"going on without corrections: {error}")
    )
    return _first_judge(config, corrections, sampler, warn)


def _first_judge(
    config: Config,
    corrections: Corrections,
    sampler: Sampler | None,
    warn: Callable[[str], None],
    bursts: Stage | None = None,
) -> Judge:
    judge = Judge(load_model(live_path(config)), config.settings, corrections, sampler, bursts)
    check_verdict_names(config, judge.verdict_names, warn)
    # Spares the collector numba's many objects, in each pass and at exit.
    gc.freeze()
    return judge


class LiveCorrections:
    """Follows the stored corrections. While they cannot be read, those last read stay in use."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.last_read = Corrections()
        self._file = WatchedFile(path)
        self._trouble: FlaggerError | None = None
        self._reported = ""
        self._retry_at = 0.0
        self._read_at = time.monotonic()
        self._read(_FIRST_WAIT_SECONDS)

    def is_behind(self) -> bool:
        """Tell whether `current` will look into the file."""
        return self._file.may_have_changed() or self._is_retry_due()

    def current(self, report: Callable[[FlaggerError], None]) -> Corrections:
        """Return the latest corrections. `report` hears of each trouble once."""
        if not self._trouble:
            self._read_at = time.monotonic()
        if self._file.changed() or self._is_retry_due():
            self._read(wait=0)
        # Every `learn` holds the lock for a moment, which is no news.
        is_brief = time.monotonic() - self._read_at < _FIRST_WAIT_SECONDS
        trouble = None if is_brief and isinstance(self._trouble, Locked) else self._trouble
        if trouble and str(trouble) != self._reported:
            self._reported = str(trouble)
            report(trouble)
        return self.last_read

    def _is_retry_due(self) -> bool:
        return self._trouble is not None and time.monotonic() >= self._retry_at

    def _read(self, wait: float) -> None:
        try:
            self.last_read = self.last_read.updated(self.path, wait)
        except Locked as error:
            self._trouble, self._retry_at = error, 0.0
        except (FlaggerError, OSError) as error:
            self._trouble = FlaggerError(describe(error))
            self._retry_at = time.monotonic() + _RETRY_SECONDS
        else:
            self._trouble, self._reported = None, ""


class LiveJudge:
    """`report` hears of each new model, or of why what is in use was kept. Thread-safe.

    After a reload it goes on from the corrections that the judge `before` it had.
    """

    def __init__(
        self,
        config: Config,
        report: Callable[[Judge | FlaggerError], None],
        warn: Callable[[str], None],
        sampler: Sampler | None,
        before: LiveJudge | None = None,
    ) -> None:
        self._config = config
        self._report = report
        self._sampler = sampler
        self._model_file = WatchedFile(config.model, is_replaced_whole=True)
        self._lock: threading.Lock
        self._corrections: LiveCorrections
        if before and before._corrections.path == config.examples:
            self._lock, self._corrections = before._lock, before._corrections
        else:
            self._lock, self._corrections = threading.Lock(), LiveCorrections(config.examples)
        settings, corrections = config.settings, self._corrections.last_read
        has_bursts = seconds_in(settings.bursts.window) and not settings.reads_logs
        self._bursts = Bursts(settings.bursts).hold if has_bursts else None
        self._judge = _first_judge(config, corrections, sampler, warn, self._bursts)
        # With no sampler, since this is no traffic.
        Judge(self._judge.model, settings, corrections).warm_up()
        if has_bursts and (settings.http or settings.reads_json):
            Bursts.warm_up()
        gc.freeze()
        self._pinned_at: float | None = None

    def pin(self, model: Model, written: float) -> None:
        """Use this model from now on, whatever the model file holds."""
        with self._lock:
            judge = self._with(model, self._corrections.last_read)
            self._judge, self._pinned_at = judge, written
        self._report(judge)

    def model_age(self) -> float | None:
        """In seconds."""
        with contextlib.suppress(OSError):
            return time.time() - (self._pinned_at or live_path(self._config).stat().st_mtime)
        return None

    def current(self) -> Judge:
        with self._lock:
            return self._follow()

    def is_behind(self) -> bool:
        """Whether `current` has something to load first."""
        has_new_model = not self._pinned_at and self._model_file.may_have_changed()
        return has_new_model or self._corrections.is_behind() or self._lock.locked()

    def _with(self, model: Model, corrections: Corrections) -> Judge:
        return Judge(model, self._config.settings, corrections, self._sampler, self._bursts)

    def _follow(self) -> Judge:
        config, model = self._config, self._judge.model
        try:
            if not self._pinned_at and self._model_file.changed():
                model = load_model(config.model)
        except FlaggerError as error:
            self._report(error)
        corrections = self._corrections.current(self._report)
        is_new_model = model is not self._judge.model
        if is_new_model or corrections is not self._judge.corrections:
            self._judge = self._with(model, corrections)
        if is_new_model:
            self._report(self._judge)
        return self._judge


class WatchedFile:
    def __init__(self, path: Path, is_replaced_whole: bool = False) -> None:
        self._path = str(path)
        self._is_replaced_whole = is_replaced_whole
        self._signature = self._look()

    def changed(self) -> bool:
        """Since the last call."""
        if has_changed := self.may_have_changed():
            self._signature = self._look()
        return has_changed

    def may_have_changed(self) -> bool:
        return self._look() != self._signature or bool(self._signature and self._signature[-1])

    def _look(self) -> tuple[int, int, int, bool] | None:
        with contextlib.suppress(OSError):
            status = os.stat(self._path)
            # File times tick coarsely, so a second change in place may leave no other sign.
            is_fresh = not self._is_replaced_whole and 0 <= time.time() - status.st_ctime < 0.02
            return status.st_ino, status.st_size, status.st_ctime_ns, is_fresh
        return None
