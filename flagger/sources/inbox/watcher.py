"""Wakes an idle daemon when a file arrives."""

import threading
from collections.abc import Callable
from pathlib import Path

import structlog
from watchdog.events import (
    FileCreatedEvent,
    FileMovedEvent,
    FileSystemEvent,
    FileSystemEventHandler,
)
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver

from flagger.errors import describe

log = structlog.get_logger()


class Watcher(FileSystemEventHandler):
    """Runs only while the daemon is idle: moving files out delays events and burns CPU."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._observer: BaseObserver | None = None
        self._has_warned = False

    def on_any_event(self, event: FileSystemEvent) -> None:
        self._wake()

    def start(self, folder: Path) -> None:
        if self._observer is not None:
            return
        self._observer = Observer()
        try:
            self._observer.schedule(
                self, str(folder), event_filter=[FileCreatedEvent, FileMovedEvent]
            )
            self._observer.start()
        except OSError as error:
            if not self._has_warned:
                log.warning(
                    "cannot watch the inbox; scanning it every second", error=describe(error)
                )
            self._has_warned = True
        self._wake()  # something may have arrived since the last scan

    def stop(self) -> None:
        if self._observer is not None:
            # Stopping waits out watchdog's half-second delay on moves.
            threading.Thread(target=self._observer.stop, daemon=True).start()
            self._observer = None
