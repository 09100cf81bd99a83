"""`filter` as a long-running process: it follows the model, and stops cleanly."""

import signal
from collections.abc import Callable, Sequence
from types import FrameType

from flagger.config import Config
from flagger.daemon.runner import Host, Runner
from flagger.daemon.signals import Signals
from flagger.errors import ConfigError, FlaggerError
from flagger.judge.judge import Judge
from flagger.judge.live import LiveJudge
from flagger.judge.sampling import sampler_for
from flagger.sinks.stdout import StdoutSink
from flagger.sources.stdin import StdinSource

_STALLED_READER_SECONDS = 2


class _Filter(Signals, Host):
    def __init__(self, live: LiveJudge) -> None:
        inherited = signal.getsignal(signal.SIGHUP)  # ignored under nohup
        super().__init__()
        signal.signal(signal.SIGHUP, inherited)
        self.received = 0
        self._live = live

    def current(self) -> Judge:
        return self._live.current()

    def is_stopping(self) -> bool:
        return self.stop

    def _note(self, number: int, frame: FrameType | None) -> None:
        self.stop, self.received = True, number
        # What was read is written out first, unless the reader has stalled.
        signal.signal(signal.SIGALRM, lambda *_: _die_of(number))
        signal.alarm(_STALLED_READER_SECONDS)


def _die_of(number: int) -> None:
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def filter_lines(config: Config, only: Sequence[str], warn: Callable[[str], None]) -> None:
    """Judge stdin's lines, and write to stdout."""

    def report(news: Judge | FlaggerError) -> None:
        if isinstance(news, FlaggerError):
            warn(f"keeping what is in use: {news}")

    live = LiveJudge(config, report, warn, sampler_for(config, warn))
    verdicts = live.current().verdict_names
    if unknown := [verdict for verdict in only if verdict not in verdicts]:
        raise ConfigError(f"--only {unknown[0]}: this model's verdicts are {', '.join(verdicts)}")
    host = _Filter(live)
    Runner(host, StdinSource(wakeup=host), StdoutSink(only), once=True).run()
    if host.received:
        _die_of(host.received)  # exit 0 would claim that all the input was filtered
