"""What the daemon does whatever its source: config, model, signals and systemd."""

import time
from collections.abc import Callable

import structlog

from flagger.config import Config, seconds_in
from flagger.daemon import logs
from flagger.daemon.signals import Signals
from flagger.daemon.systemd import Notifier
from flagger.errors import FlaggerError, ModelError, describe
from flagger.pipeline.judge import Judge
from flagger.pipeline.live import LiveJudge
from flagger.pipeline.meter import Meter
from flagger.transport import moves
from flagger.transport.queues import Queues
from flagger.transport.retention import expire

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
        self.addresses: dict[str, str] = {}
        """Where it listens, by protocol."""
        self.trouble: str | None = None
        """Why messages cannot be delivered just now."""
        self._configure()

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

    def unready(self) -> str | None:
        return "stopping" if self.signals.stop else self.trouble and "cannot deliver; see the log"

    def announce(self, source: str | None) -> None:
        model, queues = self.current().model.facts.id, str(self.queues.root)
        log.info("ready", source=source, queues=queues, model=model, **self.addresses)
        self.notifier.ready()

    def wait(self, seconds: float = IDLE_SECONDS, *descriptors: int) -> None:
        self.notifier.pulse()
        self.signals.wait(min(seconds, IDLE_SECONDS, self.notifier.ping_interval), *descriptors)

    def pause_for(self, error: Exception) -> None:
        """Wait before trying again. One line is logged, however long the trouble lasts."""
        self.meter.failure("delivery")
        if self.trouble is None:
            self.trouble = describe(error)
            log.error("cannot deliver; will keep trying", error=self.trouble)
        self.wait()

    def resumed(self) -> None:
        if self.trouble is not None:
            self.trouble = None
            log.info("delivering again")

    def _configure(self) -> None:
        config = self._read_config()
        live = LiveJudge(config, self._report_model)
        queues = Queues(config.queues, config.settings.discard)
        logs.configure(config.settings.log_level)
        self.config, self._live, self.queues = config, live, queues
        self._next_sweep = 0.0

    def prepare_queues(self) -> None:
        try:
            self.queues.create(self.current().verdicts)
            moves.recover(self.queues)
        except OSError as error:
            self.trouble = describe(error)
            log.error("cannot create the queues", error=self.trouble)

    def _sweep(self) -> None:
        kept = {name: seconds_in(text) for name, text in self.config.settings.retention.items()}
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
            self._configure()
        except FlaggerError as error:
            self.meter.failure("reload")
            log.error("reload refused; keeping the settings in use", error=str(error))
        else:
            log.info("reloaded", model=self._live.current().model.facts.id)
        self.notifier.ready()

    def _report_model(self, news: Judge | FlaggerError) -> None:
        if isinstance(news, Judge):
            log.info("new model", model=news.model.facts.id)
        elif isinstance(news, ModelError):
            self.meter.failure("model")
            log.error("model refused; keeping the one in use", error=str(news))
        else:
            self.meter.failure("examples")
            log.error("examples refused; keeping those in use", error=str(news))
