"""Where every entrance reports its work."""

from flagger.pipeline.judged import Verdicts


class Meter:
    """This one keeps nothing, which suits a daemon that serves no metrics."""

    def judged(self, entrance: str, verdicts: Verdicts, started: float) -> None:
        """A batch is done that began at `started`, by `time.perf_counter`."""

    def failure(self, kind: str) -> None:
        pass
