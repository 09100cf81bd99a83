"""Follows the model and the stored examples, so that a change takes effect between two batches."""

import contextlib
import gc
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

from flagger.config import Config
from flagger.errors import FlaggerError
from flagger.feedback.store import Example, read_examples
from flagger.model.facts import live_path
from flagger.model.file import load_model
from flagger.model.model import Model
from flagger.pipeline.judge import Judge


def load_judge(config: Config, examples: list[Example] | None = None) -> Judge:
    examples = read_examples(config.examples) if examples is None else examples
    judge = Judge(load_model(live_path(config)), config.settings, examples)
    judge.warm_up()
    # Spares the collector numba's many objects, in each pass and at exit.
    gc.freeze()
    return judge


class LiveJudge:
    """`report` hears of each new model, or of why what is in use was kept. Thread-safe."""

    def __init__(self, config: Config, report: Callable[[Judge | FlaggerError], None]) -> None:
        self._config = config
        self._report = report
        self._lock = threading.Lock()
        self._model_file = WatchedFile(config.model, is_replaced_whole=True)
        self._examples_file = WatchedFile(config.examples)
        self._examples = read_examples(config.examples)
        self._judge = load_judge(config, self._examples)
        self._pinned_at: float | None = None

    def pin(self, model: Model, written: float) -> None:
        """Use this model from now on, whatever the model file holds."""
        with self._lock:
            judge = Judge(model, self._config.settings, self._examples)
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
        return has_new_model or self._examples_file.may_have_changed() or self._lock.locked()

    def _follow(self) -> Judge:
        config, model = self._config, self._judge.model
        examples = self._examples
        try:
            if not self._pinned_at and self._model_file.changed():
                model = load_model(config.model)
            if self._examples_file.changed():
                examples = read_examples(config.examples)
        except FlaggerError as error:
            self._report(error)
        is_new_model = model is not self._judge.model
        if is_new_model or examples is not self._examples:
            self._judge, self._examples = Judge(model, config.settings, examples), examples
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
