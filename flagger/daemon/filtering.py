"""`filter` as a long-running process: it follows the model, and stops cleanly."""

import signal
import sys
from collections.abc import Callable, Sequence
from types import FrameType

from flagger.config import Config
from flagger.daemon.signals import Signals
from flagger.daemon.stream import judge_stream
from flagger.disk import widen_pipe
from flagger.errors import ConfigError, FlaggerError
from flagger.judge.judge import Judge
from flagger.judge.live import LiveJudge
from flagger.judge.sampling import sampler_for
from flagger.judge.verdicts import Judged
from flagger.sinks.delivery import Pieces
from flagger.sources.stdin import LineSource

_STALLED_READER_SECONDS = 2


class _FilterSignals(Signals):
    def __init__(self) -> None:
        inherited = signal.getsignal(signal.SIGHUP)  # ignored under nohup
        super().__init__()
        signal.signal(signal.SIGHUP, inherited)
        self.received = 0

    def _note(self, number: int, frame: FrameType | None) -> None:
        self.stop, self.received = True, number
        # What was read is written out first, unless the reader has stalled.
        signal.signal(signal.SIGALRM, lambda *_: _die_of(number))
        signal.alarm(_STALLED_READER_SECONDS)


def _die_of(number: int) -> None:
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def filter_lines(
    config: Config,
    only: Sequence[str],
    write: Callable[[bytes | memoryview], None],
    warn: Callable[[str], None],
) -> None:
    def report(news: Judge | FlaggerError) -> None:
        if isinstance(news, FlaggerError):
            warn(f"keeping what is in use: {news}")

    def finish(judged: Judged) -> Pieces:
        return judged.input_lines(only) if only else judged.records()

    live = LiveJudge(config, report, sampler_for(config, warn))
    verdicts = live.current().verdicts
    if unknown := [verdict for verdict in only if verdict not in verdicts]:
        raise ConfigError(f"--only {unknown[0]}: this model's verdicts are {', '.join(verdicts)}")
    signals, source = _FilterSignals(), LineSource(sys.stdin.fileno())
    widen_pipe(sys.stdout.fileno())
    for pieces in judge_stream(
        source,
        live.current,
        finish,
        lambda: signals.stop,
        lambda: signals.wait(1, source.descriptor),
    ):
        for piece in pieces:
            write(piece)
    if signals.received:
        _die_of(signals.received)  # exit 0 would claim that all the input was filtered
