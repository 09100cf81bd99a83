"""What the daemon does whatever its sources: config, model, health and its log."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable

import structlog

from flagger.config import Config
from flagger.daemon.runner import Host, Runner
from flagger.daemon.signals import Signals
from flagger.daemon.systemd import Notifier
from flagger.decode.batch import Decoded
from flagger.errors import FlaggerError, ModelError, describe
from flagger.judge.judge import Judge
from flagger.judge.live import LiveJudge
from flagger.judge.sampling import sampler_for
from flagger.judge.verdicts import Verdicts
from flagger.model.model import Model
from flagger.sinks import delivery, moves
from flagger.sinks.folders import Queues, expire
from flagger.sinks.sink import Meter
from flagger.sources.source import IDLE_SECONDS
lazy from flagger.sinks.notifications import Notifications

log = structlog.get_logger()

STALLED_SECONDS = 30.0
"""A runner that takes longer over one step is stuck: not ready, and no longer vouched for."""
_SWEEP_SECONDS = 600


class Service(Host):
    """Runners and servers may use it from any thread. `attend` and `wait` are the main one's."""

    wants_silences = True

    def __init__(self, read_config: Callable[[], Config], signals: Signals, dry_run: bool) -> None:
        self.dry_run = dry_run
        self.signals = signals
        self.notifier = Notifier()
        self.meter = Meter()
        self.notifications: Notifications | None = None
        self.runners: list[Runner] = []
        self.details: dict[str, str] = {}
        """More for the log line that says it is ready."""
        self._read_config = read_config
        self._is_ready = False
        self._troubled: set[object] = set()
        """The parts that cannot deliver just now."""
        self._creates_queues: bool | None = None
        """It is None if this daemon has nothing to do with queues."""
        self._prepared: Queues | None = None
        self._published: tuple[Model, float] | None = None
        self._lock = threading.Lock()
        self._configure(None)

    def current(self) -> Judge:
        return self._live.current()

    def is_stopping(self) -> bool:
        return self.signals.stop

    def is_behind(self) -> bool:
        """Tell whether `current` has something to load first."""
        return self._live.is_behind()

    def model_age(self) -> float | None:
        """Return the seconds since the model in use was written."""
        return self._live.model_age()

    def unready(self) -> str | None:
        """Say why it should not be sent work just now."""
        if self.signals.stop:
            return "stopping"
        if self._troubled:
            return "cannot deliver; see the log"
        if self._is_stalled():
            return "stuck on a batch"
        return None if self._is_ready else "starting"

    def notify(self, decoded: Decoded, verdicts: Verdicts) -> None:
        if self.notifications:
            self.notifications.tell(decoded, verdicts)

    def opened(self) -> None:
        with self._lock:
            runners = self.runners
            is_shut = bool(runners) and not any(each.is_open for each in runners)
            if self._is_ready or is_shut or any(each.is_starting for each in runners):
                return
            self._is_ready = True
            source = ", ".join(str(runner.source) for runner in self.runners) or None
            queues = {} if "worker" in self.details else {"queues": str(self.queues.root)}
            model = self.current().model.metadata.id
            log.info("ready", source=source, model=model, **self.details, **queues)
            self.notifier.ready()

    def troubled(self, part: object, error: Exception) -> None:
        """One line is logged, however long the trouble lasts."""
        self.meter.failure("delivery")
        if not self._troubled:
            log.error("cannot deliver; will keep trying", error=describe(error))
        self._troubled.add(part)

    def resumed(self, part: object) -> None:
        if part in self._troubled:
            self._troubled.remove(part)
            if not self._troubled:
                log.info("delivering again")

    def use_published(self, model: Model, written: float) -> None:
        """Use a broker's model from now on, also after a reload."""
        with self._lock:
            self._published = model, written
            self._live.pin(model, written)

    def report_model(self, news: Judge | FlaggerError) -> None:
        """Log a new model, or why what is in use was kept."""
        if isinstance(news, Judge):
            log.info("new model", model=news.model.metadata.id)
        elif isinstance(news, ModelError):
            self.meter.failure("model")
            log.error("model refused; keeping the one in use", error=str(news))
        else:
            self.meter.failure("examples")
            log.error("examples refused; keeping those in use", error=str(news))

    def keep_queues(self, create: bool) -> None:
        """Finish what a crash left in the queues, and perhaps make them, now and after reloads."""
        self._creates_queues = create
        self._prepare_queues()

    def wait(self) -> None:
        """Sleep until a signal, or for a second at most, and then attend to what is due."""
        self.signals.wait(min(IDLE_SECONDS, self.notifier.ping_interval))
        self.attend()

    def attend(self) -> None:
        """Ping the watchdog, and apply a reload, a new model and retention."""
        if self._is_ready and not self._is_stalled():
            self.notifier.pulse()
        if self.signals.reload:
            self.signals.reload = False
            self._reload()
        self.current()
        self._prepare_queues()
        is_due = time.monotonic() > self._next_sweep
        if is_due and self.config.settings.retention and not self.dry_run:
            self._sweep()

    def _is_stalled(self) -> bool:
        now = time.monotonic()
        return any(now - (each.busy_since or now) > STALLED_SECONDS for each in self.runners)

    def _configure(self, before: LiveJudge | None) -> None:
        config = self._read_config()
        if before is None:
            _configure_log(config.settings.log_level)
        is_local = not config.settings.redis  # a worker leaves no files where it has none
        sampler = None if self.dry_run else sampler_for(config, _report_sampling, is_local)
        live = LiveJudge(config, self.report_model, _report_setting, sampler, before)
        queues = Queues(config.queues, config.settings.discard)
        _configure_log(config.settings.log_level)
        with self._lock:
            if self._published:
                live.pin(*self._published)
            self.config, self._live, self.queues = config, live, queues
        self._next_sweep = 0.0

    def _prepare_queues(self) -> None:
        if self._creates_queues is None or self._prepared is self.queues:
            return
        try:
            if self._creates_queues:
                self.queues.create(self.current().verdict_names)
                delivery.deliver_stream(self.queues, "", {})  # publishes what a dead stream left
            moves.recover(self.queues)
        except OSError as error:
            self.troubled("queues", error)
        else:
            self._prepared = self.queues
            self.resumed("queues")

    def _sweep(self) -> None:
        kept = self.config.settings.retention_seconds
        self._next_sweep = time.monotonic() + min(_SWEEP_SECONDS, *kept.values())
        for queue in self.queues.existing():
            try:
                if queue.path.name in kept and (count := expire(queue, kept[queue.path.name])):
                    log.info("expired", queue=queue.path.name, entries=count)
            except OSError as error:
                log.error("cannot apply retention", error=describe(error))

    def _reload(self) -> None:
        self.notifier.reloading()
        try:
            self._configure(self._live)
        except FlaggerError as error:
            self.meter.failure("reload")
            log.error("reload refused; keeping the settings in use", error=str(error))
        else:
            self._prepare_queues()
            log.info("reloaded", model=self.current().model.metadata.id)
        self.notifier.ready()
        for runner in self.runners:
            runner.source.wakeup.wake()


def _report_sampling(trouble: str) -> None:
    log.warning("cannot keep the traffic sample", error=trouble)


def _report_setting(doubt: str) -> None:
    log.warning("a setting has no effect", error=doubt)


class _Stderr:
    """A log that cannot be written must not stop the messages."""

    def msg(self, line: str) -> None:
        with contextlib.suppress(OSError, ValueError):
            sys.stderr.write(line + "\n")

    debug = info = warning = error = msg


def _configure_log(level: str) -> None:
    """JSON lines on stderr, or key=value on a terminal. Both escape file names."""
    processors = structlog.processors
    structlog.configure(
        processors=[
            # First in the line, where `--format log` recognises our own.
            lambda _logger, _level, event: {"logger": "flagger", **event},
            processors.add_log_level,
            processors.TimeStamper(fmt="iso"),
            processors.KeyValueRenderer(key_order=["timestamp", "level", "event"])
            if sys.stderr.isatty()
            else processors.JSONRenderer(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _Stderr(),
    )
