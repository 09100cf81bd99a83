"""What the daemon does whatever its source: config, model, signals and systemd."""

import threading
import time
from collections.abc import Callable

import structlog

from flagger.config import Config
from flagger.daemon import logs
from flagger.daemon.signals import Signals
from flagger.daemon.systemd import Notifier
from flagger.errors import FlaggerError, ModelError, describe
from flagger.judge.judge import Judge
from flagger.judge.live import LiveJudge
from flagger.judge.sampling import sampler_for
from flagger.judge.verdicts import Meter
from flagger.model.model import Model
from flagger.servers.review import moves
from flagger.sinks.queues import Queues, expire

log = structlog.get_logger()

IDLE_SECONDS = 1.0
_SWEEP_SECONDS = 600


class Service:
    def __init__(self, read_config: Callable[[], Config], signals: Signals, dry_run: bool) -> None:
        self.dry_run = dry_run
        self._next_sweep = 0.0
        self.signals = signals
        self.notifier = Notifier()
        self._read_config = read_config
        self.meter = Meter()
        self.details: dict[str, str] = {}
        """For the line that says it is ready."""
        self._troubled: set[str] = set()
        """The parts that cannot deliver just now."""
        self._published: tuple[Model, float] | None = None
        self._swapping = threading.Lock()
        self._configure(None)

    def judge(self) -> Judge:
        """Call this between batches: it applies a reload or a new model."""
        self.notifier.pulse()
        if self.signals.reload:
            self.signals.reload = False
            self._reload()
        if (
            self.config.settings.retention
            and not self.dry_run
            and time.monotonic() > self._next_sweep
        ):
            self._sweep()
        return self.current()

    def current(self) -> Judge:
        """For any thread."""
        return self._live.current()

    def is_behind(self) -> bool:
        return self._live.is_behind()

    def unready(self) -> str | None:
        if self.signals.stop:
            return "stopping"
        return "cannot deliver; see the log" if self._troubled else None

    def model_age(self) -> float | None:
        return self._live.model_age()

    def use_published(self, model: Model, written: float) -> None:
        with self._swapping:
            self._published = model, written
            self._live.pin(model, written)

    def announce(self, source: str | None) -> None:
        details = self.details | (
            {} if "worker" in self.details else {"queues": str(self.queues.root)}
        )
        log.info("ready", source=source, model=self.current().model.metadata.id, **details)
        self.notifier.ready()

    def wait(self, seconds: float = IDLE_SECONDS, *descriptors: int) -> None:
        """Then it applies what has changed meanwhile."""
        self.notifier.pulse()
        self.signals.wait(min(seconds, IDLE_SECONDS, self.notifier.ping_interval), *descriptors)
        self.judge()

    def troubled(self, error: Exception, part: str = "") -> None:
        """One line is logged, however long the trouble lasts."""
        self.meter.failure("delivery")
        if not self._troubled:
            log.error("cannot deliver; will keep trying", error=describe(error))
        self._troubled.add(part)

    def pause_for(self, error: Exception) -> None:
        self.troubled(error)
        self.wait()

    def resumed(self, part: str = "") -> None:
        if part in self._troubled:
            self._troubled.remove(part)
            if not self._troubled:
                log.info("delivering again")

    def _configure(self, before: LiveJudge | None) -> None:
        config = self._read_config()
        is_local = not config.settings.redis  # a worker leaves no files where it has none
        sampler = None if self.dry_run else sampler_for(config, _report_sampling, is_local)
        live = LiveJudge(config, self.report_model, sampler, before)
        queues = Queues(config.queues, config.settings.discard)
        logs.configure(config.settings.log_level)
        with self._swapping:
            if self._published:
                live.pin(*self._published)
            self.config, self._live, self.queues = config, live, queues
        self._next_sweep = 0.0

    def prepare_queues(self, create: bool = True) -> None:
        try:
            if create:
                self.queues.create(self.current().verdicts)
            moves.recover(self.queues)
        except OSError as error:
            self.troubled(error)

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
            log.info("reloaded", model=self._live.current().model.metadata.id)
        self.notifier.ready()

    def report_model(self, news: Judge | FlaggerError) -> None:
        if isinstance(news, Judge):
            log.info("new model", model=news.model.metadata.id)
        elif isinstance(news, ModelError):
            self.meter.failure("model")
            log.error("model refused; keeping the one in use", error=str(news))
        else:
            self.meter.failure("examples")
            log.error("examples refused; keeping those in use", error=str(news))


def _report_sampling(trouble: str) -> None:
    log.warning("cannot keep the traffic sample", error=trouble)
